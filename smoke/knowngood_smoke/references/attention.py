"""Scaled dot-product attention, from elementwise arithmetic."""

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.references import dense


def attend(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    """The inputs and the result are [batch, position, head, channel]."""
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    weights = (dense.matmul(query, key.transpose(2, 3)) / query.shape[3] ** 0.5).exp()
    if causal:
        positions = torch.arange(query.shape[2])
        weights = weights * (positions[:, None] >= positions).double()
    return dense.matmul(weights / weights.sum(3, keepdim=True), value).transpose(1, 2)

"""A float64 matrix product for references, which is fast and yet does not trust BLAS."""

import functools
from typing import Any, Tuple

from knowngood_smoke.context import require
from knowngood_smoke.lazy import Tensor, torch


def product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` for matrices or batches of them, with gradients."""
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    a, b = (each.expand(*batch, *each.shape[-2:]).reshape(-1, *each.shape[-2:]) for each in (a, b))
    return _with_gradients().apply(a, b).reshape(*batch, a.shape[1], b.shape[2])


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return product(x, weight.t()) + bias


def _verified(a: Tensor, b: Tensor) -> Tensor:
    """Freivalds' test: (a b) v must equal a (b v), which takes only elementwise arithmetic."""
    result = a.bmm(b)
    vector = torch.arange(b.shape[2], dtype=torch.float64).sin() + 2
    direct = (result * vector).sum(2)
    indirect = (a * (b * vector).sum(2).unsqueeze(1)).sum(2)
    require(
        (direct - indirect).abs().max().item() <= 1e-9 * (result.norm().item() + indirect.norm().item()),
        f"the CPU's float64 product of {list(a.shape)} and {list(b.shape)} is wrong",
    )
    return result


@functools.lru_cache(maxsize=None)
def _with_gradients() -> Any:
    class Product(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
            context.save_for_backward(a, b)
            return _verified(a, b)

        @staticmethod
        def backward(context: Any, upstream: Tensor) -> Tuple[Tensor, Tensor]:
            a, b = context.saved_tensors
            return _verified(upstream, b.transpose(1, 2)), _verified(a.transpose(1, 2), upstream)

    return Product

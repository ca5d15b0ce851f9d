"""The causal convolution, in the two memory layouts, each of which has its own kernels."""

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.registry import check


@check("causal-conv1d-convolution", needs=["causal-conv1d"], levels=GPU)
def convolution(run: Run) -> None:
    from causal_conv1d import causal_conv1d_fn

    def channels_first(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return causal_conv1d_fn(x, weight, bias, activation="silu")

    def channels_last(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return channels_first(x.transpose(1, 2).contiguous().transpose(1, 2), weight, bias)

    for layout, function in (("first", channels_first), ("last", channels_last)):
        inputs = run.uniform(2, 16, 152), run.uniform(16, 4), run.uniform(16)
        run.compare(f"causal_conv1d_fn with channels {layout}", function, _reference, *inputs)


def _reference(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """``x`` is [batch, channel, time]. The last tap of the kernel meets the present."""
    length, width = x.shape[2], weight.shape[1]
    padded = torch.cat([x.new_zeros(*x.shape[:2], width - 1), x], 2)
    total = bias[:, None] + sum(
        padded[..., tap : tap + length] * weight[:, tap, None] for tap in range(width)
    )
    return total / (1 + (-total).exp())

"""Mamba's selective scan, called as a function, because its layers choose among several paths."""

from functools import partial

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.registry import check


@check("mamba-ssm-scan", needs=["mamba-ssm"], levels=GPU, timeout=120)
def scan(run: Run) -> None:
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    batch, channels, states, length = 2, 4, 8, 150
    run.compare(
        "selective_scan_fn",
        partial(selective_scan_fn, delta_softplus=True),
        _recurrence,
        run.uniform(batch, channels, length),
        run.uniform(batch, channels, length),
        run.uniform(channels, states, high=-0.1),
        run.uniform(batch, states, length),
        run.uniform(batch, states, length),
        run.uniform(channels),
        run.uniform(batch, channels, length),
        tolerance=1e-3,  # Its kernels are compiled with fast math.
    )


def _recurrence(
    x: Tensor, delta: Tensor, decay: Tensor, write: Tensor, read: Tensor, skip: Tensor, gate: Tensor
) -> Tensor:
    """In the paper's letters, ``decay``, ``write``, ``read`` and ``skip`` are A, B, C and D."""
    steps = (1 + delta.exp()).log()
    state, outputs = 0, []
    for time in range(x.shape[2]):
        step = steps[:, :, time, None]
        updated = (step * decay).exp() * state + step * x[:, :, time, None] * write[:, None, :, time]
        outputs.append((updated * read[:, None, :, time]).sum(2))
        state = updated
    return (torch.stack(outputs, 2) + skip[:, None] * x) * gate / (1 + (-gate).exp())

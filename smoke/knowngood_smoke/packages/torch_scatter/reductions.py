"""A reduction from each of torch-scatter's three libraries. Its ``scatter_add`` is only torch's."""

from typing import List

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.registry import check

# How many rows each group has. CUDA's kernels treat a group of more than 32 in several parts.
_SIZES = [3, 1, 70, 5, 21]


@check("torch-scatter-reductions", needs=["torch-scatter>=2"])
def reductions(run: Run) -> None:
    import torch_scatter

    ordered = [group for group, size in enumerate(_SIZES) for _ in range(size)]
    shuffled = run.random.sample(ordered, len(ordered))
    starts = [sum(_SIZES[:group]) for group in range(len(_SIZES) + 1)]
    run.compare(
        "scatter_max",
        lambda x: torch_scatter.scatter_max(x, run.put(shuffled, torch.int64), 0)[0],
        lambda x: torch.stack([rows.max(0)[0] for rows in _groups(x, shuffled)]),
        run.uniform(len(ordered), 6),
    )
    run.compare(
        "segment_csr",
        lambda x: torch_scatter.segment_csr(x, run.put(starts, torch.int64), reduce="sum"),
        lambda x: torch.stack([rows.sum(0) for rows in _groups(x, ordered)]),
        run.uniform(len(ordered), 6),
    )
    run.compare(
        "segment_coo",
        lambda x: torch_scatter.segment_coo(x, run.put(ordered, torch.int64), reduce="mean"),
        lambda x: torch.stack([rows.sum(0) / len(rows) for rows in _groups(x, ordered)]),
        run.uniform(len(ordered), 6),
    )


def _groups(x: Tensor, groups: List[int]) -> List[Tensor]:
    return [x[[row for row, it in enumerate(groups) if it == group]] for group in range(len(_SIZES))]

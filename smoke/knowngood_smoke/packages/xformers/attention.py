"""xformers' attention, with the kernel that it chooses for this GPU."""

from functools import partial

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.references.attention import attend
from knowngood_smoke.registry import check


@check("xformers-attention", needs=["xformers>=0.0.16"], levels=GPU, timeout=120)
def attention(run: Run) -> None:
    from xformers import ops

    for causal in (False, True):
        run.compare(
            "memory_efficient_attention" + (" with a causal mask" if causal else ""),
            partial(ops.memory_efficient_attention, attn_bias=ops.LowerTriangularMask() if causal else None),
            partial(attend, causal=causal),
            *(run.uniform(2, 150, 2, 64, low=-2.0, high=2.0) for _ in range(3)),
            dtype=torch.float16,
        )

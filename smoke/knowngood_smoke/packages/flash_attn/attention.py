"""FlashAttention, on a batch and on packed sequences of unequal length."""

from functools import partial
from typing import Any

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.references.attention import attend
from knowngood_smoke.registry import check

# The kernels work in blocks of 64 or 128 positions, so these end in the middle of a later block.
_SHORT, _LONG = 37, 150


@check("flash-attn-attention", needs=["flash-attn"], levels=GPU, timeout=120)
def attention(run: Run) -> None:
    from flash_attn import flash_attn_interface as flash

    is_version_2 = hasattr(flash, "flash_attn_varlen_func")
    _packed(run, flash.flash_attn_varlen_func if is_version_2 else flash.flash_attn_unpadded_func)
    if is_version_2:
        for dtype, causal in ((torch.float16, False), (torch.bfloat16, True)):
            run.compare(
                f"flash_attn_func in {dtype}",
                partial(flash.flash_attn_func, causal=causal),
                partial(attend, causal=causal),
                *(run.uniform(2, _LONG, 2, 64, low=-2.0, high=2.0) for _ in range(3)),
                dtype=dtype,
            )


def _packed(run: Run, function: Any) -> None:
    starts = run.put([0, _SHORT, _SHORT + _LONG], torch.int32)

    def one_by_one(*inputs: Tensor) -> Tensor:
        sequences = zip(*(each[None].split([_SHORT, _LONG], 1) for each in inputs))
        return torch.cat([attend(query, key, value, causal=True)[0] for query, key, value in sequences])

    run.compare(
        "attention on packed sequences",
        lambda *inputs: function(*inputs, starts, starts, _LONG, _LONG, 0.0, causal=True),
        one_by_one,
        *(run.uniform(_SHORT + _LONG, 2, 64, low=-2.0, high=2.0) for _ in range(3)),
        dtype=torch.float16,
    )

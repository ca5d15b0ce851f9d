"""The 4-bit weights of QLoRA, and the 8-bit blocks in which bitsandbytes' optimisers keep their state."""

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch
from knowngood_smoke.references import dense
from knowngood_smoke.registry import check

# The sixteen values of the NormalFloat type, to five places.
_NF4 = [-1.0, -0.69619, -0.52507, -0.39492, -0.28444, -0.18477, -0.09105, 0.0]
_NF4 += [0.07958, 0.16093, 0.24611, 0.33792, 0.44071, 0.56262, 0.72296, 1.0]
_BLOCK = 64


@check(
    "bitsandbytes-quantization", needs=["bitsandbytes>=0.40"], cpu_needs=["bitsandbytes>=0.47"], timeout=120
)
def quantization(run: Run) -> None:
    _eight_bits(run)
    _four_bits(run)


def _eight_bits(run: Run) -> None:
    from bitsandbytes import functional

    values = run.uniform(2, 4096) * torch.tensor([[1.0], [0.7]]).double()
    codes, state = functional.quantize_blockwise(run.put(values))
    run.equal("the type of 8-bit codes", codes.dtype, torch.uint8)
    # Neighbouring codes are at most 1.4% of a block's largest value apart.
    run.close("values after 8-bit quantization", functional.dequantize_blockwise(codes, state), values, 0.015)


def _four_bits(run: Run) -> None:
    import bitsandbytes
    from bitsandbytes import functional

    # Each weight is close to a value of the type, times its block's scale, so it must round to that one.
    scales = run.uniform(128, 1, low=0.5)
    levels = torch.tensor([[1.0, *run.random.choices(_NF4, k=_BLOCK - 1)] for _ in scales]).double()
    nearby = (levels + run.uniform(*levels.shape, low=-0.02, high=0.02)).clamp(-1, 1)
    nearby[:, 0] = 1.0
    weights, rounded = ((each * scales).reshape(64, 128) for each in (nearby, levels))
    codes, state = functional.quantize_4bit(run.put(weights), blocksize=_BLOCK, quant_type="nf4")
    run.close("weights after NF4", functional.dequantize_4bit(codes, state, quant_type="nf4"), rounded)
    run.compare(
        "matmul_4bit",
        lambda x: bitsandbytes.matmul_4bit(x, codes.t(), quant_state=state),
        lambda x: dense.matmul(x, rounded.t()),
        run.uniform(2, 5, 128),
        tolerance=1e-2,  # Some kernels multiply in a half type.
    )

"""The operator sweep: attention, on each backend that the device has."""

import math
from typing import Any

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Sizes, case, constant, signed, weights
from knowngood_smoke.sweep.product import linear, product
from knowngood_smoke.sweep.support import Where, both, capability, since, uses_onednn
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import MANY, SEVERAL
from knowngood_smoke.versions import release

SDPA = "scaled_dot_product_attention"
_HEADS = 2


def _heads(batch: int, length: int, width: int) -> Case:
    # With this scale the scores spread, so that a plain mean of the values is far from right.
    return case(length, *[signed(batch, _HEADS, length, width, scale=2)] * 3)


def _with_bias(batch: int, length: int, width: int) -> Case:
    bias = constant(signed(batch, _HEADS, length, length, scale=2))
    return case(length, *_heads(batch, length, width).inputs, bias)


def _layer(length: int, batch: int, width: int) -> Case:
    projections = weights(3 * width, width), signed(3 * width), weights(width, width), signed(width)
    return case(max(length * batch, 3 * width), signed(length, batch, width, scale=2), *projections)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Any = 0.0) -> Tensor:
    shares = (product(query / math.sqrt(query.shape[-1]), key.transpose(-1, -2)) + bias).exp()
    return product(shares, value) / shares.sum(-1, keepdim=True)


def _attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    length = query.shape[-2]
    return _attend(query, key, value, torch.full((length, length), -math.inf, dtype=torch.float64).triu(1))


def _attend_as_layer(x: Tensor, in_weight: Tensor, in_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    parts = linear(x, in_weight, in_bias).reshape(*x.shape[:2], 3, _HEADS, -1).permute(2, 1, 3, 0, 4)
    return linear(_attend(*parts).permute(2, 0, 1, 3).reshape(x.shape), weight, bias)


def _multi_head(x: Tensor, in_weight: Tensor, in_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    extras = (None, None, False, 0.0)  # No bias for keys or values, no zero attention and no dropout.
    arguments = (x.shape[2], _HEADS, in_weight, in_bias, *extras, weight, bias)
    return F.multi_head_attention_forward(x, x, x, *arguments, need_weights=False)[0]


def _sdpa(*inputs: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(*inputs)


def _only(backend: str) -> Any:
    """A context in which torch may use no other backend."""
    if release(torch.__version__) >= (2, 3):
        from torch.nn.attention import SDPBackend, sdpa_kernel

        name = "MATH" if backend == "math" else f"{backend.upper()}_ATTENTION"
        return sdpa_kernel(getattr(SDPBackend, name))
    return torch.backends.cuda.sdp_kernel(
        enable_flash=backend == "flash",
        enable_math=backend == "math",
        enable_mem_efficient=backend == "efficient",
    )


def _on(backend: str, where: Where) -> Op:
    def call(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        with _only(backend):
            return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    is_fused = backend != "math"
    return Op(f"{SDPA} ({backend})", HEADS, call, _attend_causally, SEVERAL, where, optional_backend=is_fused)


def _has_flash(run: Run, dtype: str) -> bool:
    if run.on_gpu:
        return run.has("torch>=2.0") and dtype != "float32"
    return run.has("torch>=2.3")


def _has_efficient(run: Run, dtype: str) -> bool:
    # A refusal fails float32, so that is asked only of the GPUs for which every torch 2 has this backend.
    return (
        run.on_gpu and run.has("torch>=2.0") and (dtype != "float32" or (5, 0) <= capability(run) <= (9, 0))
    )


def _has_cudnn(run: Run, dtype: str) -> bool:
    return run.on_gpu and run.has("torch>=2.5") and dtype != "float32"


HEADS = Sizes(_heads(2, 16, 16), _heads(1, 160, 64), _heads(1, 1024, 64))
BIASED = Sizes(_with_bias(2, 16, 16), _with_bias(1, 160, 64), _with_bias(1, 1024, 64))
LAYER = Sizes(_layer(8, 2, 16), _layer(64, 2, 64), _layer(1024, 1, 128))
HAS_SDPA = both(since("2.0"), uses_onednn)
HAS_LAYER = both(since("1.2"), uses_onednn)

TABLE = [
    Op(SDPA, HEADS, _sdpa, _attend, SEVERAL, HAS_SDPA),
    Op(f"{SDPA} (masked)", BIASED, _sdpa, _attend, SEVERAL, HAS_SDPA),
    _on("math", HAS_SDPA),
    _on("flash", _has_flash),
    _on("efficient", _has_efficient),
    _on("cudnn", _has_cudnn),
    Op("multi_head_attention_forward", LAYER, _multi_head, _attend_as_layer, MANY, HAS_LAYER),
]

register_sweep("ops-attention", TABLE)

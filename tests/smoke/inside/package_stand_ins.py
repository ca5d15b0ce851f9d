"""CPU stand-ins for the GPU kernels of packages that the test image lacks. They say nothing about any GPU.

The package's Python files must be on the path. Where it has a Python version of the kernel, that is the
stand-in. Every call is first bound to the real function's signature.
"""

import inspect
import sys
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import Mock, patch

_COMPILED = ("flash_attn_cuda", "flash_attn_2_cuda", "selective_scan_cuda", "causal_conv1d_cuda")


def _replaced(module, **stand_ins):
    """Each stand-in is given the real function's arguments, by name."""

    def bound(real, stand_in):
        return lambda *args, **kwargs: stand_in(**inspect.signature(real).bind(*args, **kwargs).arguments)

    @contextmanager
    def replace(run):
        sys.modules.update(
            {name: Mock() for name in _COMPILED if name not in sys.modules and not find_spec(name)}
        )
        owner = import_module(module)
        present = {
            name: bound(getattr(owner, name), it) for name, it in stand_ins.items() if hasattr(owner, name)
        }
        with patch.multiple(owner, **present):
            yield

    return replace


def _attention(q, k, v, causal=False):
    from torch.nn.functional import scaled_dot_product_attention

    inputs = (each.transpose(-2, -3).float() for each in (q, k, v))
    return scaled_dot_product_attention(*inputs, is_causal=causal).transpose(-2, -3).to(q.dtype)


def _packed_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p, causal):
    import torch

    assert (cu_seqlens_q.dtype, cu_seqlens_k.dtype, dropout_p) == (torch.int32, torch.int32, 0)
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    assert (max(queries), max(keys)) == (max_seqlen_q, max_seqlen_k)
    return torch.cat(
        list(map(_attention, q.split(queries), k.split(keys), v.split(keys), [causal] * len(keys)))
    )


def _masked_attention(query, key, value, attn_bias):
    return _attention(query, key, value, causal=type(attn_bias).__name__ == "LowerTriangularMask")


def _own(module, name):
    return lambda **arguments: getattr(import_module(module), name)(**arguments)


_SCAN = "mamba_ssm.ops.selective_scan_interface"
FAULTS = {
    "causal-conv1d-convolution": _replaced(
        "causal_conv1d", causal_conv1d_fn=_own("causal_conv1d.causal_conv1d_interface", "causal_conv1d_ref")
    ),
    "deepspeed-fused-adam": lambda run: nullcontext(),  # DeepSpeed compiles a CPU kernel in its place.
    "flash-attn-attention": _replaced(
        "flash_attn.flash_attn_interface",
        flash_attn_func=_attention,
        flash_attn_varlen_func=_packed_attention,
        flash_attn_unpadded_func=_packed_attention,
    ),
    "mamba-ssm-scan": _replaced(_SCAN, selective_scan_fn=_own(_SCAN, "selective_scan_ref")),
    "xformers-attention": _replaced("xformers.ops", memory_efficient_attention=_masked_attention),
}

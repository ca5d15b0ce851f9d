"""A fault for each check of a package that the test image lacks. docs/adding-checks.md says how to run them.

Each changes what the package gives, by a little, and raises no error.
"""

import importlib
from contextlib import contextmanager
from unittest.mock import patch


def _altered(target, change):
    """``target`` is ``module:attribute``, where the attribute may be that of a class."""

    @contextmanager
    def fault(run):
        module, _, path = target.partition(":")
        owner = importlib.import_module(module)
        *parents, name = path.split(".")
        for parent in parents:
            owner = getattr(owner, parent)
        real = getattr(owner, name)
        with patch.object(owner, name, lambda *args, **kwargs: change(real(*args, **kwargs))):
            yield

    return fault


def _off(factor):
    return lambda tensor: tensor * factor


def _steeper(factor):
    """The same values, with a wrong gradient."""
    return lambda tensor: tensor.detach() + (tensor - tensor.detach()) * factor


def _faster(optimizer):
    for group in optimizer.param_groups:
        group["lr"] *= 1.01
    return optimizer


def _faster_engine(initialized):
    _faster(initialized[1])
    return initialized


FAULTS = {
    "bitsandbytes-quantization": _altered("bitsandbytes.functional:dequantize_4bit", _off(1.002)),
    "causal-conv1d-convolution": _altered("causal_conv1d:causal_conv1d_fn", _steeper(1.002)),
    "deepspeed-fused-adam": _altered("deepspeed.ops.adam:FusedAdam", _faster),
    "deepspeed-zero": _altered("deepspeed:initialize", _faster_engine),
    "detectron2-ops": _altered("detectron2.layers:ROIAlignRotated.forward", _steeper(1.002)),
    "flash-attn-attention": _altered("flash_attn.flash_attn_interface:flash_attn_func", _steeper(1.03)),
    "mamba-ssm-scan": _altered("mamba_ssm.ops.selective_scan_interface:selective_scan_fn", _steeper(1.01)),
    "mmdet3d-model": _altered("mmdet3d.models:PointPillarsScatter.forward", _steeper(-1)),
    "mmpose-model": _altered("mmpose.models:HeatmapHead.forward", _steeper(2)),
    "mmyolo-model": _altered("mmyolo.models:YOLOv5BBoxCoder.decode", _off(1.002)),
    "onedl-mmcv-ops": _altered("mmcv.ops:deform_conv2d", _steeper(1.002)),
    "torch-scatter-reductions": _altered("torch_scatter:segment_coo", _steeper(1.002)),
    "torchaudio-signals": _altered("torchaudio.functional:lfilter", _off(1.002)),
    "transformers-model": _altered("transformers.models.gpt2.modeling_gpt2:GPT2MLP.forward", _steeper(1.01)),
    "xformers-attention": _altered("xformers.ops:memory_efficient_attention", _steeper(1.03)),
}

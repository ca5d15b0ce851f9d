"""For every core check, a way to make the environment give a wrong answer without raising an error."""

import os
from unittest.mock import patch

FAULTS = {}
COMPLAINTS = {}


def sabotage(name, complaint):
    def register(fault):
        FAULTS[name], COMPLAINTS[name] = fault, complaint
        return fault

    return register


def current(target):
    patcher = patch(target)
    return getattr(patcher.getter(), patcher.attribute)


def wrapped(target, wrapper):
    """Replace ``target`` by ``wrapper(real, *args, **kwargs)``."""
    real = current(target)
    return patch(target, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def altered(target, change):
    return wrapped(target, lambda real, *args, **kwargs: change(real(*args, **kwargs)))


def slightly_off(target):
    return altered(target, lambda tensor: tensor * 1.002)


def wrong_gradient(target, factor=1.01):
    return altered(target, lambda tensor: tensor.detach() + (tensor - tensor.detach()) * factor)


def swapped(indices):
    return indices[[1, 0, *range(2, len(indices))]]


def when(applies, target, change):
    """Change the result of the calls whose arguments ``applies`` accepts."""

    def wrapper(real, *args, **kwargs):
        result = real(*args, **kwargs)
        return change(result) if applies(*args) else result

    return wrapped(target, wrapper)


def last_two_swapped(result):
    order = [*range(result[0].shape[-1] - 2), -1, -2]
    return [each[..., order] for each in result]


def unsynchronized(run):
    return patch(
        "torch.nn.parallel.DistributedDataParallel.forward", lambda ddp, *a, **k: ddp.module(*a, **k)
    )


for _name, _complaint, _fault in [
    ("versions", "torch imports as 1.12.0", lambda run: patch("torch.__version__", "1.12.0")),
    ("numpy-bridge", "a write to the array", lambda run: altered("torch.from_numpy", lambda t: t.clone())),
    ("matmul", "matmul: ", lambda run: slightly_off("torch.matmul")),
    ("convolution", "gradient 0 of conv2d", lambda run: wrong_gradient("torch.nn.functional.conv2d")),
    ("linear-algebra", "is nan", lambda run: altered("torch.linalg.inv", lambda t: t * float("nan"))),
    (
        "fp16-autocast",
        "fp16 autocast: ",
        lambda run: altered("torch.nn.functional.conv2d", lambda t: t * 1.05),
    ),
    ("checkpoint-resume", "trained weights", lambda run: patch("torch.optim.SGD.load_state_dict")),
    ("torchvision-nms", "indices kept", lambda run: altered("torchvision.ops.nms", swapped)),
    ("torchvision-roi-align", "gradient 0", lambda run: wrong_gradient("torchvision.ops.roi_align")),
    ("torchvision-deform-conv", "deform_conv2d: ", lambda run: slightly_off("torchvision.ops.deform_conv2d")),
    (
        "torchvision-image",
        "decode_image",
        lambda run: altered("torchvision.io.decode_image", lambda t: t.flip(0)),
    ),
    ("mmcv-nms", "detections of nms", lambda run: altered("mmcv._ext.nms", swapped)),
    ("mmcv-nms-rotated", "nms_rotated", lambda run: altered("mmcv._ext.nms_rotated", lambda t: t[:-1])),
    # A kernel that fails to launch leaves its output as it was.
    ("mmcv-box-iou-rotated", "box_iou_rotated: ", lambda run: patch("mmcv._ext.box_iou_rotated")),
    ("mmcv-roi-align", "gradient 0", lambda run: patch("mmcv._ext.roi_align_backward")),
    (
        "mmcv-roi-align-rotated",
        "roi_align_rotated: ",
        lambda run: patch("mmcv._ext.roi_align_rotated_forward"),
    ),
    ("mmcv-deform-conv", "gradient 2", lambda run: patch("mmcv._ext.deform_conv_backward_parameters")),
    ("mmcv-deform-attention", "gradient 0", lambda run: patch("mmcv._ext.ms_deform_attn_backward")),
    ("mmcv-focal-loss", "sigmoid_focal_loss: ", lambda run: patch("mmcv._ext.sigmoid_focal_loss_forward")),
    ("mmcv-image-io", "imread: ", lambda run: altered("mmcv.imread", lambda array: array[..., ::-1])),
    ("mmcv-config", "the dumped config", lambda run: patch("mmengine.Config.pretty_text", "rate = 0.02\n")),
    ("mmcv-runner", "trained weights", lambda run: patch("mmengine.optim.OptimWrapper.load_state_dict")),
    (
        "mmdet-model",
        "a training step lowered",
        lambda run: wrong_gradient("mmdet.models.FocalLoss.forward", 2),
    ),
    ("mmrotate-model", "detections", lambda run: altered("mmcv._ext.nms_rotated", lambda t: t[:-1])),
    ("mmseg-model", "loss: ", lambda run: altered("torch.nn.functional.interpolate", lambda t: t.flip(3))),
    ("ddp-training", "trained weights", unsynchronized),
    ("ddp-unused-parameters", "trained weights", unsynchronized),
    ("mmcv-runner-ddp", "trained weights", unsynchronized),
    ("fsdp-training", "trained weights", lambda run: patch("torch.distributed.all_reduce")),
    ("fully-shard-training", "trained weights", lambda run: patch("torch.distributed.all_reduce")),
]:
    sabotage(_name, _complaint)(_fault)

# These are wrong in float64 too, so a reference that called the same function would agree with them.
_F = "torch.nn.functional."
for _name, _complaint, _fault in [
    (
        "ops-linear",
        "linear in float32 on [4, 1024], [1024, 1024], [1024]: output 0: ",
        lambda run: when(lambda x, *_: x.shape[-1] >= 1024, _F + "linear", lambda t: t * 1.002),
    ),
    (
        "ops-attention",
        "multi_head_attention_forward in float32 on [8, 2, 16]",
        lambda run: altered(_F + "_scaled_dot_product_attention", lambda pair: (pair[0] * 0, pair[1])),
    ),
    (
        "ops-norms",
        "layer_norm in float32 on [6, 13], [13], [13]: gradient of input 0",
        lambda run: wrong_gradient(_F + "layer_norm"),
    ),
    ("ops-activations", "gelu in float32 on [7, 37]", lambda run: slightly_off(_F + "gelu")),
    (
        "ops-losses",
        "cross_entropy in float32 on [6, 13], [6]",
        lambda run: slightly_off(_F + "cross_entropy"),
    ),
    ("ops-indexing", "embedding in float32 on [11, 6], [12]", lambda run: altered(_F + "embedding", swapped)),
    (
        "ops-sorting",
        "sort in float32 on [1, 100000]: output 0: 2 of 100000 values are wrong",
        lambda run: when(lambda x, *_: x.numel() >= 100_000, "torch.sort", last_two_swapped),
    ),
    (
        "ops-resampling",
        "interpolate (bilinear) in float32",
        lambda run: altered(_F + "interpolate", lambda t: t.flip(3)),
    ),
    (
        "ops-rnn",
        "LSTM in float32 on [3, 2, 8]",
        lambda run: altered("torch.nn.LSTM.forward", lambda pair: (pair[0] * 1.002, pair[1])),
    ),
    ("ops-fft", "fft.rfft in float32 on [4, 32]", lambda run: slightly_off("torch.fft.rfft")),
    (
        "ops-optimizers",
        "AdamW(foreach=True) in float32 on [43]",
        lambda run: patch("torch._foreach_addcdiv_"),
    ),
]:
    sabotage(_name, _complaint)(_fault)


@sabotage("randperm-large", "randperm(30000) after nonzero is not a permutation")
def _garbage_after_nonzero(run):
    calls = []

    def randperm(real, n, **options):
        calls.append(n)
        return real(n, **options).clamp(min=int(n >= 30_000 and len(calls) > 3))

    return wrapped("torch.randperm", randperm)


@sabotage("dataloader-workers", "values of batch 0")
def _shared_memory_loses_a_page(run):
    def rebuild(real, *args):
        tensor = real(*args)
        if tensor.dim() == 4:
            tensor[1, 0, :8] = 0
        return tensor

    return wrapped("torch._utils._rebuild_tensor", rebuild)


@sabotage("collectives", "wrong values in a 4 MiB all_reduce")
def _large_messages_are_corrupted(run):
    def all_reduce(real, tensor, *args):
        real(tensor, *args)
        if tensor.numel() > 1000:
            tensor[-1] += 1

    return wrapped("torch.distributed.all_reduce", all_reduce)


@sabotage("gather-order", "results through all_gather_object")
def _gathered_in_the_wrong_order(run):
    def gather(real, parts, value):
        real(parts, value)
        parts.reverse()

    return wrapped("torch.distributed.all_gather_object", gather)


@sabotage("sync-batchnorm", "SyncBatchNorm: ")
def _each_rank_normalizes_alone(run):
    def all_gather(tensor):
        return [tensor] * run.world_size

    return patch("torch.distributed.nn.functional.all_gather", all_gather)


@sabotage("mmseg-dataset-order", "follows the order of each node's folder")
def _dataset_is_not_sorted(run):
    def listing(dataset):
        return [{"img_path": entry.path} for entry in os.scandir(dataset.data_prefix["img_path"])]

    return patch("mmseg.datasets.BaseSegDataset.load_data_list", listing)


@sabotage("imports", "pillow: import PIL: ValueError")
def _broken_pillow(run):
    (run.folder / "PIL.py").write_text("raise ValueError")
    return patch.dict(os.environ, PYTHONPATH=str(run.folder))

"""CPU stand-ins for what needs a GPU or a newer torch, so that its checks' bodies and references are run.

Where OpenMMLab has a Python version of the kernel, that is the stand-in. They say nothing about any GPU.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import Mock, patch


@contextmanager
def _replace(targets):
    with ExitStack() as stack:
        for target, stand_in in targets.items():
            patcher = patch(target, stand_in)
            if not isinstance(getattr(patcher.getter(), patcher.attribute), Mock):  # Not if it is sabotaged.
                stack.enter_context(patcher)
        yield


def _gradients(function, inputs, upstream):
    import torch

    with torch.enable_grad():
        inputs = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*inputs), inputs, upstream)


def _attention(run):
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as attend

    def forward(value, shapes, starts, locations, weights, im2col_step):
        assert starts.tolist() == [0, *shapes.prod(1).cumsum(0).tolist()[:-1]]
        return attend(value, shapes, locations, weights)

    def backward(value, shapes, starts, locations, weights, upstream, *outputs, im2col_step):
        found = _gradients(lambda v, *rest: attend(v, shapes, *rest), (value, locations, weights), upstream)
        for index, output in enumerate(outputs):
            output.copy_(found[index])

    return _replace(
        {"mmcv._ext.ms_deform_attn_forward": forward, "mmcv._ext.ms_deform_attn_backward": backward}
    )


def _focal_loss(run):
    import torch
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    def loss(logits, labels, **options):
        hits = torch.nn.functional.one_hot(labels, logits.shape[1] + 1)[:, :-1]
        return py_sigmoid_focal_loss(logits, hits, reduction="none", **options)

    def forward(logits, labels, weight, output, **options):
        output.copy_(loss(logits, labels, **options))

    def backward(logits, labels, weight, output, **options):
        output.copy_(_gradients(lambda x: loss(x, labels, **options), [logits], torch.ones_like(logits))[0])

    prefix = "mmcv._ext.sigmoid_focal_loss_"
    return _replace({prefix + "forward": forward, prefix + "backward": backward})


def _autocast(run):
    def matmul(a, b):
        return (a.half().float() @ b.half().float()).half()

    return _replace({"torch.autocast": lambda *args, **kwargs: nullcontext(), "torch.matmul": matmul})


def _sync_batchnorm(run):
    import torch
    from torch.distributed.nn import functional

    class SyncBatchNorm(torch.nn.BatchNorm2d):
        def forward(self, batch):
            parts = functional.all_gather(batch)
            return super().forward(torch.cat(parts)).chunk(run.world_size)[run.rank]

    return _replace(
        {"torch.nn.SyncBatchNorm": SyncBatchNorm, "torch.nn.parallel.DistributedDataParallel": _bare}
    )


def _bare(module, device_ids):
    return module


def _share_out(model, run):
    """Each rank updates only its own parameters of the model, from gradients averaged over all ranks."""
    import torch.distributed as dist

    def averaged(gradient):
        gradient = gradient / run.world_size
        dist.all_reduce(gradient)
        return gradient

    def gather(*_):
        for index, parameter in enumerate(named.values()):
            dist.broadcast(parameter.data, index % run.world_size)
        return {name: parameter.data for name, parameter in named.items()}

    def before_forward(*_):
        gather()

    named = dict(model.named_parameters())
    for parameter in named.values():
        parameter.register_hook(averaged)
    model.register_forward_pre_hook(before_forward)
    model.parameters = lambda: list(named.values())[run.rank :: run.world_size]
    model.state_dict = gather
    return model


def _fsdp(run):
    import torch

    def wrap(module, device_id):
        return _share_out(module, run) if isinstance(module, torch.nn.Sequential) else module

    return _replace({"torch.distributed.fsdp.FullyShardedDataParallel": wrap})


@contextmanager
def _fully_shard(run):
    import torch

    def sharded(values):
        return Mock(full_tensor=lambda: values, to_local=lambda: values.chunk(run.world_size)[run.rank])

    def fully_shard(module, mesh):
        if isinstance(module, torch.nn.Sequential):
            gather = _share_out(module, run).state_dict
            module.state_dict = lambda: {name: sharded(values) for name, values in gather().items()}

    sys.modules["torch.distributed.device_mesh"] = Mock()
    with patch("torch.distributed.fsdp.fully_shard", fully_shard, create=True):
        yield
    del sys.modules["torch.distributed.device_mesh"]


FAULTS = {
    "imports": lambda run: patch.object(run, "versions", {"pillow": "0"}),
    "fsdp-training": _fsdp,
    "fully-shard-training": _fully_shard,
    "mmcv-deform-attention": _attention,
    "mmcv-focal-loss": _focal_loss,
    "fp16-autocast": _autocast,
    "sync-batchnorm": _sync_batchnorm,
}

"""Faults that only CUDA tensors meet, to be tried by hand where there is a GPU. Each check below must fail.

BREAK=cuda_faults PYTHONPATH=smoke:tests/smoke/inside python -m knowngood_smoke --level gpu
"""

from sabotages import last_two_swapped, swapped, when, wrapped

F = "torch.nn.functional."


def _on_cuda(target, change, applies=lambda x: True):
    return lambda run: when(lambda x, *_: x.is_cuda and applies(x), target, change)


def _randperm(real, n, **options):
    permutation = real(n, **options)
    return permutation.clamp(min=1) if permutation.is_cuda and n >= 30_000 else permutation


FAULTS = {
    "randperm-large": lambda run: wrapped("torch.randperm", _randperm),
    "convolution": _on_cuda(F + "conv2d", lambda t: t * 1.002),
    "torchvision-nms": _on_cuda("torchvision.ops.nms", swapped),
    "ops-attention": _on_cuda(F + "scaled_dot_product_attention", lambda t: t * 0),
    "ops-linear": _on_cuda("torch.matmul", lambda t: t * 1.002, lambda x: min(x.shape) >= 1024),
    "ops-sorting": _on_cuda("torch.sort", last_two_swapped, lambda x: x.numel() >= 100_000),
    "ops-indexing": _on_cuda(F + "embedding", swapped),
    "ops-fft": _on_cuda("torch.fft.rfft", lambda t: t * 1.002),
}

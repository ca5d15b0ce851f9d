"""What is known about releases and hardware without asking an index. Each table is read on first use."""

from knowngood.facts.cuda import cuda_of, devel_image, is_driver_too_old, required_driver, toolkit, variant
from knowngood.facts.pytorch import (
    Kernels,
    TorchRelease,
    pypi_cuda,
    torch_kernels,
    torch_release,
    torch_releases,
)

__all__ = [
    "Kernels",
    "TorchRelease",
    "cuda_of",
    "devel_image",
    "is_driver_too_old",
    "pypi_cuda",
    "required_driver",
    "toolkit",
    "torch_kernels",
    "torch_release",
    "torch_releases",
    "variant",
]

"""What is known about releases and hardware without asking an index. Each table is read on first use."""

from knowngood.facts.cuda import (
    Toolkit,
    cuda_of,
    devel_image,
    is_driver_too_old,
    required_driver,
    toolkit,
    variant,
)
from knowngood.facts.pytorch import Kernels, TorchRelease, torch_kernels, torch_release, torch_releases

__all__ = [
    "Kernels",
    "Toolkit",
    "TorchRelease",
    "cuda_of",
    "devel_image",
    "is_driver_too_old",
    "required_driver",
    "toolkit",
    "torch_kernels",
    "torch_release",
    "torch_releases",
    "variant",
]

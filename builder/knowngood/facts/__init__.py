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
from knowngood.facts.openmmlab import NEED_MMCV, bounded_versions, bounds, has_mmcv_wheel, mmcv_releases
from knowngood.facts.pytorch import Kernels, TorchRelease, torch_kernels, torch_release, torch_releases

__all__ = [
    "NEED_MMCV",
    "Kernels",
    "Toolkit",
    "TorchRelease",
    "bounded_versions",
    "bounds",
    "cuda_of",
    "devel_image",
    "has_mmcv_wheel",
    "is_driver_too_old",
    "mmcv_releases",
    "required_driver",
    "toolkit",
    "torch_kernels",
    "torch_release",
    "torch_releases",
    "variant",
]

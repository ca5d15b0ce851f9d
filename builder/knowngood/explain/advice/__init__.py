"""Work out the versions of a fix from the facts, where they depend on what the log says.

A cause names one of ``ADVISERS`` in its ``advice`` key.
"""

from collections.abc import Callable

from knowngood.explain.advice import builds, libraries, names
from knowngood.explain.advice.clues import Advice, Clues

__all__ = ["ADVISERS", "Advice", "Clues"]

ADVISERS: dict[str, Callable[[Clues], Advice | None]] = {
    "torch-for-gpu": builds.torch_for_gpu,
    "kernels-for-gpu": builds.kernels_for_gpu,
    "cuda-for-gpu": builds.cuda_for_gpu,
    "cuda-if-older-than-gpu": builds.cuda_if_older_than_gpu,
    "only-on-blackwell": builds.only_on_blackwell,
    "nccl-for-gpu": builds.nccl_for_gpu,
    "toolkit-for-torch": builds.toolkit_for_torch,
    "gcc-for-toolkit": builds.gcc_for_toolkit,
    "torch-for-driver": builds.torch_for_driver,
    "releases-with-name": names.releases_with_name,
    "newest-wanted": libraries.newest_wanted,
    "torchvision-for-torch": libraries.torchvision_for_torch,
    "xformers-for-torch": libraries.xformers_for_torch,
}
"""Each returns ``None`` when the facts show that the log's words are not this cause."""

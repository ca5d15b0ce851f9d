"""mmcv, and mmengine, which took over its config and its training loop in mmcv 2."""

import os

from knowngood_smoke.packages import PACKAGES, Package


def _has_ops(folder: str) -> bool:
    """Before 1.0 there is no ``mmcv.ops``, and the extension only warps optical flow."""
    return os.path.isdir(os.path.join(folder, "ops"))


PACKAGES["mmcv"] = Package("mmcv", aliases=("mmcv-full",), binaries=("_ext*.so",), has_ops=_has_ops)
PACKAGES["mmengine"] = Package("mmengine", tested_with="mmcv>=2")

"""The checks. They run in the order of these imports, from the foundations up."""

# ruff: noqa: F401, I001
from knowngood_smoke.checks import (
    environment,
    numerics,
    data,
    vision,
    mmcv_ops,
    mmcv_tools,
    distributed,
    mmcv_runner,
    detection,
    segmentation,
    capabilities,
)

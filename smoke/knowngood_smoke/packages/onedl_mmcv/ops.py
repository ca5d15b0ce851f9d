"""The fork has mmcv's operators, so it takes mmcv's checks of them."""

from knowngood_smoke.context import Run
from knowngood_smoke.packages.mmcv import ops
from knowngood_smoke.registry import check


@check("onedl-mmcv-ops", needs=["onedl-mmcv"], timeout=120)
def operators(run: Run) -> None:
    ops.nms(run)
    ops.nms_rotated(run)
    ops.box_iou_rotated(run)
    ops.roi_align(run)
    ops.roi_align_rotated(run)
    ops.deform_conv(run)
    if run.on_gpu:  # These have no CPU kernels.
        ops.deform_attention(run)
        ops.focal_loss(run)

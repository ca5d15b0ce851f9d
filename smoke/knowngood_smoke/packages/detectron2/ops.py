"""The operators of ``detectron2._C``. Its upright NMS and RoIAlign are torchvision's."""

import math
from typing import Sequence

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor
from knowngood_smoke.references import boxes, dense
from knowngood_smoke.registry import check


@check("detectron2-ops", needs=["detectron2"], timeout=120)
def ops(run: Run) -> None:
    from detectron2.layers import ROIAlignRotated, nms_rotated
    from detectron2.layers.deform_conv import deform_conv
    from detectron2.layers.rotated_boxes import pairwise_iou_rotated

    rows, columns = boxes.crowd(run.random, 20, rotated=True), boxes.crowd(run.random, 35, rotated=True)
    expected = [[boxes.iou(row, column) for column in columns] for row in rows]
    run.close(
        "pairwise_iou_rotated", pairwise_iou_rotated(_put(run, rows), _put(run, columns)), expected, 5e-4
    )

    crowd, scores, kept = boxes.suppression_case(run.random, rotated=True)
    got = nms_rotated(_put(run, crowd), run.put(scores), boxes.THRESHOLD)
    run.equal("indices kept by nms_rotated", got.tolist(), kept)

    rois = [(*roi[:5], angle) for roi, angle in zip(boxes.ROIS, (0.4, -1.1, 2.0))]
    in_degrees = run.put([[*roi[:5], math.degrees(roi[5])] for roi in rois])
    run.compare(
        "ROIAlignRotated",
        lambda x: ROIAlignRotated((3, 3), 1.0, 2)(x, in_degrees),
        lambda x: dense.roi_align(x, rois, 3, shift=0.5),
        run.uniform(2, 3, 12, 14),
    )
    if run.on_gpu:  # It has no CPU kernel for this.
        inputs = run.uniform(2, 3, 7, 8), run.uniform(2, 18, 5, 6), run.uniform(4, 3, 3, 3)
        run.compare("deform_conv", deform_conv, dense.deform_conv2d, *inputs)


def _put(run: Run, crowd: Sequence[boxes.Box]) -> Tensor:
    """detectron2's angles are in degrees, and turn the other way than those of ``references.boxes``."""
    return run.put([[*box[:4], -math.degrees(box[4])] for box in crowd])

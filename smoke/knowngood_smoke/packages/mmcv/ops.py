"""mmcv's compiled operators, called as functions, because its layers can fall back to Python."""

from typing import Sequence

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.references import boxes, dense
from knowngood_smoke.registry import check


@check("mmcv-nms", needs=["mmcv>=1.0"])
def nms(run: Run) -> None:
    from mmcv import ops

    crowd, scores, kept = boxes.suppression_case(run.random, rotated=False)
    detections, got = ops.nms(run.put([boxes.extent(box) for box in crowd]), run.put(scores), boxes.THRESHOLD)
    run.close("detections of nms", detections, [[*boxes.extent(crowd[i]), scores[i]] for i in kept])
    run.equal("indices kept by nms", got.tolist(), kept)


@check("mmcv-nms-rotated", needs=["mmcv>=1.2.7"])
def nms_rotated(run: Run) -> None:
    from mmcv import ops

    crowd, scores, kept = boxes.suppression_case(run.random, rotated=True)
    detections, got = ops.nms_rotated(run.put(crowd), run.put(scores), boxes.THRESHOLD)
    run.close("detections of nms_rotated", detections, [[*crowd[i], scores[i]] for i in kept])
    run.equal("indices kept by nms_rotated", got.tolist(), kept)


@check("mmcv-box-iou-rotated", needs=["mmcv>=1.2.7"])
def box_iou_rotated(run: Run) -> None:
    from mmcv import ops

    rows, columns = boxes.crowd(run.random, 20, rotated=True), boxes.crowd(run.random, 35, rotated=True)
    expected = [[boxes.iou(row, column) for column in columns] for row in rows]
    run.close("box_iou_rotated", ops.box_iou_rotated(run.put(rows), run.put(columns)), expected, 5e-4)


@check("mmcv-roi-align", needs=["mmcv>=1.0"], cpu_needs=["mmcv>=1.0.5"])
def roi_align(run: Run) -> None:
    from mmcv import ops

    rois = run.put([[roi[0], *boxes.extent(roi[1:])] for roi in boxes.ROIS])
    run.compare(
        "roi_align",
        lambda x: ops.roi_align(x, rois, (3, 3), 1.0, 2, "avg", True),
        lambda x: dense.roi_align(x, boxes.ROIS, 3, shift=0.5),
        run.uniform(2, 3, 12, 14),
    )


@check("mmcv-roi-align-rotated", needs=["mmcv>=1.3.5"])
def roi_align_rotated(run: Run) -> None:
    from mmcv import ops

    rois = [(*roi[:5], angle) for roi, angle in zip(boxes.ROIS, (0.4, -1.1, 2.0))]
    run.compare(
        "roi_align_rotated",
        lambda x: ops.roi_align_rotated(x, run.put(rois), (3, 3), 1.0, 2, True, False),
        lambda x: dense.roi_align(x, rois, 3, shift=0.5),
        run.uniform(2, 3, 12, 14),
    )


@check("mmcv-deform-conv", needs=["mmcv>=1.0"], cpu_needs=["mmcv>=1.3.13"])
def deform_conv(run: Run) -> None:
    from mmcv import ops

    run.compare(
        "deform_conv2d",
        lambda x, offsets, weight: ops.deform_conv2d(x, offsets, weight, 1, 0, 1, 1, 1, False, 32),
        dense.deform_conv2d,
        run.uniform(2, 3, 7, 8),
        run.uniform(2, 18, 5, 6),
        run.uniform(4, 3, 3, 3),
    )


def _attention(value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor) -> Tensor:
    """value is [batch, key, head, channel]; locations is [batch, query, head, level, point, (x, y)]."""

    def attend(item: int, head: int) -> Tensor:
        total, start = 0, 0
        for level, (height, width) in enumerate(shapes):
            image = value[item, start : start + height * width, head].t().reshape(-1, height, width)
            points = locations[item, :, head, level]
            values = dense.sample(image, points[..., 1] * height - 0.5, points[..., 0] * width - 0.5)
            total = total + (values * weights[item, :, head, level]).sum(2).t()
            start += height * width
        return total

    batch, _, heads, _ = value.shape
    return torch.stack([torch.cat([attend(item, head) for head in range(heads)], 1) for item in range(batch)])


@check("mmcv-deform-attention", needs=["mmcv>=1.3.5"], levels=GPU)
def deform_attention(run: Run) -> None:
    from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction as Attention

    shapes = [[6, 4], [3, 2]]
    sizes, starts = run.put(shapes, torch.int64), run.put([0, 24], torch.int64)
    run.compare(
        "deformable attention",
        lambda value, locations, weights: Attention.apply(value, sizes, starts, locations, weights, 2),
        lambda value, locations, weights: _attention(value, shapes, locations, weights),
        run.uniform(2, 30, 2, 32),
        run.uniform(2, 5, 2, 2, 3, 2, low=0.0),
        run.uniform(2, 5, 2, 2, 3, low=0.0),
    )


@check("mmcv-focal-loss", needs=["mmcv>=1.0"], levels=GPU)
def focal_loss(run: Run) -> None:
    from mmcv import ops

    classes, gamma, alpha = 4, 2.0, 0.25
    labels = [index % (classes + 1) for index in range(15)]  # The last label is the background.

    def reference(logits: Tensor) -> Tensor:
        p = 1 / (1 + (-logits).exp())
        hit = torch.tensor([[label == column for column in range(classes)] for label in labels]).double()
        return -hit * alpha * (1 - p) ** gamma * p.log() - (1 - hit) * (1 - alpha) * p**gamma * (1 - p).log()

    run.compare(
        "sigmoid_focal_loss",
        lambda logits: ops.sigmoid_focal_loss(
            logits, run.put(labels, torch.int64), gamma, alpha, None, "none"
        ),
        reference,
        run.uniform(len(labels), classes, low=-3.0, high=3.0),
    )

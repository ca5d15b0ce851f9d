"""A tiny rotated RetinaNet takes a training step and predicts."""

import functools

from knowngood_smoke.context import Run
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.packages.mmdet import retinanet
from knowngood_smoke.registry import check


@check("mmrotate-model", needs=["mmrotate"], levels=EACH_DEVICE, timeout=120)
def mmrotate_model(run: Run) -> None:
    uses_mmengine = run.has("mmrotate>=1")
    config = retinanet.make_config("mmdet." if uses_mmengine else "")
    head = config["bbox_head"]
    config["train_cfg"]["assigner"]["iou_calculator"] = {"type": "RBboxOverlaps2D"}
    if uses_mmengine:
        from mmrotate.structures import RotatedBoxes

        head["anchor_generator"].update(type="FakeRotatedAnchorGenerator", angle_version="le90")
        head["bbox_coder"] = {"type": "DeltaXYWHTRBBoxCoder", "angle_version": "le90"}
        config["test_cfg"]["nms"] = {"type": "nms_rotated", "iou_threshold": 0.5}
        task = retinanet.on_mmengine(run, "mmrotate", config, RotatedBoxes(run.put([retinanet.TRUTH])))
    else:
        config["type"] = "RotatedRetinaNet"
        head.update(type="RotatedRetinaHead", assign_by_circumhbbox=None)
        head["anchor_generator"]["type"] = "RotatedAnchorGenerator"
        head["bbox_coder"] = {"type": "DeltaXYWHAOBBoxCoder", "angle_range": "le90"}
        config["test_cfg"]["nms"] = {"iou_thr": 0.5}
        task = retinanet.on_mmcv(run, "mmrotate", config, run.put([retinanet.TRUTH]))
        if not run.on_gpu:
            # mmrotate 0.x is written for GPUs: it passes the device as a dtype and gets anchors on "cuda".
            generator = task.model.bbox_head.anchor_generator
            generator.grid_priors = functools.partial(generator.grid_priors, device=run.device)
    retinanet.train_and_predict(run, task, retinanet.ANCHORS)

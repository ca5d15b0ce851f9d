"""A tiny RetinaNet of mmdet and of mmrotate takes a training step and predicts."""

import functools
import importlib
import math
from typing import Any, Callable, Dict, List, Tuple

from knowngood_smoke.checks import _training
from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.references import boxes
from knowngood_smoke.registry import check

Config = Dict[str, Any]
# Gives the losses, and gives the detections as rows of a box and its score.
Calls = Tuple[Any, Callable[[], Dict[str, Any]], Callable[[], Tensor]]

SIZE = 64
TRUTH = [18.0, 47.0, 24.0, 13.0, 0.1]
SHAPES = {"img_shape": (SIZE, SIZE, 3), "ori_shape": (SIZE, SIZE, 3), "pad_shape": (SIZE, SIZE, 3)}
# The smaller of the two anchors at each of the four positions.
ANCHORS = [[x, y, 16 * math.sqrt(2), 16 / math.sqrt(2), 0.0] for x in (16, 48) for y in (16, 48)]


@check("mmdet-model", needs=["mmdet"], levels=EACH_DEVICE, timeout=120)
def mmdet_model(run: Run) -> None:
    new = run.has("mmdet>=3")
    config = _retinanet("")
    if not run.on_gpu and not run.has("mmdet>=2.12"):  # Its focal loss needed a GPU.
        config["bbox_head"]["loss_cls"] = {"type": "CrossEntropyLoss", "use_sigmoid": True}
    truth = run.put([boxes.extent(TRUTH)])
    calls = (_on_mmengine if new else _on_mmcv)(run, "mmdet", config, truth)
    _train_and_predict(run, calls, [boxes.extent(anchor) for anchor in ANCHORS])


@check("mmrotate-model", needs=["mmrotate"], levels=EACH_DEVICE, timeout=120)
def mmrotate_model(run: Run) -> None:
    new = run.has("mmrotate>=1")
    config = _retinanet("mmdet." if new else "")
    head = config["bbox_head"]
    config["train_cfg"]["assigner"]["iou_calculator"] = {"type": "RBboxOverlaps2D"}
    if new:
        from mmrotate.structures import RotatedBoxes

        head["anchor_generator"].update(type="FakeRotatedAnchorGenerator", angle_version="le90")
        head["bbox_coder"] = {"type": "DeltaXYWHTRBBoxCoder", "angle_version": "le90"}
        config["test_cfg"]["nms"] = {"type": "nms_rotated", "iou_threshold": 0.5}
        calls = _on_mmengine(run, "mmrotate", config, RotatedBoxes(run.put([TRUTH])))
    else:
        config["type"] = "RotatedRetinaNet"
        head.update(type="RotatedRetinaHead", assign_by_circumhbbox=None)
        head["anchor_generator"]["type"] = "RotatedAnchorGenerator"
        head["bbox_coder"] = {"type": "DeltaXYWHAOBBoxCoder", "angle_range": "le90"}
        config["test_cfg"]["nms"] = {"iou_thr": 0.5}
        calls = _on_mmcv(run, "mmrotate", config, run.put([TRUTH]))
        if not run.on_gpu:
            # mmrotate 0.x is written for GPUs: it passes the device as a dtype and gets anchors on "cuda".
            generator = calls[0].bbox_head.anchor_generator
            generator.grid_priors = functools.partial(generator.grid_priors, device=run.device)
    _train_and_predict(run, calls, ANCHORS)


def _train_and_predict(run: Run, calls: Calls, anchors: List[List[float]]) -> None:
    model, losses, predict = calls
    _training.descend(model, losses)
    # With these last layers the answer is known: every anchor as it is, less those that NMS removes.
    head = model.bbox_head
    with torch.no_grad():
        for parameter in (*head.retina_cls.parameters(), *head.retina_reg.parameters()):
            parameter.zero_()
        head.retina_cls.bias[0] = 2.0
        rows = sorted(predict().tolist(), key=lambda row: (round(row[0]), round(row[1])))
    run.close("detections", run.put(rows), [[*anchor, 1 / (1 + math.exp(-2))] for anchor in anchors])


def _retinanet(scope: str) -> Config:
    assigner = {"type": scope + "MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0}
    return {
        "type": scope + "RetinaNet",
        "backbone": {
            "type": scope + "ResNet",
            "depth": 18,
            "stem_channels": 8,
            "base_channels": 8,
            "out_indices": (3,),
        },
        "neck": {"type": scope + "FPN", "in_channels": [64], "out_channels": 16, "num_outs": 1},
        "bbox_head": {
            "type": scope + "RetinaHead",
            "num_classes": 1,
            "in_channels": 16,
            "feat_channels": 16,
            "stacked_convs": 1,
            "anchor_generator": {
                "type": "AnchorGenerator",
                "strides": [32],
                "ratios": [0.5],
                "scales": [0.5, 0.5625],
                "center_offset": 0.5,
            },
            "bbox_coder": {"type": "DeltaXYWHBBoxCoder"},
            "loss_cls": {"type": scope + "FocalLoss", "use_sigmoid": True},
            "loss_bbox": {"type": scope + "SmoothL1Loss"},
        },
        "train_cfg": {"assigner": assigner, "allowed_border": -1, "pos_weight": -1, "debug": False},
        "test_cfg": {
            "nms_pre": 100,
            "min_bbox_size": 0,
            "score_thr": 0.05,
            "nms": {"type": "nms", "iou_threshold": 0.5},
            "max_per_img": 100,
        },
    }


def _on_mmengine(run: Run, package: str, config: Config, truth: Any) -> Calls:
    from mmdet.structures import DetDataSample
    from mmengine import ConfigDict
    from mmengine.structures import InstanceData

    importlib.import_module(f"{package}.utils").register_all_modules()
    config["train_cfg"]["sampler"] = {"type": "mmdet.PseudoSampler"}
    model = importlib.import_module(f"{package}.registry").MODELS.build(ConfigDict(config)).to(run.device)
    image = run.put(run.uniform(1, 3, SIZE, SIZE))
    sample = DetDataSample(metainfo={**dict.fromkeys(SHAPES, (SIZE, SIZE)), "scale_factor": (1.0, 1.0)})
    sample.gt_instances = InstanceData(bboxes=truth, labels=run.put([0], torch.int64))

    def predict() -> Tensor:
        found = model(image, [sample], mode="predict")[0].pred_instances
        return torch.cat([getattr(found.bboxes, "tensor", found.bboxes), found.scores[:, None]], 1)

    return model, lambda: model(image, [sample], mode="loss"), predict


def _on_mmcv(run: Run, package: str, config: Config, truth: Tensor) -> Calls:
    import numpy
    from mmcv import ConfigDict

    # Older releases take these two only beside the model's config.
    settings = {key: ConfigDict(config.pop(key)) for key in ("train_cfg", "test_cfg")}
    build = importlib.import_module(f"{package}.models").build_detector
    model = build(ConfigDict(config), **settings).to(run.device)
    image, labels = run.put(run.uniform(1, 3, SIZE, SIZE)), run.put([0], torch.int64)
    metas = [{**SHAPES, "scale_factor": numpy.ones(4, "float32"), "flip": False}]

    def predict() -> Tensor:
        found = model([image], [metas], return_loss=False)[0]
        return torch.from_numpy(found[0] if isinstance(found, list) else found)

    return model, lambda: model(image, metas, gt_bboxes=[truth], gt_labels=[labels]), predict

"""A tiny YOLOv5 takes a training step and predicts."""

import math
from typing import Any, Dict

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.packages.mmcv.models import Task, check_training_step
from knowngood_smoke.registry import check

_SIZE, _STRIDE, _WIDTH, _HEIGHT = 64, 32, 24, 16


@check("mmyolo-model", needs=["mmyolo>=0.5"], levels=EACH_DEVICE, timeout=180)
def mmyolo_model(run: Run) -> None:
    from mmdet.structures import DetDataSample
    from mmengine import ConfigDict
    from mmyolo.registry import MODELS
    from mmyolo.utils import register_all_modules

    register_all_modules()
    model = MODELS.build(ConfigDict(_config())).to(run.device)
    image = run.put(run.uniform(2, 3, _SIZE, _SIZE))

    def losses() -> Any:
        truth = run.put([[0, 1, 9.0, 35.0, 30.0, 53.0]])  # The image, the class and the corners.
        metas = [{"batch_input_shape": (_SIZE, _SIZE)}] * 2
        return model(image, {"bboxes_labels": truth, "img_metas": metas}, mode="loss")

    def predict() -> Tensor:
        sample = DetDataSample(metainfo={"ori_shape": (_SIZE, _SIZE), "scale_factor": (1.0, 1.0)})
        found = model(image[:1], [sample], mode="predict")[0].pred_instances
        return torch.cat([found.bboxes, found.scores[:, None]], 1)

    check_training_step(Task(model, losses, predict))
    # With this last layer the answer is known: the smaller anchor at each position, as NMS removes the other.
    last = model.bbox_head.head_module.convs_pred[0]
    with torch.no_grad():
        last.weight.zero_()
        # For each anchor: four offsets, the objectness, and two classes.
        last.bias.copy_(torch.tensor([[0, 0, 0, 0, 2, 2, -9], [0, 0, 0, 0, 1, 1, -9]]).flatten())
        rows = sorted(predict().tolist(), key=lambda row: (round(row[0]), round(row[1])))
    score, centres = (1 + math.exp(-2)) ** -2, (_STRIDE / 2, 3 * _STRIDE / 2)
    corners = [(x - _WIDTH / 2, y - _HEIGHT / 2) for x in centres for y in centres]
    run.close("detections", run.put(rows), [[x, y, x + _WIDTH, y + _HEIGHT, score] for x, y in corners])


def _config() -> Dict[str, Any]:
    scale = {"deepen_factor": 0.33, "widen_factor": 0.125}
    layers = {"num_classes": 2, "in_channels": [128], "featmap_strides": [_STRIDE], "num_base_priors": 2}
    anchors = [[(_WIDTH, _HEIGHT), (_WIDTH + 2, _HEIGHT + 2)]]
    return {
        "type": "YOLODetector",
        "backbone": {"type": "YOLOv5CSPDarknet", "out_indices": (4,), **scale},
        "neck": None,
        "bbox_head": {
            "type": "YOLOv5Head",
            "head_module": {"type": "YOLOv5HeadModule", **layers},
            "prior_generator": {
                "type": "mmdet.YOLOAnchorGenerator",
                "base_sizes": anchors,
                "strides": [_STRIDE],
            },
            # Its target is the box's overlap, which moves with the weights and has no gradient.
            "obj_level_weights": [0.0],
        },
        "test_cfg": {
            "multi_label": False,
            "score_thr": 0.05,
            "nms": {"type": "nms", "iou_threshold": 0.5},
            "max_per_img": 100,
        },
    }

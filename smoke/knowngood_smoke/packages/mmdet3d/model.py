"""Overlaps of 3D boxes, and a training step of a tiny detector on a point cloud."""

from typing import Any, Dict

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.packages.mmcv.models import Task, check_training_step
from knowngood_smoke.references import boxes
from knowngood_smoke.registry import check

_SPACE, _VOXEL = [0, 0, 0, 8, 8, 2], [1, 1, 2]


@check("mmdet3d-model", needs=["mmdet3d>=1.1.1"], levels=EACH_DEVICE, timeout=180)
def mmdet3d_model(run: Run) -> None:
    _overlaps(run)
    _step(run)


def _overlaps(run: Run) -> None:
    from mmdet3d.structures import LiDARInstance3DBoxes

    def lifted(box: boxes.Box, floor: float) -> Any:
        return [*box[:2], floor, *box[2:4], 2.0, box[4]]

    def iou(one: boxes.Box, other: boxes.Box) -> float:
        """Both are 2 high, and share a height of 1."""
        areas, flat = one[2] * one[3] + other[2] * other[3], boxes.iou(one, other)
        shared = areas * flat / (1 + flat)
        return shared / (2 * areas - shared)

    rows, columns = boxes.crowd(run.random, 20, rotated=True), boxes.crowd(run.random, 35, rotated=True)
    lower = LiDARInstance3DBoxes(run.put([lifted(box, 0.0) for box in rows]))
    upper = LiDARInstance3DBoxes(run.put([lifted(box, 1.0) for box in columns]))
    expected = [[iou(row, column) for column in columns] for row in rows]
    run.close("overlaps of 3D boxes", LiDARInstance3DBoxes.overlaps(lower, upper), expected, 5e-4)


def _step(run: Run) -> None:
    from mmdet3d.registry import MODELS
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
    from mmdet3d.utils import register_all_modules
    from mmengine import ConfigDict
    from mmengine.structures import InstanceData

    register_all_modules()
    model = MODELS.build(ConfigDict(_config())).to(run.device)
    points = run.put(run.uniform(200, 4, low=0.01, high=0.99) * torch.tensor([8, 8, 2, 1]).double())
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    truth = LiDARInstance3DBoxes(run.put([[3.2, 4.4, 0.2, 3.3, 1.8, 1.4, 0.1]]))
    sample.gt_instances_3d = InstanceData(bboxes_3d=truth, labels_3d=run.put([0], torch.int64))
    batch = model.data_preprocessor({"inputs": {"points": [points]}, "data_samples": [sample]}, True)
    occupied = {(int(x), int(y)) for x, y, _, _ in points.tolist()}
    voxels = [(x, y) for _, _, y, x in batch["inputs"]["voxels"]["coors"].tolist()]
    run.equal("the voxels that hold points", sorted(voxels), sorted(occupied))
    check_training_step(
        Task(model, lambda: model(**batch, mode="loss"), lambda: model(**batch, mode="predict"))
    )


def _config() -> Dict[str, Any]:
    """PointPillars, with one stage."""
    grid = {"point_cloud_range": _SPACE, "voxel_size": _VOXEL}
    voxels = {"max_num_points": 16, "max_voxels": 100, **grid}
    anchors = {"ranges": [[0, 0, 0, 8, 8, 0]], "sizes": [[3.0, 2.0, 1.5]], "rotations": [0, 1.57]}
    stage = {"layer_nums": [1], "layer_strides": [1], "out_channels": [8]}
    assigner = {"pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "iou_calculator": {"type": "BboxOverlapsNearest3D"}}
    return {
        "type": "VoxelNet",
        "data_preprocessor": {"type": "Det3DDataPreprocessor", "voxel": True, "voxel_layer": voxels},
        "voxel_encoder": {"type": "PillarFeatureNet", "feat_channels": [8], "legacy": False, **grid},
        "middle_encoder": {"type": "PointPillarsScatter", "in_channels": 8, "output_shape": [8, 8]},
        "backbone": {"type": "SECOND", "in_channels": 8, **stage},
        "bbox_head": {
            "type": "Anchor3DHead",
            "num_classes": 1,
            "in_channels": 8,
            "feat_channels": 8,
            "anchor_generator": {"type": "AlignedAnchor3DRangeGenerator", **anchors},
            "loss_cls": {"type": "mmdet.FocalLoss", "use_sigmoid": True},
        },
        "train_cfg": {
            "assigner": {"type": "Max3DIoUAssigner", **assigner},
            "allowed_border": 0,
            "pos_weight": -1,
        },
    }

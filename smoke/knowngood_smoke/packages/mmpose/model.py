"""A tiny top-down pose estimator takes a training step and predicts."""

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import EACH_DEVICE
from knowngood_smoke.packages.mmcv.models import TINY_RESNET, Task, check_training_step
from knowngood_smoke.registry import check

_SIZE, _MAP, _JOINTS = 128, 8, 3
_CODEC = {"type": "MSRAHeatmap", "input_size": (_SIZE, _SIZE), "heatmap_size": (_MAP, _MAP), "sigma": 1}
_HEAD = {"in_channels": 64, "out_channels": _JOINTS, "deconv_out_channels": [8], "deconv_kernel_sizes": [4]}


@check("mmpose-model", needs=["mmpose>=1.1"], levels=EACH_DEVICE, timeout=180)
def mmpose_model(run: Run) -> None:
    from mmengine.structures import InstanceData, PixelData
    from mmpose.registry import MODELS
    from mmpose.structures import PoseDataSample
    from mmpose.utils import register_all_modules

    register_all_modules()
    config = {
        "type": "TopdownPoseEstimator",
        "backbone": {"type": "ResNet", **TINY_RESNET},
        "head": {"type": "HeatmapHead", "decoder": dict(_CODEC), **_HEAD},
    }
    model = MODELS.build(config).to(run.device)
    image, target = run.put(run.uniform(1, 3, _SIZE, _SIZE)), run.uniform(_JOINTS, _MAP, _MAP, low=0.0)
    sample = PoseDataSample()
    sample.gt_fields = PixelData(heatmaps=run.put(target))
    sample.gt_instance_labels = InstanceData(keypoint_weights=run.put([[1.0] * _JOINTS]))

    def heatmaps() -> Tensor:
        return model(image, [sample], mode="tensor")

    task = Task(model, lambda: model(image, [sample], mode="loss"), heatmaps)
    check_training_step(task)
    with torch.no_grad():
        maps = heatmaps()[0].cpu().double()
        run.close("the heatmaps' loss", task.losses()["loss_kpt"], (maps - target).pow(2).mean())

    # A peak at the pixel (x, y), with a shoulder to its right and below, is a quarter of a pixel further.
    peaks, maps = [(2, 5), (5, 3), (3, 2)], torch.zeros(1, _JOINTS, _MAP, _MAP)
    for joint, (x, y) in enumerate(peaks):
        maps[0, joint, y : y + 2, x : x + 2] = torch.tensor([[1.0, 0.5], [0.5, 0.25]])
    found = model.head.decode(run.put(maps))[0].keypoints[0].tolist()
    run.close(
        "keypoints", run.put(found), [[(each + 0.25) * _SIZE / _MAP for each in peak] for peak in peaks]
    )

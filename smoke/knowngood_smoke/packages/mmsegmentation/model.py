"""mmsegmentation: a tiny real model, and a dataset that must list its files alike on every node."""

import os
from typing import Any, Dict, List

from knowngood_smoke import training
from knowngood_smoke.context import Run, require
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import EACH_DEVICE, MULTI
from knowngood_smoke.packages.mmcv.models import TINY_RESNET, Task, check_training_step
from knowngood_smoke.references import dense, images
from knowngood_smoke.registry import check

SIZE = 32


@check("mmseg-model", needs=["mmsegmentation"], levels=EACH_DEVICE, timeout=120)
def mmseg_model(run: Run) -> None:
    stages = {"num_stages": 2, "strides": (1, 2), "dilations": (1, 1), "out_indices": (1,)}
    backbone = {"type": "ResNet", **TINY_RESNET, **stages}
    head = {"type": "FCNHead", "in_channels": 16, "channels": 8, "num_classes": 3, "dropout_ratio": 0}
    config = {"type": "EncoderDecoder", "backbone": backbone, "decode_head": head}
    image = run.put(run.uniform(1, 3, SIZE, SIZE))
    truth = torch.tensor([[(x // 8 + y // 16) % 3 for x in range(SIZE)] for y in range(SIZE)])
    build = _on_mmengine if run.has("mmsegmentation>=1") else _on_mmcv
    task = build(run, config, image, run.put(truth[None], torch.int64))
    check_training_step(task)

    # The loss and the prediction must both follow from the logits of the last layer.
    seen: List[Tensor] = []
    task.model.decode_head.conv_seg.register_forward_hook(lambda module, inputs, output: seen.append(output))
    with torch.no_grad():
        loss = sum(value for name, value in task.losses().items() if "loss" in name)
        predicted = task.predict().cpu().long().reshape(1, SIZE, SIZE)
    logits = _resize(seen[-1][0].cpu().double(), SIZE)
    run.close("loss", loss, (logits.exp().sum(0).log() - logits.gather(0, truth[None])).mean())
    run.close("logit of each predicted class", run.put(logits.gather(0, predicted)[0]), logits.max(0)[0])


def _resize(image: Tensor, size: int) -> Tensor:
    """A square [C, H, H] image, resized bilinearly without aligning the corners."""
    last = image.shape[-1] - 1
    positions = ((torch.arange(size).double() + 0.5) * (last + 1) / size - 0.5).clamp(0, last)
    return dense.sample(image, positions[:, None].expand(size, size), positions[None, :].expand(size, size))


def _on_mmengine(run: Run, config: Dict[str, Any], image: Tensor, truth: Tensor) -> Task:
    from mmengine import ConfigDict
    from mmengine.structures import PixelData
    from mmseg.registry import MODELS
    from mmseg.structures import SegDataSample
    from mmseg.utils import register_all_modules

    register_all_modules()
    model = MODELS.build(ConfigDict(config, train_cfg={}, test_cfg={"mode": "whole"})).to(run.device)
    sample = SegDataSample(metainfo=dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), (SIZE, SIZE)))
    sample.gt_sem_seg = PixelData(data=truth)
    return Task(
        model,
        lambda: model(image, [sample], mode="loss"),
        lambda: model(image, [sample], mode="predict")[0].pred_sem_seg.data,
    )


def _on_mmcv(run: Run, config: Dict[str, Any], image: Tensor, truth: Tensor) -> Task:
    from mmcv import ConfigDict
    from mmseg.models import build_segmentor

    model = build_segmentor(ConfigDict(config), test_cfg=ConfigDict(mode="whole")).to(run.device)
    metas = [{"flip": False, **dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), (SIZE, SIZE, 3))}]
    return Task(
        model,
        lambda: model(image, metas, gt_semantic_seg=truth[None]),
        lambda: torch.from_numpy(model([image], [metas], return_loss=False)[0]),
    )


@check("mmseg-dataset-order", needs=["mmsegmentation"], levels=MULTI, distributed=True, timeout=120)
def dataset_order(run: Run) -> None:
    from unittest import mock

    from mmseg import datasets

    names = [f"{index:03}.png" for index in range(2 * run.world_size + 1)]
    for name in names:
        (run.folder / name).write_bytes(images.png())

    # Every node's file system lists a folder in an order of its own.
    scandir = os.scandir

    def listing(path: str) -> List[Any]:
        return sorted(scandir(path), key=lambda entry: entry.name, reverse=run.rank % 2 == 1)

    folder = str(run.folder)
    with mock.patch("os.scandir", listing):
        if run.has("mmsegmentation>=1"):
            prefix = {"img_path": folder, "seg_map_path": folder}
            dataset = datasets.BaseSegDataset(
                data_prefix=prefix, img_suffix=".png", metainfo={"classes": ["a"]}
            )
            paths = [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))]
        else:
            dataset = datasets.CustomDataset([], folder, ".png", folder, classes=["a"])
            paths = [info["filename"] for info in dataset.img_infos]
    order = [os.path.basename(path) for path in paths]
    orders = training.gather_objects(run, order)
    run.equal("files of the dataset", sorted(order), names)
    for rank, other in enumerate(orders):
        require(
            other == orders[0],
            f"the dataset follows the order of each node's folder: rank 0 starts with {orders[0][0]} and "
            f"rank {rank} with {other[0]}, so gathered predictions are scored against the wrong labels",
        )

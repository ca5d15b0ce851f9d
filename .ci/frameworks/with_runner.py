"""Trains with mmengine's Runner, two batches to a step, and prints each step's loss."""

import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def forward(self, x, mode):
        return {"loss": (self.linear(x) - 1).pow(2).mean()}


class Printer(Hook):
    def __init__(self):
        self.losses = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"].item())
        if len(self.losses) == 2:
            print("loss", (self.losses.pop() + self.losses.pop()) / 2)


Runner(
    Model(),
    "runs",
    train_dataloader=torch.utils.data.DataLoader([{"x": row} for row in torch.randn(24, 4)], batch_size=4),
    train_cfg={"by_epoch": True, "max_epochs": 10**6},
    optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.05}, "accumulative_counts": 2},
    param_scheduler={"type": "StepLR", "step_size": 1},
    custom_hooks=[Printer()],
).train()

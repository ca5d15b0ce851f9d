"""Trains with Lightning, two batches to a step, and prints each step's loss. It starts its own ranks."""

import os

import pytorch_lightning as lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)
        self.losses = []

    def training_step(self, batch, index):
        loss = (self.linear(batch) - 1).pow(2).mean()
        self.losses.append(loss.item())
        return loss

    def on_train_batch_end(self, *_):
        if len(self.losses) == 2:
            print("loss", (self.losses.pop() + self.losses.pop()) / 2)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


if __name__ == "__main__":
    ranks = int(os.environ["NPROC_PER_NODE"])
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=10**6,
        accumulate_grad_batches=2,
        enable_progress_bar=False,
        **({"devices": ranks, "strategy": "ddp"} if ranks > 1 else {}),
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(48, 4), batch_size=4, num_workers=1))

"""Lightning's Trainer fits a line, saves it, and resumes from the checkpoint."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: list, number: int) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.3)


def trainer(epochs: int) -> lightning.Trainer:
    return lightning.Trainer(accelerator="cpu", max_epochs=epochs, logger=False, enable_progress_bar=False)


inputs = torch.linspace(-1, 1, 16)[:, None]
loader = DataLoader(TensorDataset(inputs, 2 * inputs + 1), batch_size=16)
first = trainer(40)
first.fit(Line(), loader)
first.save_checkpoint("line.ckpt")
# One further step could not fit the line, so the weights must have come from the checkpoint.
trainer(41).fit(resumed := Line(), loader, ckpt_path="line.ckpt")
found = [resumed.layer.weight.item(), resumed.layer.bias.item()]
assert abs(found[0] - 2) < 0.01 and abs(found[1] - 1) < 0.01, f"the line is {found}, not [2, 1]"

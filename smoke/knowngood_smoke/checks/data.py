"""Loading data with worker processes, and saving and resuming a checkpoint."""

import gc
import os
from typing import Tuple

from knowngood_smoke import training
from knowngood_smoke.context import Run, require
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.references import regression
from knowngood_smoke.registry import check


class _Pictures:
    def __len__(self) -> int:
        return 12

    def __getitem__(self, index: int) -> Tuple[Tensor, int]:
        return torch.full((3, 128, 128), float(index)), os.getpid()


@check("dataloader-workers")
def dataloader_workers(run: Run) -> None:
    gc.collect()  # A forked worker would crash if it were the one to free a CUDA tensor.
    batches = list(torch.utils.data.DataLoader(_Pictures(), batch_size=3, num_workers=2))
    run.equal("number of batches", len(batches), 4)
    workers = {pid for _, pids in batches for pid in pids.tolist()}
    run.equal("number of worker processes", len(workers - {os.getpid()}), 2)
    for number, (pictures, _) in enumerate(batches):
        require(pictures.is_shared(), "a batch did not come through shared memory")
        pictures = (pictures.pin_memory() if run.on_gpu else pictures).to(run.device, non_blocking=True)
        expected = [3 * number + offset for offset in range(3)]
        run.close(f"least values of batch {number}", pictures.flatten(1).min(1)[0], expected)
        run.close(f"greatest values of batch {number}", pictures.flatten(1).max(1)[0], expected)


@check("checkpoint-resume")
def checkpoint_resume(run: Run) -> None:
    path = str(run.folder / "checkpoint.pth")
    model = training.regressor(run)
    optimizer = training.sgd(model)
    for step in range(3):
        training.take_step(run, model, optimizer, step)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 3}, path)

    model = training.regressor(run)
    optimizer = training.sgd(model)
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    for step in range(saved["step"], 6):
        training.take_step(run, model, optimizer, step)
    training.check_weights(run, model, regression.trained(6, 1, training.MOMENTUM))

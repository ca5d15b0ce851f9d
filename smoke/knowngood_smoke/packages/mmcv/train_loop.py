"""The training loop of mmcv 1 and of mmengine: train an epoch, save, resume in a new runner, train on."""

import logging
from pathlib import Path
from typing import Any, Dict, List, Optional

from knowngood_smoke import training
from knowngood_smoke.checks import distributed
from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.levels import SINGLE
from knowngood_smoke.references import regression
from knowngood_smoke.registry import check

STEPS = 3


@check("mmcv-runner", needs=["mmcv>=0.6"], levels=SINGLE)
def runner(run: Run) -> None:
    _train_and_resume(run, wrap=False)


@check("mmcv-runner-ddp", needs=["mmcv>=0.6"], distributed=True)
def runner_ddp(run: Run) -> None:
    _train_and_resume(run, wrap=True)


def _collect_results(results: List[Any], size: int) -> Any:
    from mmengine.dist import collect_results

    # "gpu" means through the process group, on any device; "cpu" would need a shared folder.
    return collect_results(results, size, device="gpu")


distributed.COLLECTORS["mmengine"] = _collect_results


def _train_and_resume(run: Run, wrap: bool) -> None:
    train = _mmengine_epoch if run.has("mmcv>=2") else _mmcv_epoch
    train(run, training.regressor(run), wrap, 1, None)
    checkpoint = run.folder / "epoch_1.pth"
    if wrap:  # Only rank 0 saves, and the ranks share no files.
        saved = training.gather_objects(run, checkpoint.read_bytes() if run.rank == 0 else None)
        checkpoint.write_bytes(saved[0])
    model = training.regressor(run)
    train(run, model, wrap, 2, checkpoint)
    expected = regression.trained(2 * STEPS, run.world_size if wrap else 1, training.MOMENTUM)
    training.check_weights(run, model, expected)


def _batches(run: Run, wrap: bool, epoch: int) -> List[Dict[str, Any]]:
    steps = range((epoch - 1) * STEPS, epoch * STEPS)
    batches = [regression.batch(step, run.rank if wrap else 0) for step in steps]
    return [{"inputs": torch.tensor(x), "targets": torch.tensor(y).float()} for x, y in batches]


def _loader(batches: List[Dict[str, Any]]) -> Any:
    return torch.utils.data.DataLoader(batches, batch_size=1, collate_fn=lambda items: items[0])


def _mmengine_epoch(run: Run, regressor: Any, wrap: bool, epoch: int, checkpoint: Optional[Path]) -> None:
    from mmengine.model import BaseModel, MMDistributedDataParallel
    from mmengine.runner import Runner

    class Model(BaseModel):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.regressor = regressor

        def forward(self, inputs: Tensor, targets: Tensor, mode: str) -> Dict[str, Tensor]:
            return {"loss": self.regressor(inputs, targets)}

    # The runner wraps a model itself only on a GPU.
    model = MMDistributedDataParallel(Model()) if wrap and not run.on_gpu else Model()
    runner = Runner(
        model=model,
        work_dir=str(run.folder),
        train_dataloader=_loader(_batches(run, wrap, epoch)),
        train_cfg={"by_epoch": True, "max_epochs": epoch},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": regression.RATE, "momentum": training.MOMENTUM}},
        launcher="pytorch" if wrap else "none",
        load_from=str(checkpoint) if checkpoint else None,
        resume=checkpoint is not None,
        log_level="WARNING",
        experiment_name=f"{run.folder.name}-{epoch}",
    )
    runner.train()
    run.equal("steps counted by the runner", runner.iter, epoch * STEPS)


def _mmcv_epoch(run: Run, regressor: Any, wrap: bool, epoch: int, checkpoint: Optional[Path]) -> None:
    from unittest import mock

    from mmcv.parallel import DataContainer, MMDistributedDataParallel
    from mmcv.runner import CheckpointHook, EpochBasedRunner, OptimizerHook

    class Model(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.regressor = regressor

        def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
            return self.regressor(inputs.to(run.device), targets.to(run.device))

        def train_step(self, batch: Dict[str, Tensor], optimizer: Any) -> Dict[str, Tensor]:
            return {"loss": self(**batch)}

    model, batches = Model(), _batches(run, wrap, epoch)
    if wrap:
        model = training.parallel(run, model, MMDistributedDataParallel, broadcast_buffers=False)
    if wrap and run.on_gpu:  # As real datasets send them: the wrapper then does the copying, in its own way.
        batches = [{key: DataContainer([value], stack=True) for key, value in b.items()} for b in batches]
    logger = logging.getLogger(__name__)
    runner = EpochBasedRunner(model, optimizer=training.sgd(model), work_dir=str(run.folder), logger=logger)
    runner.register_hook(OptimizerHook())
    runner.register_hook(CheckpointHook(interval=1))
    if checkpoint:
        runner.resume(str(checkpoint), map_location="default" if run.on_gpu else "cpu")
    with mock.patch("time.sleep"):  # The runner sleeps for three seconds in each run.
        runner.run([_loader(batches)], [("train", 1)], epoch)
    run.equal("steps counted by the runner", runner.iter, epoch * STEPS)

    # Evaluation calls the wrapper, which takes another path through torch than train_step does.
    weights = regressor.branches["trunk"].weight[0].tolist()
    rows, targets = regression.batch(epoch * STEPS - 1, run.rank if wrap else 0)
    errors = [sum(w * x for w, x in zip(weights, row)) - target for row, target in zip(rows, targets)]
    with torch.no_grad():
        run.close("loss at evaluation", model(**batches[-1]), sum(e * e for e in errors) / len(errors))

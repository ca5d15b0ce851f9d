"""What the checks that train have in common."""

import pickle
from typing import Any, List, Sequence

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, dist, torch
from knowngood_smoke.references import regression

MOMENTUM = 0.9


def regressor(run: Run, names: Sequence[str] = ("trunk",)) -> Any:
    """The model of ``references.regression``. Calling it gives the loss."""

    class Regressor(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.branches = torch.nn.ModuleDict([(name, torch.nn.Linear(3, 1, bias=False)) for name in names])
            for name in names:
                self.branches[name].weight.data.copy_(torch.tensor([regression.START[name]]))

        def forward(self, inputs: Tensor, targets: Tensor, used: Sequence[str] = ("trunk",)) -> Tensor:
            outputs: Tensor = sum(self.branches[name](inputs) for name in used)
            return (outputs.squeeze(1) - targets).pow(2).mean()

    return Regressor().to(run.device)


def sgd(model: Any, momentum: float = MOMENTUM) -> Any:
    return torch.optim.SGD(model.parameters(), lr=regression.RATE, momentum=momentum)


def take_step(
    run: Run, model: Any, optimizer: Any, step: int, rank: int = 0, used: Sequence[str] = ("trunk",)
) -> None:
    inputs, targets = regression.batch(step, rank)
    optimizer.zero_grad()
    model(run.put(inputs), run.put(targets), used).backward()
    optimizer.step()


def check_weights(run: Run, model: Any, expected: regression.Weights) -> None:
    for name, branch in model.branches.items():
        run.close(f"trained weights of the {name} branch", branch.weight, [expected[name]])


def parallel(run: Run, model: Any, wrapper: Any = None, **options: Any) -> Any:
    wrapper = wrapper or torch.nn.parallel.DistributedDataParallel
    return wrapper(model, device_ids=[run.device.index] if run.on_gpu else None, **options)


def is_lone_old_gloo(run: Run) -> bool:
    """Before torch 1.3, gloo refuses ``reduce`` and ``all_gather`` in a group of one rank."""
    return run.world_size == 1 and not run.on_gpu and not run.has("torch>=1.3")


def gather_objects(run: Run, value: Any) -> List[Any]:
    """Every rank's value. They travel as padded tensors, since the ranks may share no folder."""

    def gather(tensor: Tensor) -> List[Tensor]:
        parts = [torch.zeros_like(tensor) for _ in range(run.world_size)]
        if is_lone_old_gloo(run):
            dist.all_reduce(parts[0].copy_(tensor))
        else:
            dist.all_gather(parts, tensor)
        run.synchronize()
        return parts

    data = pickle.dumps(value)
    sizes = [size.item() for size in gather(run.put([len(data)], torch.int64))]
    run.equal("this rank's gathered size", sizes[run.rank], len(data))
    parts = gather(run.put(list(data.ljust(max(sizes), b"\0")), torch.uint8))
    return [pickle.loads(bytes(part[:size].tolist())) for part, size in zip(parts, sizes)]

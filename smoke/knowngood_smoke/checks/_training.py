"""What the checks that train have in common."""

import pickle
from typing import Any, Callable, Dict, List, Sequence

from knowngood_smoke.context import Run, require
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


def gather_objects(run: Run, value: Any) -> List[Any]:
    """Every rank's value, padded and sent through tensors as OpenMMLab does it with no shared folder."""

    def gather(tensor: Tensor) -> List[Tensor]:
        parts = [torch.zeros_like(tensor) for _ in range(run.world_size)]
        dist.all_gather(parts, tensor)
        run.synchronize()
        return parts

    data = pickle.dumps(value)
    sizes = [size.item() for size in gather(run.put([len(data)], torch.int64))]
    run.equal("this rank's gathered size", sizes[run.rank], len(data))
    parts = gather(run.put(list(data.ljust(max(sizes), b"\0")), torch.uint8))
    return [pickle.loads(bytes(part[:size].tolist())) for part, size in zip(parts, sizes)]


def descend(model: Any, losses: Callable[[], Dict[str, Any]]) -> None:
    """Take one SGD step, and require the loss to fall by as much as its gradient promised."""

    def total() -> Tensor:
        terms = [value for name, value in losses().items() if "loss" in name]
        return sum(sum(term) if isinstance(term, (list, tuple)) else term for term in terms)

    model.train()
    loss = total()
    loss.backward()
    before = loss.item()
    squares = {
        name: p.grad.double().pow(2).sum().item()
        for name, p in model.named_parameters()
        if p.grad is not None
    }
    require(0 < before < float("inf"), f"the loss is {before}")
    require(
        any(square > 0 for name, square in squares.items() if name.startswith("backbone.")),
        "no gradient reached the backbone",
    )
    promised = before / 500
    torch.optim.SGD(model.parameters(), lr=promised / sum(squares.values())).step()
    fall = before - total().item()
    require(
        abs(fall / promised - 1) < 0.2,
        f"a training step lowered the loss by {fall:.4g} where its gradient promised {promised:.4g}",
    )
    model.eval()

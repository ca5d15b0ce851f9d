"""What the checks of OpenMMLab's models have in common."""

from typing import Any, Callable, Dict, NamedTuple

from knowngood_smoke.context import require
from knowngood_smoke.lazy import Tensor, torch

TINY_RESNET = {"depth": 18, "stem_channels": 8, "base_channels": 8}


class Task(NamedTuple):
    """A model bound to one image. It hides how the calls differ between mmcv 1 and mmengine."""

    model: Any
    losses: Callable[[], Dict[str, Any]]
    predict: Callable[[], Tensor]


def check_training_step(task: Task) -> None:
    """Take one SGD step, and require the loss to fall by as much as its gradient promised."""
    model = task.model

    def total() -> Tensor:
        terms = [value for name, value in task.losses().items() if "loss" in name]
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

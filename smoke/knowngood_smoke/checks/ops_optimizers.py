"""The operator sweep: optimisers in each of their forms, gradient clipping and GradScaler."""

import functools
import math
from typing import Any, Callable, Dict, List, Tuple

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.sweep.inputs import Case, Sizes, case, constant, signed
from knowngood_smoke.sweep.support import (
    Where,
    both,
    everywhere,
    no_cpu_halves,
    only_float32,
    since,
    since_on,
)
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import MANY, SEVERAL
from knowngood_smoke.versions import release

_STEPS = 3
# Far from the usual values, so that each of them moves the weights by more than a half type's tolerance.
_RATE, _DECAY, _MOMENTUM, _BETA2, _EPS = 0.25, 0.25, 0.75, 0.875, 0.0625
_OPTIONS: Dict[str, Dict[str, Any]] = {
    "SGD": {"momentum": _MOMENTUM},
    "Adam": {"betas": (_MOMENTUM, _BETA2), "eps": _EPS},
    "AdamW": {"betas": (_MOMENTUM, _BETA2), "eps": _EPS},
    "RMSprop": {"alpha": _BETA2, "eps": _EPS},
    "Adagrad": {"eps": _EPS},
}


def _history(count: int) -> Case:
    """Weights, and their gradient at each step."""
    return case(count, constant(signed(count)), constant(signed(_STEPS, count)))


def _split(values: Tensor) -> List[Tensor]:
    """Two tensors of unlike size, since the foreach and fused forms handle several in one kernel."""
    return [values[:5].clone(), values[5:].clone()]


def _optimizer(name: str, start: Tensor, **form: bool) -> Tuple[Any, List[Tensor]]:
    parameters = [torch.nn.Parameter(part) for part in _split(start)]
    options = dict(_OPTIONS[name], lr=_RATE, weight_decay=_DECAY, **form)
    return getattr(torch.optim, name)(parameters, **options), parameters


def _stepped(name: str, weight: Tensor, gradients: Tensor) -> Tensor:
    """The weights that the optimiser's formula gives."""
    mean = square = torch.zeros_like(weight)
    for step, gradient in enumerate(gradients, 1):
        if name == "AdamW":
            weight = weight * (1 - _RATE * _DECAY)
        else:
            gradient = gradient + _DECAY * weight
        mean = _MOMENTUM * mean + gradient
        if name == "Adagrad":
            square = square + gradient * gradient
        else:
            square = _BETA2 * square + (1 - _BETA2) * gradient * gradient
        if name == "SGD":
            change = mean
        elif name in ("Adam", "AdamW"):
            unbiased = mean * (1 - _MOMENTUM) / (1 - _MOMENTUM**step)
            correction = math.sqrt(1 - _BETA2**step)
            # Before 1.3, torch added eps first and corrected the bias of the sum.
            eps = _EPS if release(torch.__version__) >= (1, 3) else _EPS / correction
            change = unbiased / (square.sqrt() / correction + eps)
        else:
            change = gradient / (square.sqrt() + _EPS)
        weight = weight - _RATE * change
    return weight


def _steps(name: str, where: Where = everywhere, **form: bool) -> Op:
    def call(start: Tensor, gradients: Tensor) -> Tensor:
        optimizer, parameters = _optimizer(name, start, **form)
        for gradient in gradients:
            for parameter, part in zip(parameters, _split(gradient)):
                parameter.grad = part
            optimizer.step()
        return torch.cat(parameters).detach()

    label = ", ".join(f"{option}={value}" for option, value in form.items())
    return Op(f"{name}({label})", HISTORY, call, functools.partial(_stepped, name), MANY, where)


def _scaled(**form: bool) -> Callable[[Tensor, Tensor], List[Tensor]]:
    """Steps under a GradScaler. The second one overflows, so it must be skipped and the scale halved."""

    def call(start: Tensor, gradients: Tensor) -> List[Tensor]:
        optimizer, parameters = _optimizer("AdamW", start, **form)
        if hasattr(getattr(torch, "amp", None), "GradScaler"):
            scaler = torch.amp.GradScaler(start.device.type, init_scale=1024.0)
        else:
            scaler = torch.cuda.amp.GradScaler(init_scale=1024.0)
        gradients[1, -1] = math.inf
        for gradient in gradients:
            optimizer.zero_grad()
            scaler.scale((torch.cat(parameters) * gradient).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return [torch.cat(parameters).detach(), start.new_tensor(scaler.get_scale())]

    return call


def _skipped(start: Tensor, gradients: Tensor) -> List[Tensor]:
    return [_stepped("AdamW", start, gradients[::2]), start.new_tensor(512.0)]


def _clip(start: Tensor, gradients: Tensor) -> Tensor:
    parameters = [torch.nn.Parameter(part) for part in _split(start)]
    for parameter, part in zip(parameters, _split(gradients[0])):
        parameter.grad = part
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    return torch.cat([parameter.grad for parameter in parameters])


# On a GPU, the foreach and fused forms work in chunks of 65,536 values.
HISTORY = Sizes(_history(43), _history(33_000), _history(300_000))
FOREACH = since("1.12")
SCALER = both(only_float32, since_on(gpu="1.6", cpu="2.3"))
FUSED_SCALER = both(only_float32, since_on(gpu="2.1", cpu="2.4"))

TABLE = [
    _steps("SGD"),
    _steps("Adam"),
    _steps("AdamW", since("1.2")),
    _steps("RMSprop"),
    _steps("Adagrad", since("1.3")),  # It had no `eps` before.
    # From torch 2.0 on, the rows above take the foreach form on a GPU, and the plain loop on a CPU.
    _steps("AdamW", since("2.0"), foreach=False),
    _steps("SGD", FOREACH, foreach=True),
    _steps("Adam", FOREACH, foreach=True),
    _steps("AdamW", FOREACH, foreach=True),
    # On a CPU, torch's own fused SGD leaves most half weights as they were (seen from 2.4 to 2.13).
    _steps("SGD", both(since_on(gpu="2.3", cpu="2.4"), no_cpu_halves), fused=True),
    _steps("Adam", since_on(gpu="1.13", cpu="2.4"), fused=True),
    _steps("AdamW", since_on(gpu="2.0", cpu="2.4"), fused=True),
    Op("clip_grad_norm_", HISTORY, _clip, lambda _, g: g[0] / (g[0] * g[0]).sum().sqrt(), SEVERAL),
    Op("GradScaler", HISTORY, _scaled(), _skipped, MANY, SCALER),
    Op("GradScaler (fused AdamW)", HISTORY, _scaled(fused=True), _skipped, MANY, FUSED_SCALER),
]

register_sweep("ops-optimizers", TABLE)

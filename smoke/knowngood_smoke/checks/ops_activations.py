"""The operator sweep: activations and dropout."""

import math

from knowngood_smoke.context import require
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Sizes, case, signed
from knowngood_smoke.sweep.support import both, since, uses_onednn
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import EXACT, SEVERAL

_DROPPED = 0.25


def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + (-x).exp())


def _tanh(x: Tensor) -> Tensor:
    return 2 * _sigmoid(2 * x) - 1


def _gelu_by_tanh(x: Tensor) -> Tensor:
    return x / 2 * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _dropout_refilled(x: Tensor) -> Tensor:
    """Dropout, with what it dropped put back, so that the result does not depend on chance."""
    output = F.dropout(x, _DROPPED)
    dropped = output.detach().float() == 0
    count, expected = dropped.sum().item(), _DROPPED * x.numel()
    deviation = math.sqrt(expected * (1 - _DROPPED))
    require(
        abs(count - expected) < 7 * deviation, f"{count} values were dropped, expected about {expected:.0f}"
    )
    return output + x * dropped.to(x.dtype) / (1 - _DROPPED)


def _gelu(x: Tensor) -> Tensor:
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


# torch splits an elementwise operator among the CPU's threads from 32,768 values on.
VALUES = Sizes(*(case(1, signed(*shape, scale=4)) for shape in [(7, 37), (33, 1024), (1024, 1024)]))

TABLE = [
    Op("relu", VALUES, lambda x: F.relu(x), lambda x: (x + x.abs()) / 2, EXACT),
    Op("leaky_relu", VALUES, lambda x: F.leaky_relu(x, 0.2), lambda x: 0.6 * x + 0.4 * x.abs()),
    Op("gelu", VALUES, lambda x: F.gelu(x), _gelu, where=both(since("1.2"), uses_onednn)),
    Op("gelu (tanh)", VALUES, lambda x: F.gelu(x, approximate="tanh"), _gelu_by_tanh, where=since("1.12")),
    Op("silu", VALUES, lambda x: F.silu(x), lambda x: x * _sigmoid(x), SEVERAL, since("1.7")),
    Op("softplus", VALUES, lambda x: F.softplus(x), lambda x: (1 + x.exp()).log()),
    # The gradients of these two are differences of their rounded outputs.
    Op("sigmoid", VALUES, lambda x: torch.sigmoid(x), _sigmoid, SEVERAL),
    Op("tanh", VALUES, lambda x: torch.tanh(x), _tanh, SEVERAL),
    Op("dropout", VALUES, _dropout_refilled, lambda x: x / (1 - _DROPPED)),
]

register_sweep("ops-activations", TABLE)

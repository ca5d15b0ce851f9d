"""The operator sweep: recurrent layers."""

from typing import Callable, Tuple

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.sweep.inputs import Case, Sizes, case, signed, weights
from knowngood_smoke.sweep.product import linear
from knowngood_smoke.sweep.support import cpu_halves_since
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import MANY

# Takes the projections of the input and of the hidden state, then the hidden and cell states. Returns the
# next two states.
Cell = Callable[[Tensor, Tensor, Tensor, Tensor], Tuple[Tensor, Tensor]]


def _sizes(gates: int) -> Sizes:
    def sequence(steps: int, batch: int, width: int) -> Case:
        weight, bias = weights(gates * width, width), signed(gates * width, scale=0.25)
        return case(gates * width, signed(steps, batch, width), weight, weight, bias, bias)

    return Sizes(sequence(3, 2, 8), sequence(6, 8, 64), sequence(8, 64, 512))


def _layer(name: str) -> Callable[..., Tensor]:
    def call(x: Tensor, *parameters: Tensor) -> Tensor:
        layer = getattr(torch.nn, name)(x.shape[2], x.shape[2])
        layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0 = parameters
        layer.flatten_parameters()
        return layer(x)[0]

    return call


def _unrolled(cell: Cell) -> Callable[..., Tensor]:
    def run(x: Tensor, in_weight: Tensor, own_weight: Tensor, in_bias: Tensor, own_bias: Tensor) -> Tensor:
        hidden = state = torch.zeros_like(x[0])
        outputs = []
        for given in linear(x.flatten(0, 1), in_weight, in_bias).chunk(len(x)):
            hidden, state = cell(given, linear(hidden, own_weight, own_bias), hidden, state)
            outputs.append(hidden)
        return torch.stack(outputs)

    return run


def _lstm(given: Tensor, own: Tensor, hidden: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
    input_gate, forget_gate, new, output_gate = (given + own).chunk(4, 1)
    state = forget_gate.sigmoid() * state + input_gate.sigmoid() * new.tanh()
    return output_gate.sigmoid() * state.tanh(), state


def _gru(given: Tensor, own: Tensor, hidden: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
    reset, update, _ = (given + own).sigmoid().chunk(3, 1)
    new = (given.chunk(3, 1)[2] + reset * own.chunk(3, 1)[2]).tanh()
    return update * hidden + (1 - update) * new, state


def _plain(given: Tensor, own: Tensor, hidden: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
    return (given + own).tanh(), state


TABLE = [
    # On a CPU without AVX-512, torch 2.7 still asks oneDNN for a bfloat16 kernel that it lacks.
    Op("LSTM", _sizes(4), _layer("LSTM"), _unrolled(_lstm), MANY, cpu_halves_since("2.13")),
    Op("GRU", _sizes(3), _layer("GRU"), _unrolled(_gru), MANY),
    Op("RNN", _sizes(1), _layer("RNN"), _unrolled(_plain), MANY),
]

register_sweep("ops-rnn", TABLE)

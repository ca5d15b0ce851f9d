"""Traces random draws, so that another random stream can be told from another computation.

To look behind a changed stream, the baseline keeps the draws of some functions whole, and the candidate
replays them.
"""

import contextlib
import functools
import json
import sys
import zlib
from collections import Counter
from typing import Any, Callable, Dict, List, Optional

from knowngood_smoke.hooks import wrap
from knowngood_smoke.hooks.observe import seeds
from knowngood_smoke.hooks.observe.jitter import Jitter
from knowngood_smoke.hooks.observe.places import own_place
from knowngood_smoke.hooks.observe.sketch import is_array, sketch
from knowngood_smoke.hooks.observe.trace import Trace

_FUNCTIONS = (
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("multinomial", "bernoulli", "normal", "poisson"),
)
_METHODS = (
    *("multinomial", "bernoulli", "bernoulli_", "uniform_", "normal_", "random_"),
    *("exponential_", "geometric_", "cauchy_", "log_normal_"),
)
_MOST_PINNED = 300_000
"""Numbers that are kept whole."""
_original: Dict[str, Any] = {}
_drawn_at = [0]
"""A checksum of torch's generator after the last traced draw."""


def compiling_test(torch: Any) -> Callable[[], bool]:
    """Gives True to ``torch.compile`` as it reads the code, which then leaves the hooks out."""
    holders = (getattr(torch, "compiler", None), getattr(torch, "_utils", None))
    return next((each.is_compiling for each in holders if hasattr(each, "is_compiling")), lambda: False)  # type: ignore[union-attr]


def _checksum(torch: Any) -> int:
    state = torch.get_rng_state()
    try:
        return zlib.crc32(state.numpy()) if "numpy" in sys.modules else 0
    except (RuntimeError, TypeError):  # This torch does not work with this numpy.
        return 0


class Streams:
    """Where the global generators stand, for the draws that no wrapper sees, such as dropout's."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def read(self, with_others: bool) -> Optional[Dict[str, int]]:
        """torch's if it has moved unseen since the last reading. The others in any case."""
        torch, found = self._torch, {}
        with contextlib.suppress(Exception):  # As under a transform such as vmap.
            now = _checksum(torch)
            if now != _drawn_at[0]:
                _drawn_at[0], copy = now, torch.Generator()
                copy.set_state(
                    torch.get_rng_state()
                )  # Its layout differs between releases, its draws do not.
                found["torch"] = int(_seed_from(copy))
        return dict(found, **seeds.positions() if with_others else {}) or None


def _seed_from(generator: Any) -> int:
    torch = sys.modules["torch"]
    number = torch.empty(1, dtype=torch.int32, device=getattr(generator, "device", "cpu"))
    return int(_original["random_"](number, generator=generator))


class _Draws:
    def __init__(self, torch: Any, trace: Trace) -> None:
        self._torch, self._trace = torch, trace
        self._counts: "Counter[str]" = Counter()
        self._room = _MOST_PINNED
        self._replayed: Optional[Dict[str, List[float]]] = None
        if trace.request.replay:
            with open(trace.request.replay) as stream:
                self._replayed = json.load(stream)
        seed, self._jitter_from, _ = trace.request.jitter or (0, 0, 0)
        self._jitter = Jitter(-seed % 2**31) if seed else None

    def draw(self, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        trace = self._trace
        if not trace.is_active() or self._torch._C._get_tracing_state():
            return original(*args, **kwargs)
        place = own_place(sys._getframe(3))
        label = f"torch.{name} at {place}" if place else f"torch.{name}"
        if not place and not trace.wants_detail() and name not in trace.request.pinned:
            return original(*args, **kwargs)
        is_fill = name.endswith("_")
        given = _arguments([*args[is_fill:], *(kwargs[key] for key in sorted(kwargs))])
        was_seen = _checksum(self._torch) == _drawn_at[0]
        if name in trace.request.pinned:
            result = self._pinned(
                label, functools.partial(original, *args, **kwargs), kwargs.get("generator")
            )
        else:
            result = original(*args, **kwargs)
        if was_seen:
            _drawn_at[0] = _checksum(self._torch)
        if self._jitter and place and trace.step >= self._jitter_from:
            self._jitter.disturb(result)
        trace.add_array("draw", label, result, not place, place=place, arguments=given)
        return result

    def _pinned(self, label: str, draw: Callable[[], Any], generator: Any) -> Any:
        """However much of the stream a release uses for the draw, the next draws are the same."""
        generator = generator or self._torch.default_generator
        seed = _seed_from(generator)
        result = draw()
        generator.manual_seed(seed)
        self._counts[label] += 1
        key = f"{self._trace.role}: {label} {self._counts[label]}"
        with contextlib.suppress(RuntimeError, TypeError, AttributeError):
            if self._replayed is None and result.numel() <= self._room:
                self._room -= result.numel()
                self._trace.add_whole(key, result.detach().reshape(-1).double().tolist())
            elif self._replayed and len(self._replayed.get(key, ())) == result.numel():
                values = self._torch.tensor(self._replayed[key], dtype=self._torch.float64)
                result.data.copy_(values.reshape(result.shape))
        return result


def _arguments(values: List[Any]) -> List[float]:
    """A few numbers that stand for a draw's distribution."""
    numbers: List[float] = []
    for value in values:
        if is_array(value):
            found = sketch(value) or {}
            numbers += [found.get("norm", 0.0), *found.get("values", [])[:2]]
        elif type(value) in (int, float) and abs(value) < 1e300:
            numbers.append(float(value))
    return numbers


def attach_to_torch(torch: Any, trace: Trace) -> None:
    draws = _Draws(torch, trace)
    _original.update(random_=torch.Tensor.random_, uniform_=torch.Tensor.uniform_)
    is_compiling = compiling_test(torch)

    def traced(name: str) -> Callable[..., Any]:
        def draw(original: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            return draws.draw(name, original, *args, **kwargs)

        return draw

    builtins = sys.modules.get("torch.jit._builtins", torch.jit)
    builtins._find_builtin(torch.rand)  # TorchScript lists its functions at the first use, by their ids.
    for name in (each for each in _FUNCTIONS if hasattr(torch, each)):
        wrap(torch, name, traced(name))
        builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    for name in _METHODS:
        wrap(torch.Tensor, name, traced(name))

    def compile_without_draws(original: Any, *args: Any, **kwargs: Any) -> Any:
        for name in _FUNCTIONS:
            setattr(torch, name, getattr(torch._C._VariableFunctions, name))
        return original(*args, **kwargs)

    # Before 2.3, the compiler takes a wrapper for one of torch's own functions, and calls it without end.
    if hasattr(torch, "compile") and not hasattr(getattr(torch, "compiler", None), "is_compiling"):
        wrap(torch, "compile", compile_without_draws)
    if "dropout" in trace.request.pinned:
        torch.nn.functional.dropout = _dropout


def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Its masks are too large to keep, so both sides make them from uniform numbers on the CPU."""
    if not training or not p:
        return input
    torch = sys.modules["torch"]
    uniform = _original["uniform_"](torch.empty(input.shape, dtype=torch.float32, device="cpu"))
    return input * ((uniform >= p).to(input) / (1 - p if p < 1 else 1))


def attach_to_numpy(module: Any, trace: Trace) -> None:
    """Only the streams of a ``Generator`` may change between releases. The older functions are frozen."""
    if not hasattr(module, "Generator"):
        return

    def draw(name: str, original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
        place = own_place(sys._getframe(2))
        result = original(generator, *args, **kwargs)
        if place and trace.is_active():
            drawn = args[0] if name == "shuffle" and args else result
            given = [] if name == "shuffle" else _arguments([*args, *kwargs.values()])
            if is_array(drawn) or isinstance(drawn, (int, float)):
                array = sys.modules["numpy"].asarray(drawn)
                trace.add_array("draw", f"numpy's {name} at {place}", array, place=place, arguments=given)
        return result

    traced = type("Generator", (module.Generator,), {"__module__": module.Generator.__module__})
    for name in dir(module.Generator):
        if not name.startswith("_") and name not in ("bit_generator", "spawn"):
            wrap(traced, name, functools.partial(draw, name))

    def default_rng(original: Any, *args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        is_new = not any(each is made for each in (*args, *kwargs.values()))
        return traced(made.bit_generator) if is_new and own_place(sys._getframe(2)) else made

    wrap(module, "default_rng", default_rng)

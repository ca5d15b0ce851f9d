"""Traces the tensors that a script saves, so that the host never has to open a checkpoint."""

import functools
import itertools
import sys
from typing import Any, Mapping

from knowngood_smoke.hooks import after_import, wrap
from knowngood_smoke.hooks.observe.places import own_place
from knowngood_smoke.hooks.observe.trace import Trace, arrays_in

# The position of the first argument that holds what is saved.
_SAVERS = {
    "torch": {"save": 0},
    "numpy": {"save": 1, "savez": 1, "savez_compressed": 1, "savetxt": 1},
    "safetensors.torch": {"save_file": 0},
    "pickle": {"dump": 0},
}
_MOST_TENSORS = 2_000


def install(trace: Trace) -> None:
    def attach(positions: Mapping[str, int], module: Any) -> None:
        for name, position in positions.items():
            wrap(module, name, functools.partial(_save, trace, position))

    for module, positions in _SAVERS.items():
        after_import(module, functools.partial(attach, positions))


def _save(trace: Trace, position: int, original: Any, *args: Any, **kwargs: Any) -> Any:
    place = own_place(sys._getframe(2))
    if place and trace.is_active():
        saved = args[position] if args[position:] else kwargs
        for path, value in itertools.islice(arrays_in(saved), _MOST_TENSORS):
            trace.add_array("saved", f"{place} {path}".strip(), value)
        for each in (saved, *(saved.values() if isinstance(saved, dict) else ())):
            if isinstance(each, dict) and hasattr(each, "_metadata"):  # A module's state_dict.
                trace.add("keys", place, text=" ".join(sorted(map(str, each))), place=place)
    return original(*args, **kwargs)

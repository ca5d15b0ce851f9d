"""Seeds Python, numpy and torch as each is imported. A script's own seed comes later, and wins."""

import contextlib
import itertools
import os
import random
import sys
from typing import Any, Dict, Iterator

from knowngood_smoke.hooks import after_import, launched_rank, wrap

_at_rest: Dict[str, int] = {}
"""Where each generator stood after the imports, if the script itself has not used it."""


def _positions() -> Dict[str, int]:
    words, module = random.getstate()[1], sys.modules.get("numpy.random")
    found = {"Python": words[1] + words[-1]}
    state = module.get_state() if module and hasattr(module, "get_state") else None
    return dict(found, numpy=int(state[1][1]) + int(state[2])) if isinstance(state, tuple) else found


def positions() -> Dict[str, int]:
    """A number for where the global stream of Python stands, and that of numpy, if the script uses it."""
    return {name: at for name, at in _positions().items() if at != _at_rest.get(name, at)}


@contextlib.contextmanager
def importing() -> Iterator[None]:
    used = positions()
    try:
        yield
    finally:
        _at_rest.update({name: at for name, at in _positions().items() if name not in used})


def install() -> None:
    seed = launched_rank() or 0
    with importing():
        random.seed(seed)
    after_import("torch", lambda torch: torch.manual_seed(seed))
    after_import("numpy.random", lambda module: _seed_numpy(module, seed))
    # From 3.7 on, Python seeds a forked process from the system. It runs these in the order of registration.
    if hasattr(os, "register_at_fork"):
        forks = [0]

        def count() -> None:
            forks[0] += 1

        os.register_at_fork(before=count, after_in_child=lambda: random.seed(f"{seed} {forks[0]}"))


def _seed_numpy(module: Any, seed: int) -> None:
    module.seed(seed)
    made = itertools.count()

    def default_rng(original: Any, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("seed")
        return original([seed, next(made)] if given is None else given)

    if hasattr(module, "default_rng"):
        wrap(module, "default_rng", default_rng)

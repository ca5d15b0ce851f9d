"""Which distribution provides a module, for the well-known ones. ``data/README.md`` credits the map."""

from functools import cache

from knowngood.facts.tables import items, rows


@cache
def _map() -> dict[str, tuple[str, ...]]:
    return {row["module"]: items(row["distributions"]) for row in rows("modules")}


def distributions_of(module: str) -> tuple[str, ...] | None:
    """Those that provide a dotted name, the usual one first. ``None`` if the map lacks the module.

    Empty if its authors publish it only as source, so that a namesake on PyPI is someone else's.
    """
    while module and module not in _map():
        module = module.rpartition(".")[0]
    return _map().get(module)


def distribution_of(module: str) -> str | None:
    return next(iter(distributions_of(module) or ()), None)

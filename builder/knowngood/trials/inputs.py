"""What a user's check reads besides its files: data and models, which are mounted and never copied."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from knowngood.core import data, hub, redact
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.model import UserCheck
from knowngood.evidence.record import Problem
from knowngood.trials.blame import as_problem

# Mounted at their own paths, these would hide a part of the image.
_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/opt/env", "/opt/python", "/proc", "/run", "/tmp", "/usr/bin")


class Inputs(Struct, frozen=True):
    data: dict[str, str] = {}
    """Each place in the check's folder, with the host's path."""
    models: dict[str, dict[str, str]] = {}
    """For each model, its ``commit`` and the ``path`` of its files."""
    mounts: tuple[str, ...] = ()
    """As ``Job.mounts``."""


def of_check(check: UserCheck, folder: Path) -> Inputs:
    """Locks and fetches what is missing. Raises ``NotRunnable`` or ``HostError`` if it cannot."""
    places, mounts = _data(check, folder)
    models = {}
    for model in check.models:
        pin = hub.lock(model, folder)
        top = hub.snapshot(model, pin)
        models[model] = {"commit": pin.commit, "path": str(top)}
        mounts += hub.holders(top, pin)
    return Inputs(places, models, outermost(map(str, mounts)))


def of_checks(checks: Sequence[UserCheck], folder: Path) -> dict[str, Inputs | Problem]:
    """By name, each check's inputs, or why it cannot run here."""
    found: dict[str, Inputs | Problem] = {}
    for check in checks:
        try:
            found[check.name] = of_check(check, folder)
        except (NotRunnable, HostError) as error:
            found[check.name] = as_problem(error)
    return found


def without(path: str, why: str, given: Mapping[str, Inputs | Problem]) -> dict[str, Problem]:
    """The checks that cannot run without this mount, each with a problem that names what it lacks."""
    lacking = {}
    for name, found in given.items():
        if isinstance(found, Inputs) and any(Path(each).is_relative_to(path) for each in found.mounts):
            places = [
                f"the data {place}" for place, it in found.data.items() if Path(it).is_relative_to(path)
            ]
            what = next(iter(places), f"the model {', '.join(found.models)}" if found.models else "its data")
            lacking[name] = Problem("not-run", f"{what} is missing: {why}")
    return lacking


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """The paths that lie in no other one."""
    given = set(paths)
    return tuple(sorted(path for path in given if given.isdisjoint(map(str, Path(path).parents))))


def _data(check: UserCheck, folder: Path) -> tuple[dict[str, str], list[Path]]:
    """The places, and the paths to mount. The messages name no path of the host, since results hold them."""
    places: dict[str, str] = {}
    links: dict[str, Path] = {}
    mounts: list[Path] = []
    for place, written in check.data:
        if variable := data.unset_variable(written):
            raise NotRunnable(f"the data {place} is missing", f"Set {variable} to its path.")
        named = data.host_path(written, folder)
        real = Path(os.path.realpath(named))
        if not os.path.exists(real):
            raise NotRunnable(f"the data {place} is missing on this host")
        if any(Path(each).is_relative_to(real) for each in (*_SYSTEM, Path.home(), hub.token_file())):
            raise NotRunnable(
                f"the data {place} would bring a system folder, the home or the hub's token into the check",
                "Name the data set's own folder.",
            )
        if not (found := data.fingerprint_of(written, folder)):
            raise NotRunnable(f"the data {place} cannot be read")
        redact.learn_paths({str(named): place, str(real): place})
        places[place] = str(real)
        links |= {f"{place}/{name}": Path(target) for name, target in found.links.items()}
        mounts.append(real)
        if any(Path(target).is_relative_to(named) for target in found.links.values()):
            mounts.append(named)
    for name, target in links.items():
        ends = (target, Path(os.path.realpath(target)))
        if not all(any(map(end.is_relative_to, mounts)) for end in ends):
            raise NotRunnable(
                f"the link {name} leads out of the check's data",
                "Add the folder that it leads to under `data`.",
            )
    return places, mounts

"""Which releases of a library have a name."""

import re

from packaging.specifiers import SpecifierSet

from knowngood import facts
from knowngood.core.versions import numbers
from knowngood.explain.advice.clues import Advice, Clues
from knowngood.facts.causes.names import find_module, find_name
from knowngood.facts.packages import is_in_range


def releases_with_name(clues: Clues) -> Advice | None:
    """A name that no release had is a mistake in the code, and one that all have fails for another reason."""
    found = _look_up(clues)
    if found is None:
        return None
    library, versions = found
    if library == "torch" and clues.environment.torch and is_in_range(clues.environment.torch, versions):
        return None
    first, last = versions.split(",")[0], versions.split(",")[-1]
    history = [f"came with {library} {first[2:]}"] if first.startswith(">=") else []
    history += [f"was removed in {library} {last[1:]}"] if last.startswith("<") else []
    said = f"{clues.groups['name']} {' and '.join(history)}. " if history else ""
    wants = {library: versions}
    if library in ("torchvision", "torchaudio") and (torch := _torch_range(library, versions)):
        wants["torch"] = torch
    said += f"Install {' with '.join(name + it for name, it in wants.items())}."
    if (owner := clues.groups.get("owner")) and not find_name(owner, clues.groups["name"]):
        said += f" If you have that, import {owner}.{clues.groups['name']} by its full name."
    return Advice(said, wants)


def _look_up(clues: Clues) -> tuple[str, str] | None:
    groups, name = clues.groups, clues.groups["name"]
    if "model" in groups:
        return find_name("model_type", name)
    if "callable" in groups:
        return _look_up_keyword(clues)
    if "owner" in groups:
        return find_name(groups["owner"], name) or find_module(f"{groups['owner']}.{name}")
    return find_module(name)


def _look_up_keyword(clues: Clues) -> tuple[str, str] | None:
    called, name = clues.groups["callable"], clues.groups["name"]
    if called.strip("_") == "init":
        # Before Python 3.10 the message has no class, but the traceback's last line of source may.
        line = re.search(rf"line \d+, in \S+\s+(.*)\s+TypeError: .*{re.escape(name)}", clues.around)
        classes = re.findall(r"\b([A-Z]\w+)\(", line[1]) if line else []
        return find_name(f"{classes[0]}()", name) if classes else None
    found = find_name(f"{called}()", name)
    # A message with a class is from a Python for which there is no torch before 1.11.
    is_stale = found and found[0] == "torch" and re.fullmatch(r">=1\.(\d|1[01])", found[1])
    return None if is_stale and clues.groups.get("init") else found


def _torch_range(library: str, versions: str) -> str:
    """The same limits in torch's numbers, since each torchvision and torchaudio is built for one torch."""
    clauses = []
    for clause in sorted(SpecifierSet(versions), key=lambda it: numbers(it.version.removesuffix(".*"))):
        if torch := _torch_minor(library, numbers(clause.version.removesuffix(".*"))):
            clauses.append(f"{clause.operator}{torch}{'.*' if clause.operator == '!=' else ''}")
    return ",".join(clauses)


def _torch_minor(library: str, minor: tuple[int, ...]) -> str | None:
    if library == "torchaudio":
        return f"{max(minor[0], 1)}.{minor[1]}"
    paired = (it.version for it in facts.torch_releases() if numbers(it.torchvision or "0")[:2] == minor)
    return next((version.rpartition(".")[0] for version in paired), None)

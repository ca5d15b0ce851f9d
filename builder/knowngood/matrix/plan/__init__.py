"""Plans a matrix file: which cells it holds, and which of them can exist. Needs no engine or network."""

import difflib
import re
from collections.abc import Sequence
from fnmatch import translate
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import FOUND, Cell, Plan
from knowngood.matrix.parse import indexes_from_env, parse_spec, read_text
from knowngood.matrix.parse.reader import show
from knowngood.matrix.plan.expand import expand


def load_plan(file: Path, only: Sequence[str] = ()) -> Plan:
    """``only`` holds globs on cell ids, and each must match a cell."""
    plan = plan_text(read_text(file), file)
    if not only:
        return plan
    globs = [glob.strip().lower() for glob in only]
    of_cells = [typed for typed, glob in zip(only, globs, strict=True) if not glob.startswith(FOUND)]
    found = tuple(glob for glob in globs if glob.startswith(FOUND))
    return replace(plan, cells=_select(plan.cells, of_cells, file), found=found)


def load_plan_or_found(file: Path, only: Sequence[str] = ()) -> Plan:
    """As ``load_plan``, but a folder in which ``check --record`` has run needs no matrix file."""
    if not file.exists() and not only and any(file.parent.glob(f"results/{FOUND}*")):
        return Plan(file.absolute(), (), indexes=indexes_from_env())
    return load_plan(file, only)


def plan_text(text: str, file: Path) -> Plan:
    spec = parse_spec(text, file)
    cells = expand(spec)
    if not cells:
        raise InputError(f"{file}: the exclusions remove every cell")
    return Plan(
        file.absolute(), tuple(cells), spec.gpus, spec.smoke, indexes_from_env(spec.indexes), spec.files
    )


def _select(cells: Sequence[Cell], globs: Sequence[str], file: Path) -> tuple[Cell, ...]:
    ids = [cell.id for cell in cells]
    chosen: set[str] = set()
    for glob in globs:
        matched = list(filter(re.compile(translate(glob.strip().lower())).match, ids))
        if not matched:
            raise InputError(f"--only {show(glob)} matches no cell of {file}", _advice(glob.lower(), ids))
        chosen.update(matched)
    return tuple(cell for cell in cells if cell.id in chosen)


def _advice(glob: str, ids: Sequence[str]) -> str:
    part = glob.strip("* ")
    if part and any(part in each for each in ids):
        return f"A glob matches the whole id: try '*{part}*'."
    close = difflib.get_close_matches(glob[:200], ids[:2000], n=1)
    return f"Did you mean {close[0]}?" if close else "`knowngood plan` lists the ids."

"""Plans a matrix file: which cells it holds, and which of them can exist. Needs no engine or network."""

import difflib
import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import FOUND, VISITED, Cell, Plan
from knowngood.matrix import withheld
from knowngood.matrix.parse import indexes_from_env, parse_spec, read_text
from knowngood.matrix.parse.model import Spec
from knowngood.matrix.parse.reader import show
from knowngood.matrix.plan.expand import expand


def visited_file(file: Path) -> Path:
    """Where searches list the cells that they made for this matrix file."""
    return file.parent / "results" / VISITED / file.name


def load_spec(file: Path) -> Spec:
    """The matrix with the cells that searches have visited. If the file is missing, it has no others."""
    if file.exists():
        return parse_spec(read_text(file), file, visited_file(file))
    return replace(parse_spec('matrix.torch = "2.1.2"', file, visited_file(file)), blocks=())


def plan_of(spec: Spec, file: Path, cells: Iterable[Cell]) -> Plan:
    smoke = withheld.from_environment(spec.smoke)
    withheld.learn(replace(spec, smoke=smoke))
    return Plan(file.absolute(), tuple(cells), spec.gpus, smoke, indexes_from_env(spec.indexes), spec.files)


def load_plan(file: Path, only: Sequence[str] = (), visited: bool = False) -> Plan:
    """``only`` holds globs on cell ids, and each must match a cell. ``visited`` adds the searches' cells."""
    if visited and visited_file(file).exists():
        plan = plan_of(spec := load_spec(file), file, expand(spec))
    else:
        plan = plan_text(read_text(file), file)
    if not only:
        return plan
    globs = [glob.strip().lower() for glob in only]
    of_cells = [typed for typed, glob in zip(only, globs, strict=True) if not glob.startswith(FOUND)]
    found = tuple(glob for glob in globs if glob.startswith(FOUND))
    return replace(plan, cells=select(plan.cells, of_cells, file), found=found)


def load_plan_or_found(file: Path, only: Sequence[str] = (), visited: bool = False) -> Plan:
    """As ``load_plan``, but a folder in which ``check --record`` or a search has run needs no matrix file."""
    if not file.exists() and visited_file(file).exists():
        return load_plan(file, only, visited=True)
    if not file.exists() and not only and any(file.parent.glob(f"results/{FOUND}*")):
        return Plan(file.absolute(), (), indexes=indexes_from_env())
    return load_plan(file, only, visited)


def plan_text(text: str, file: Path) -> Plan:
    spec = parse_spec(text, file)
    cells = expand(spec)
    if not cells:
        raise InputError(f"{file}: the exclusions remove every cell")
    return plan_of(spec, file, cells)


def select(cells: Sequence[Cell], globs: Sequence[str], file: Path) -> tuple[Cell, ...]:
    """The cells whose id, or whose existing image's name, matches any glob."""
    ids = [cell.id for cell in cells]
    chosen: set[str] = set()
    for glob in globs:
        matches = re.compile(translate(glob.strip().lower())).match
        matched = [it.id for it in cells if matches(it.id) or (it.image and matches(it.image.lower()))]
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

"""Writes the matrix for a repository, with where each value came from."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.core.text import one_line
from knowngood.facts import packages
from knowngood.facts.indexes import PYPI
from knowngood.facts.packages.mmcv import pairing
from knowngood.importer.choose import ChosenVersions, merge_packages, ranked_versions
from knowngood.importer.claims import RUNTIME
from knowngood.importer.indexes import IndexKeys, index_keys
from knowngood.importer.repository import history
from knowngood.importer.repository.check import ImportCheck
from knowngood.importer.repository.read import read_repository
from knowngood.importer.repository.survey import Survey
from knowngood.importer.write import matrix_file
from knowngood.matrix.plan import plan_text
from knowngood.matrix.write import TomlValue, comment, entry, matrix_block, package_entry, table
from knowngood.project.requirements import applies
from knowngood.recipe.lock.resolver import index_name

_HEADING = (
    "Made by `knowngood import`, to be kept in the repository's root. Next: knowngood run && knowngood pick"
)


@dataclass(frozen=True)
class RepositoryMatrix:
    text: str
    notes: list[str]
    """Where the cell's values came from, what was left out, and each conflict. The text has them too."""
    cell: Cell
    pins: dict[str, str]
    """The other packages to which the matrix itself gives one version."""


class NeedsEdit(InputError):
    """The planner refuses something of the repository's, such as its size. The matrix is still a start."""

    def __init__(self, text: str, error: InputError) -> None:
        super().__init__(error.message, error.fix)
        self.text = text


def import_repository(folder: Path, *, pypi_builds: bool) -> RepositoryMatrix:
    survey, check = read_repository(folder)
    if not (survey.claims or survey.packages or survey.requirements or check):
        raise InputError(
            f"{folder} has no Python code, requirements or install commands",
            " ".join(survey.all_notes()) or "Give the root of a repository, or a file with a report.",
        )
    if (day := history.last_commit(survey.folder)) is None:
        survey.note("git gives no date for this folder, so what is unpinned is as of the cell's torch.")
    if not (survey.requirements or survey.packages or any(it.name != "python" for it in survey.claims)):
        survey.note("No file says what the project needs: add it under `packages`.")

    first: RepositoryMatrix | None = None
    possible: RepositoryMatrix | None = None
    for runtime in ranked_versions(survey.claims, day, pypi_builds):
        if first and first.cell.status != "possible":
            runtime.notes.append(f"Conflict: torch {first.cell.torch} is passed over: {first.cell.reason}.")
        elif first:
            runtime.notes.append(f"torch {first.cell.torch} is passed over, as it does not suit this mmcv.")
        found = _write(survey, check, runtime, day, pypi_builds)
        first = first or found
        if found.cell.status == "possible":
            if _suits_mmcv(found.cell):
                return found
            possible = possible or found
            if _is_pinned(runtime):
                break
    assert first is not None
    return possible or first


def _is_pinned(runtime: ChosenVersions) -> bool:
    return "(torch==" in runtime.reasons["torch"]


def _suits_mmcv(cell: Cell) -> bool:
    if cell.mmcv is None:
        return True
    is_trainable = packages.is_in_range(cell.torch, pairing.torch_range(cell.mmcv))
    return is_trainable and pairing.is_likely_to_compile(cell.mmcv, cell.torch)


def _indexes(survey: Survey, python: str, pypi_builds: bool, has_main_index: bool) -> IndexKeys:
    claims = [claim for claim in survey.claims if applies(claim.need, python) and not claim.need.source]
    installed = {claim.name for claim in claims} - {*RUNTIME, *(each.name for each in survey.packages)}
    keys = index_keys(survey.index_uses, installed, has_main_index)
    # What a file lists follows that file's index, even if a command installs it too.
    in_files = {claim.name for claim in claims if claim.is_installed}
    keys.of_package = {
        name: line for name, line in keys.of_package.items() if line[0] != PYPI or name not in in_files
    }
    if pypi_builds:
        keys.notes += [
            f"{where}: {url} is left out, as --pypi-builds takes no other wheels."
            for url, where in keys.wheel_indexes.items()
        ]
        keys.wheel_indexes.clear()
    return keys


def _write(
    survey: Survey,
    check: ImportCheck | None,
    runtime: ChosenVersions,
    day: date | None,
    pypi_builds: bool,
    has_main_index: bool = False,
) -> RepositoryMatrix:
    sources = [package for package in survey.packages if package.is_used]
    merged, conflicts = merge_packages(survey.claims, {it.name for it in sources}, runtime.python)
    indexes = _indexes(survey, runtime.python, pypi_builds, has_main_index)
    notes = list(
        dict.fromkeys([*runtime.notes, *conflicts, *survey.all_notes(), *map(one_line, indexes.notes)])
    )
    top = [entry("resolve_as_of", day.isoformat(), "the last commit")] if day else []
    for key, values in (("requirements", survey.requirements), ("apt", survey.apt)):
        if values:
            top.append(entry(key, list(values), "; ".join(dict.fromkeys(values.values()))))
    keys = {key: getattr(runtime, key) for key in runtime.reasons}
    reasons, listed, places = dict(runtime.reasons), {}, {}
    for claim in merged:
        key, value = package_entry(claim.need)
        if claim.name in packages.compiled():
            keys[claim.name], reasons[claim.name] = value.removeprefix("==="), claim.where
        else:
            listed[key], places[key] = value, claim.where
    if pypi_builds:
        keys["ops"], reasons["ops"] = "cpu", "--pypi-builds: what is compiled has no CUDA kernels"
    tables = [matrix_block(keys, reasons)]
    if listed:
        tables.append(table("[matrix.packages]", listed, places))
    checks = [_check_table(check)] if check else []
    text = matrix_file([_HEADING, *notes], top, indexes, [*tables, *checks], survey.packages)
    # The path is only a name: the shell has already emptied any file that it stands for.
    try:
        cell = plan_text(text, survey.folder / "matrix.toml").cells[0]
    except InputError as error:
        raise NeedsEdit(text, error) from None
    if cell.project and cell.project.replaces_pypi and not has_main_index:
        return _write(survey, check, runtime, day, pypi_builds, has_main_index=True)
    if cell.project and cell.project.indexes:
        names = " and ".join(dict.fromkeys(map(index_name, cell.project.indexes)))
        notes.append(f"Packages come from {names}.")
        text = f"{comment(notes[-1])}\n{text}"
    if cell.status != "possible":
        notes.append(f"The cell is impossible as the repository has it: {cell.reason}.")
        text = f"{comment(notes[-1])}\n{text}"
    lines = [*top, *indexes.top(), *(line for each in tables for line in each.split("\n")[1:])]
    origins = [line.replace("  # ", ": ", 1) for line in lines]
    origins += [f"[package.{it.name}]: {it.why}" for it in sources]
    pins = {name: value.removeprefix("===") for name, value in listed.items() if value.startswith("===")}
    return RepositoryMatrix(text, [*origins, *notes], cell, pins)


def _check_table(check: ImportCheck) -> str:
    keys: dict[str, TomlValue | None] = {
        "name": "project-imports",
        "command": ["python", "-c", check.code],
        "files": check.files or None,
        "levels": ["cpu", "gpu"],
    }
    return table("[[smoke.check]]", keys, {"name": check.why})

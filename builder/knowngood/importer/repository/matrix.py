"""Writes the matrix for a repository, with where each value came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.core.text import one_line
from knowngood.facts import packages
from knowngood.facts.gpus import check_gpu
from knowngood.facts.indexes import PYPI
from knowngood.facts.packages.mmcv import pairing
from knowngood.importer.choose import choose_cells, moves_for_gpu
from knowngood.importer.claims import RUNTIME, Claim
from knowngood.importer.indexes import IndexKeys, index_keys
from knowngood.importer.repository.read import Repository, read_repository
from knowngood.importer.survey import Survey
from knowngood.importer.write import CellBlock, matrix_file
from knowngood.matrix.plan import plan_text
from knowngood.matrix.write import comment, entry
from knowngood.project.overrule import exact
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
    """The other packages to which the matrix, or a file that it names, gives one version."""


class NeedsEdit(InputError):
    """The planner refuses something of the repository's, such as its size. The matrix is still a start."""

    def __init__(self, text: str, error: InputError) -> None:
        super().__init__(error.message, error.fix)
        self.text = text


def import_repository(folder: Path, *, pypi_builds: bool, gpu: str | None = None) -> RepositoryMatrix:
    """With ``gpu``, the cell is the author's with the least change that serves that GPU."""
    if gpu:
        check_gpu(gpu)
    repository = read_repository(folder, pypi_builds)
    survey = repository.survey
    if not (survey.claims or survey.packages or survey.requirements or repository.checks.tables):
        raise InputError(
            f"{folder} has no Python code, requirements or install commands",
            " ".join(survey.all_notes()) or "Give the root of a repository, or a file with a report.",
        )
    if repository.written is None:
        survey.note("git gives no date for this folder, so what is unpinned is as of the cell's torch.")
    if not (survey.requirements or survey.packages or any(it.name != "python" for it in survey.claims)):
        survey.note("No file says what the project needs: add it under `packages`.")
    found = _authors_matrix(repository, pypi_builds)
    if not gpu:
        return found
    authors, first = found.cell, None
    for moves in moves_for_gpu(authors, survey.claims, gpu, pypi_builds):
        block, notes = next(_cells(repository, moves, pypi_builds))
        if block.torch != authors.torch:
            notes.insert(
                0,
                f"Changed: torch {authors.torch} does not serve {gpu}; {block.torch} is the nearest.",
            )
        if block.python != authors.python:
            notes.append(f"A pin may have no wheel for Python {block.python}. `knowngood fix` moves those.")
        found = _write(repository, block, notes, gpu)
        if found.cell.status == "possible":
            return found
        first = first or found
    if first is None:
        raise InputError(
            f"no {'build of torch on PyPI' if pypi_builds else 'known build of torch'} has kernels for {gpu}"
        )
    return first


def _cells(
    repository: Repository, moves: list[Claim], pypi_builds: bool
) -> Iterator[tuple[CellBlock, list[str]]]:
    survey, day = repository.survey, repository.written[0] if repository.written else None
    sources = {package.name for package in survey.packages if package.is_used}
    for block, notes in choose_cells(
        [*moves, *survey.claims], day=day, sources=sources, pypi_builds=pypi_builds
    ):
        reasons = block.reasons | {"ops": "--pypi-builds: what is compiled has no CUDA kernels"}
        yield replace(block, ops="cpu" if pypi_builds else None, reasons=reasons), notes


def _authors_matrix(repository: Repository, pypi_builds: bool) -> RepositoryMatrix:
    """The first cell that is possible, or else the first."""
    first: RepositoryMatrix | None = None
    possible: RepositoryMatrix | None = None
    for block, notes in _cells(repository, [], pypi_builds):
        if first and first.cell.status != "possible":
            notes.append(f"Conflict: torch {first.cell.torch} is passed over: {first.cell.reason}.")
        elif first:
            notes.append(f"torch {first.cell.torch} is passed over, as it does not suit this mmcv.")
        found = _write(repository, block, notes)
        first = first or found
        if found.cell.status == "possible":
            if _suits_mmcv(found.cell):
                return found
            possible = possible or found
            if "(torch==" in block.reasons["torch"]:
                break
    assert first is not None
    return possible or first


def _suits_mmcv(cell: Cell) -> bool:
    if cell.mmcv is None:
        return True
    is_trainable = packages.is_in_range(cell.torch, pairing.torch_range(cell.mmcv))
    return is_trainable and pairing.is_likely_to_compile(cell.mmcv, cell.torch)


def _indexes(survey: Survey, python: str, pypi_builds: bool, has_main_index: bool) -> IndexKeys:
    claims = [claim for claim in survey.claims if applies(claim.need, python)]
    claims = [claim for claim in claims if not (claim.need.source or claim.is_constraint)]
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
    repository: Repository,
    block: CellBlock,
    on_block: list[str],
    gpu: str | None = None,
    has_main_index: bool = False,
) -> RepositoryMatrix:
    survey = repository.survey
    indexes = _indexes(survey, str(block.python), block.ops == "cpu", has_main_index)
    notes = list(dict.fromkeys([*on_block, *survey.all_notes(), *map(one_line, indexes.notes)]))
    top = [entry("gpus", [gpu], "--gpu")] if gpu else []
    if repository.written:
        top.append(entry("resolve_as_of", repository.written[0].isoformat(), repository.written[1]))
    for key, values in (("requirements", survey.requirements), ("apt", survey.apt)):
        if values:
            top.append(entry(key, list(values), "; ".join(dict.fromkeys(values.values()))))
    text = matrix_file(
        [_HEADING, *notes], top, indexes, [block.text(), *repository.checks.tables], survey.packages
    )
    # The path is only a name: the shell has already emptied any file that it stands for.
    try:
        cell = plan_text(text, survey.folder / "matrix.toml").cells[0]
    except InputError as error:
        raise NeedsEdit(text, error) from None
    if cell.project and cell.project.replaces_pypi and not has_main_index:
        return _write(repository, block, on_block, gpu, has_main_index=True)
    if cell.project and cell.project.indexes:
        names = " and ".join(dict.fromkeys(map(index_name, cell.project.indexes)))
        notes.append(f"Packages come from {names}.")
        text = f"{comment(notes[-1])}\n{text}"
    if cell.status != "possible":
        notes.append(f"The cell is impossible as the repository has it: {cell.reason}.")
        text = f"{comment(notes[-1])}\n{text}"
    lines = [*top, *indexes.top(), *(line for line in block.text().split("\n") if " = " in line)]
    origins = [line.replace("  # ", ": ", 1) for line in lines]
    origins += [f"[package.{it.name}]: {it.why}" for it in survey.packages if it.is_used]
    needs = [
        *(it.need for it in survey.claims if it.is_installed and applies(it.need, cell.python)),
        *block.further,
    ]
    versions = {need.name: exact(need) for need in needs if need.versions or need in block.further}
    pins = {name: it for name, it in sorted(versions.items()) if it and name not in (*RUNTIME, "mmcv")}
    return RepositoryMatrix(text, [*origins, *repository.checks.summary, *notes], cell, pins)

"""What a search has to choose from: the matrix, the cells that can be made of it, and the index."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.core.model import Cell, Project
from knowngood.core.versions import parsed
from knowngood.matrix.parse import read_text
from knowngood.matrix.parse.model import Block
from knowngood.matrix.plan import load_spec, plan_of, select, visited_file
from knowngood.matrix.plan.expand import Planner
from knowngood.recipe.lock import private
from knowngood.recipe.lock.releases import Release, releases
from knowngood.search import blocks

_HEADING = "# The cells that `bisect` and `find` have visited. `knowngood table --visited` shows them.\n"


class Candidate(NamedTuple):
    block: Block
    cell: Cell
    origin: Block
    """The block of the matrix file that it was made from."""
    is_listed: bool = True
    """Whether its block alone gives its cell, so that it can be listed as visited."""


class SearchSpace:
    def __init__(self, file: Path) -> None:
        self.spec = load_spec(file)
        self.plan = plan_of(self.spec, file, ())
        self._file, self._planner = file, Planner(self.spec)

    def candidate(self, block: Block, origin: Block) -> Candidate | None:
        """``None`` if the matrix excludes it."""
        cell = self._planner.preview(block)
        return Candidate(block, cell, origin) if cell else None

    def of_matrix(self, only: Sequence[str]) -> list[Candidate]:
        """The matrix's own cells, in its order. ``only`` holds globs on their ids."""
        found: dict[str, Candidate] = {}
        for each in self._singles():
            found.setdefault(each.cell.id, each)
        cells = [each.cell for each in found.values()]
        if existing := [cell for cell in self._planner.cells.values() if cell.image]:
            chosen = select([*cells, *existing], only, self._file) if only else cells
            if not chosen or any(cell.image for cell in chosen):
                raise InputError(
                    "a search changes versions, and those of an existing image are fixed",
                    "Search a [[matrix]] that names torch. `knowngood compare` tells how two images differ.",
                )
        return [found[cell.id] for cell in (select(cells, only, self._file) if only else cells)]

    def _singles(self) -> Iterator[Candidate]:
        for origin in self.spec.blocks:
            yield from filter(None, (self.candidate(block, origin) for block in blocks.singles(origin)))

    def releases(self, name: str, cell: Cell | None = None) -> list[Release]:
        """Oldest first. With a cell, the indexes that its requirements name are asked first."""
        project = (cell and cell.project) or Project()
        return releases(name, self.plan.indexes.pypi, *private.indexes_for(name, project))

    def release(self, name: str, version: str, cell: Cell) -> Release:
        """One that the index lacks has no files."""
        listed = (each for each in self.releases(name, cell) if parsed(each.version) == parsed(version))
        return next(listed, Release(version))

    def enter(self, candidate: Candidate) -> Cell:
        """Lists the cell as visited, unless the table has it already. Only now is its id certain."""
        if not candidate.is_listed:
            return candidate.cell
        cell = self._planner.preview(candidate.block)
        assert cell
        if cell.id not in self._planner.cells:
            self._planner.add(candidate.block)
            file, block = visited_file(self._file), f"\n{blocks.as_toml(candidate.block, self.spec)}\n"
            with FileLock(self.plan.results_dir / ".locks" / file.name):
                text = read_text(file) if file.exists() else _HEADING
                write_atomically(file, (text + block).encode())
        return cell

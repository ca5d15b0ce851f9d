"""Writes the matrix file, for a repository or for a report."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from knowngood.core import redact
from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Dependency
from knowngood.importer.claims import SourcePackage
from knowngood.importer.indexes import IndexKeys
from knowngood.matrix.plan import plan_text
from knowngood.matrix.write import comment, entry, matrix_block, package_entry, table, toml_key

_KEYS = ("python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops", "ops")


class CellBlock(Struct, frozen=True, kw_only=True):
    """One cell as a ``[[matrix]]`` block. ``None`` leaves the key to the planner."""

    python: str | None = None
    torch: str
    torchvision: str | None = None
    cuda: str | None = None
    mmcv: str | None = None
    mmcv_ops: str | None = None
    ops: str | None = None
    packages: dict[str, str] = {}
    further: tuple[Dependency, ...] = ()
    """Packages that do not show in the cell's id."""
    reasons: dict[str, str] = {}
    """Where each key's or package's value came from."""
    comments: tuple[str, ...] = ()

    def text(self) -> str:
        keys = {name: getattr(self, name) or None for name in _KEYS}
        listed = self.packages | dict(
            package_entry(it) for it in self.further if it.name not in self.packages
        )
        if self.reasons:
            places = {key: self.reasons[key.partition("[")[0]] for key in listed}
            tables = [matrix_block(keys, self.reasons), table("[matrix.packages]", listed, places)]
            return "\n\n".join(tables[: 1 + bool(listed)])
        block = matrix_block(keys | {"packages": dict(sorted(listed.items()))}, width=110)
        return "\n".join([*map(comment, self.comments), block])

    def planned(self, gpus: Sequence[str] = ()) -> Cell | None:
        """``None`` if the planner refuses the block outright."""
        try:
            # The path is only a name: the shell has already emptied any file that it stands for.
            return plan_text(f"{gpus_line(gpus)}\n{self.text()}\n", Path("matrix.toml")).cells[0]
        except InputError:
            return None

    def is_possible(self, gpus: Sequence[str] = ()) -> bool:
        cell = self.planned(gpus)
        return cell is not None and cell.status == "possible"


def gpus_line(gpus: Sequence[str]) -> str:
    return entry("gpus", gpus) if gpus else ""


def matrix_file(
    comments: Iterable[str],
    settings: Iterable[str],
    indexes: IndexKeys,
    tables: Iterable[str],
    sources: Iterable[SourcePackage] = (),
) -> str:
    """``settings`` are the lines that hold for every cell. ``tables`` are the cells and their checks."""
    sections = [
        "\n".join(map(comment, comments)),
        "\n".join(filter(None, [*settings, *indexes.top()])),
        *("\n".join(_package(package)) for package in sources),
        *indexes.tables(),
        *tables,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _package(package: SourcePackage) -> Iterator[str]:
    start = "" if package.is_used else "# "
    yield comment(package.why)
    yield f"{start}[package.{toml_key(package.name)}]"
    for key in ("path", "git", "url", "rev", "subdirectory"):
        if value := getattr(package.source, key):
            yield start + entry(key, redact.without_logins(value) if value.startswith("http") else value)
    if package.extras:
        yield start + entry("extras", package.extras)
    if package.env:
        yield start + entry("env", package.env)

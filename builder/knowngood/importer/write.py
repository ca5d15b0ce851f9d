"""Writes the matrix file, for a repository or for a report."""

from collections.abc import Iterable, Iterator

from knowngood.core import redact
from knowngood.importer.claims import SourcePackage
from knowngood.importer.indexes import IndexKeys
from knowngood.matrix.write import comment, entry, toml_key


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

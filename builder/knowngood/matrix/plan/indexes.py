"""The indexes and pages of wheels that a cell's project is locked against."""

from collections.abc import Sequence

from msgspec.structs import replace

from knowngood.core.model import Project
from knowngood.facts.indexes import is_for_one_torch, is_private, is_pypi
from knowngood.project.requirements import Requirements


def with_indexes(project: Project, files: Sequence[Requirements], notes: list[str]) -> Project:
    """Public indexes are set aside with a note. Of two that are named for one package, the first wins."""
    lines = [line for file in files for line in file.indexes]
    indexes = _usable(lines, notes)
    main = {url for file in files for url in file.main_indexes}
    has_pypi_as_extra = any(is_pypi(url) and url not in main for _, url in lines)
    own = {name: line for file in reversed(files) for name, line in file.index_of.items()}
    further = _usable([line for line in own.values() if not is_pypi(line[1])], notes)
    index_of = [
        (name, None if is_pypi(url) else len(indexes) + further.index(url))
        for name, (_, url) in sorted(own.items())
        if url in further or (is_pypi(url) and indexes)
    ]
    pages = _usable([line for file in files for line in file.find_links], notes)
    pages = (*project.find_links, *pages)
    # With only a maker's page, it is there to keep pip from compiling, and guards no private package.
    no_index = [file.no_index for file in files if file.no_index]
    notes += [] if pages else [f"{where}: --no-index is set aside" for where in no_index]
    return replace(
        project,
        indexes=(*indexes, *further),
        find_links=pages,
        replaces_pypi=bool(no_index and pages) or (any(map(is_private, main)) and not has_pypi_as_extra),
        index_of=tuple(index_of),
    )


def _usable(links: list[tuple[str, str]], notes: list[str]) -> tuple[str, ...]:
    kept = []
    for where, url in links:
        if is_for_one_torch(url):
            notes.append(f"{where}: its index is set aside, and the one that matches the cell is used")
        elif is_pypi(url):
            notes.append(f"{where}: its index is set aside; a mirror of PyPI goes under [indexes]")
        else:
            kept.append(url)
    return tuple(dict.fromkeys(kept))

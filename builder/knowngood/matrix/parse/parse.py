"""The top of a matrix file, and the limit on its size."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from knowngood.facts.gpus import find_gpu
from knowngood.matrix.parse import document, keys, values
from knowngood.matrix.parse.blocks import read_block, read_settings
from knowngood.matrix.parse.exclusions import read_exclusion
from knowngood.matrix.parse.indexes import read_indexes
from knowngood.matrix.parse.model import MAX_CELLS, Block, BuildSettings, ProjectSettings, Spec
from knowngood.matrix.parse.project import ProjectReader
from knowngood.matrix.parse.reader import Mistakes, TomlTable
from knowngood.matrix.parse.smoke import read_smoke


def parse_spec(text: str, file: Path, visited: Path | None = None) -> Spec:
    """Raises one ``InputError`` that names every mistake with its line.

    ``visited`` is a file of further blocks, which are read as if they ended the matrix file.
    """
    text = document.clean(text)
    mistakes = Mistakes(text, file)
    top = TomlTable(document.load(text, file), (), mistakes).expect(keys.TOP, keys.ADVICE)
    settings = read_settings(top, BuildSettings())
    projects = ProjectReader(file)
    project = projects.settings(top, ProjectSettings())
    tables = top.tables("matrix")
    if not tables and not mistakes.found:
        top.fail(None, "there is no [[matrix]]", 'Add one, with at least torch = "2.1.2" under it.')
    block = partial(read_block, settings=settings, project=partial(projects.settings, inherited=project))
    blocks = tuple(map(block, tables))
    spec = Spec(
        blocks=blocks,
        visited=_visited(visited, block) if visited and visited.exists() else (),
        settings=settings,
        project=project,
        exclusions=tuple(map(read_exclusion, top.tables("exclude"))),
        gpus=top.many("gpus", _gpu),
        smoke=read_smoke(top.table("smoke"), file.parent, blocks),
        indexes=read_indexes(top.table("indexes")),
        packages=projects.packages(top.table("package")),
        locals=projects.locals,
        files=tuple(projects.files),
    )
    sizes = [block.size() for block in spec.blocks]
    if (total := sum(sizes)) > MAX_CELLS:
        amount = f"{total:,}" if total < 10**18 else "more than 10^18"
        tables[sizes.index(max(sizes))].fail(
            None,
            f"the file expands to {amount} cells before exclusions, and the limit is {MAX_CELLS:,}",
            "Split this block into smaller ones that hold only the combinations you need.",
        )
    mistakes.report()
    return spec


def _visited(file: Path, block: Callable[[TomlTable], Block]) -> tuple[Block, ...]:
    text = document.clean(document.read_text(file))
    mistakes = Mistakes(text, file)
    blocks = tuple(
        map(block, TomlTable(document.load(text, file), (), mistakes).expect(["matrix"]).tables("matrix"))
    )
    mistakes.report()
    return blocks


def _gpu(value: object) -> str:
    gpu = find_gpu(values.text(value))
    return gpu.name or "sm_" + gpu.sm.replace(".", "")

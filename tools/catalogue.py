"""``python -m tools.catalogue``: keeps catalogue/ and the package's summary of it up to date."""

import argparse
import gzip
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from knowngood.core.model import Plan
from knowngood.evidence.model import WORKING, Table
from knowngood.evidence.redaction import redact
from knowngood.evidence.table import load_table
from knowngood.matrix import write
from knowngood.matrix.plan import load_plan
from knowngood.publish.offers import SUMMARY
from knowngood.recipe.lock.releases import Release, releases

MATRIX = Path(__file__).parents[1] / "catalogue/matrix.toml"
OLDEST_TORCH = Version("1.4")
PYTHONS = [f"3.{minor}" for minor in range(12, 30)]
"""A new release gets the first of these that it has a wheel for."""


def new_blocks(plan: Plan, of_torch: Sequence[Release]) -> list[str]:
    """One for each release that has no cell of its own."""
    known = {Version(cell.torch) for cell in plan.cells if not (cell.mmcv or cell.packages)}
    blocks = []
    for release in of_torch:
        version = Version(release.version)
        if release.is_regular and version >= OLDEST_TORCH and version not in known:
            if python := next(filter(release.has_wheel, PYTHONS), None):
                blocks.append(write.matrix_block({"python": python, "torch": release.version}))
            else:
                print(f"torch {version} has no wheel for Python {PYTHONS[0]} or later, and is left out")
    return blocks


def add_releases(plan: Plan) -> None:
    blocks = new_blocks(plan, releases("torch", plan.indexes.pypi))
    with plan.file.open("a", encoding="utf-8") as file:
        for block in blocks:
            file.write(f"\n{block}\n")
            print(block)


def summary_of(plan: Plan) -> Table:
    """The rows that work, without what only the page and a rerun need."""
    rows = (row for row in redact(load_table(plan), plan).cells if row.status in WORKING)
    return Table(
        cells=[
            replace(
                row,
                recipe=None,
                evidence=[item for item in row.evidence if item.status == "passed"],
                checks=[replace(check, detail=None, measures={}, tests={}) for check in row.checks],
            )
            for row in rows
        ]
    )


def write_summary(plan: Plan) -> None:
    """Another zlib may give other bytes, so an unchanged summary is left as it is."""
    data = msgspec.json.encode(summary_of(plan))
    if not SUMMARY.exists() or gzip.decompress(SUMMARY.read_bytes()) != data:
        SUMMARY.write_bytes(gzip.compress(data, mtime=0))


def main() -> None:
    tasks = {"releases": add_releases, "summary": write_summary}
    parser = argparse.ArgumentParser(prog="python -m tools.catalogue", description=__doc__)
    parser.add_argument(
        "task",
        choices=tasks,
        help="releases: add PyPI's new releases of torch to the matrix. summary: write what `pick` offers",
    )
    tasks[parser.parse_args().task](load_plan(MATRIX))


if __name__ == "__main__":
    main()

"""Measure, and write benchmarks/latest.json. docs/performance.md gives the method.

Name parts to run only those; the figures of the others are kept. `builds` and `matrix` start from empty
caches, so they begin with `knowngood clean`, which removes knowngood's images. They ask first.
"""

import importlib

import click
import figures
from builds import knowngood

COLD = ("builds", "matrix")
PARTS = {
    "cuda": "cuda_compile",
    "builds": "builds",
    "matrix": "default_matrix",
    "plan": "plan_speed",
    "table": "table_speed",
    "explain": "explain_speed",
    "page": "page_speed",
    "bisect": "bisect_speed",
    "steps": "steps_overhead",
    "compare": "compare_releases",
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--yes", is_flag=True, help="Do not ask before removing images.")
def main(parts: tuple[str, ...], yes: bool) -> None:
    parts = parts or tuple(PARTS)
    if not yes and (cold := [part for part in parts if part in COLD]):
        question = f"For {' and '.join(cold)}, knowngood's images and caches on this host are removed. Go on?"
        click.confirm(question, abort=True)
    for part in parts:
        if part in COLD:
            knowngood("clean")
        figures.save(importlib.import_module(PARTS[part]).measure())


if __name__ == "__main__":
    main()

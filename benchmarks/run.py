"""Measure, and write benchmarks/latest.json. docs/performance.md gives the method.

Name parts to run only those; the figures of the others are kept. `matrix` starts from empty caches on
the host's engine, so it begins with `knowngood clean`, which removes knowngood's images, and asks first.
So does `builds` where it cannot start an engine of its own, which takes root.
"""

import importlib

import click
import figures
from builds import knowngood
from empty import CAN_START_ENGINE

COLD = ("matrix",) if CAN_START_ENGINE else ("builds", "matrix")
PARTS = {
    "cuda": "cuda_compile",
    "builds": "builds",
    "matrix": "default_matrix",
    "first-answer": "first_answer",
    "plan": "plan_speed",
    "table": "table_speed",
    "explain": "explain_speed",
    "page": "page_speed",
    "bisect": "bisect_speed",
    "edits": "edit_speed",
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

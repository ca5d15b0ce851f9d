"""The step that holds uv. With it on an engine, a loopback index is all that later builds need."""

from pathlib import Path

from knowngood.backends.building.builder import Builder
from knowngood.matrix.plan import load_plan
from knowngood.recipe.render import render
from knowngood.recipe.stored import Recipe, read_lock


def build_installers(engine):
    plan = load_plan(Path(__file__).parents[1] / "matrix.toml")
    cell, lock = plan.cells[0], read_lock(plan.recipes_dir, plan.cells[0])
    builder = Builder(engine, plan.indexes, print)
    builder.make([builder.steps(Recipe(cell, lock, render(cell, lock)), print)["tools"]], print, print)

"""The whole flow for one cell: lock, render, build, smoke. Each step is skipped if its outcome stands."""

from typing import Literal

from knowngood.flow.journal import Halt, Journal
from knowngood.flow.stages import Stages

Goal = Literal["render", "build", "smoke"]


def run_cell(stages: Stages, journal: Journal, goal: Goal) -> None:
    try:
        if stages.waits_for_gpu(journal):
            return
        recipe = stages.recipe(journal)
        if goal == "render" or (goal == "smoke" and stages.is_finished(journal, recipe)):
            return
        made = stages.image(journal, recipe)
        if goal == "smoke":
            stages.smoke(journal, recipe, made)
            stages.dispose(journal, recipe, made)
    except Halt:
        pass  # The journal has recorded why. One cell never stops the others.

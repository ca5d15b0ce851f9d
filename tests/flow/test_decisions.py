"""What the flow asks of a backend. This one keeps its images in a dict, so nothing here is evidence."""

import contextlib
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from knowngood.evidence.record import Image
from knowngood.flow import run_cell, work_on_cells
from knowngood.flow.session import Options
from knowngood.matrix.plan import load_plan
from knowngood.trials.backend import Backend
from knowngood.trials.job import Node
from knowngood.trials.machine import Machine
from knowngood.trials.run import run_trial
from trials.stand_ins import ending, report

CELL = "py3.12-torch2.13.0-cu130"
ROOT = Path(__file__).parents[2]
REGISTRY = "localhost/images"


class Shelf(Backend):
    machine = Machine("host")

    def __init__(self, scheduled):
        self.scheduled, self.held, self.asked, self.builds, self.failing = scheduled, set(), [], 0, None

    def capacity(self):
        return 4 if self.scheduled else None

    def find(self, recipe, image):
        return image if image.content in self.held else None

    def provide(self, recipe, pushed, progress):
        self.asked.append("pull" if pushed else "build")
        self.builds += not pushed
        image = pushed or Image(f"image:{self.builds}", "id", f"content{self.builds}")
        self.held.add(image.content)
        return image, 1.0

    def test(self, subject, trial, smoke, folder, log, show):
        self.asked.append("test")
        document = report(trial.level, of=subject.versions, failing=self.failing)
        output = ending(document, code=int(bool(self.failing)))
        return run_trial(subject, trial, smoke, folder, log, lambda _: [(Node(), output)])

    def push(self, image, registry, cell_id, is_best, progress):
        self.asked.append("push")
        return replace(image, pushed=f"{registry}@sha256:{image.content}")

    def discard(self, cell, image):
        self.asked.append("discard")
        self.held.remove(image.content)


@pytest.fixture(params=[False, True], ids=["on this host", "scheduled"])
def backend(request):
    return Shelf(request.param)


@pytest.fixture
def run(backend, tmp_path):
    """Runs a cell whose lock is committed, and gives what the backend was asked to do."""
    shutil.copytree(ROOT / "dockerfiles", tmp_path / "dockerfiles")
    shutil.copy(ROOT / "matrix.toml", tmp_path)
    plan = load_plan(tmp_path / "matrix.toml", (CELL,))
    plan = replace(plan, smoke=replace(plan.smoke, levels=("cpu",)))

    def run(**options):
        backend.asked.clear()
        (journal,) = work_on_cells(
            plan, Options(**options), lambda *_: contextlib.nullcontext(backend), run_cell
        )
        assert journal.problem is None
        return backend.asked

    return run


def test_only_what_does_not_stand_is_done_again(run, backend):
    assert run() == ["build", "test"]
    assert run() == []
    assert run(retest=True) == ["test"]
    assert run(rebuild=True) == ["build", "test"]
    backend.held.clear()
    assert run() == ["build", "test"]


def test_only_a_proven_image_is_pushed_and_it_is_then_pulled_with_its_evidence(run, backend):
    backend.failing = "wrong value"
    assert run(registry=REGISTRY) == ["build", "test"]
    backend.failing = None
    assert run(registry=REGISTRY, retest=True) == ["test", "push"]
    assert run(registry=REGISTRY) == []
    backend.held.clear()
    assert run(registry=REGISTRY) == ["pull"]


def test_a_dropped_image_is_built_again_only_for_work_that_is_left(run):
    assert run(drop=True) == ["build", "test", "discard"]
    assert run(drop=True) == []
    assert run(drop=True, registry=REGISTRY) == ["build", "test", "push", "discard"]

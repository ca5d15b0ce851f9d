"""Wall time from an edit of one Python file of a `path` package to the verdict, in an image and in a folder.

`edit_good` is set against one run of the project's check by hand in that image or folder, although knowngood
runs it at each level; its side `one_level` is with `levels = ["cpu"]`. `edit_broken` is set against a whole
passing test, with no build. Each figure is the median of three edits, and every verdict is checked.

The names end in `_folder` for a folder, and in `_host` for the host's engine. The plain ones are from a new
engine on overlay2, without `multi-node-cpu`, since its containers cannot reach each other.
"""

import json
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from empty import CAN_START_ENGINE, empty_engine, storage_driver
from figures import Figures
from timing import timed

from knowngood.backends.folder.backend import path_of
from knowngood.cli.backends import opener
from knowngood.evidence import store
from knowngood.evidence.record import Image
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan

ROUNDS = 3
LEVELS = ("cpu", "multi-cpu", "multi-node-cpu")
MATRIX = """
[matrix]
python = "3.10"
torch = "2.1.2"

[package.mylib]
path = "lib"

[[smoke.check]]
name = "train"
script = "train.py"
"""
SETUP = 'from setuptools import setup\n\nsetup(name="mylib", version="1.0", packages=["mylib"])\n'
MODEL = "import torch\n\n\ndef model():\n    return torch.nn.Linear(8, 1)\n"
TRAIN = """
import torch

import mylib

torch.manual_seed(0)
model, inputs = mylib.model(), torch.randn(64, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    loss = (model(inputs) - inputs[:, :1]).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
assert loss.item() < 0.01, loss
"""


class Project:
    def __init__(self, folder: Path, backend: str) -> None:
        self.folder, self.backend = folder, backend
        (folder / "lib/mylib").mkdir(parents=True)
        (folder / "lib/setup.py").write_text(SETUP)
        (folder / "lib/mylib/__init__.py").write_text("from mylib.models import model\n")
        (folder / "train.py").write_text(TRAIN)

    def set_levels(self, *levels: str) -> None:
        (self.folder / "matrix.toml").write_text(f"{MATRIX}\n[smoke]\nlevels = {json.dumps(levels)}\n")

    def edit(self, line: str = "") -> None:
        """No cache has seen the new text."""
        (self.folder / "lib/mylib/models.py").write_text(f"# {uuid.uuid4()}\n{line}\n{MODEL}")

    def run(self, *options: str, works: bool) -> float:
        seconds = timed(
            self.folder, sys.executable, "-m", "knowngood", "run", "--backend", self.backend, *options
        )
        plan = load_plan(self.folder / "matrix.toml")
        (row,) = load_table(plan).cells
        is_right = all(row.levels[level] == "passed" for level in plan.smoke.levels)
        if not (is_right if works else row.status == "failed" and "absent" in (row.reason or "")):
            raise RuntimeError(f"the verdict is wrong: {row.status}: {row.reason}")
        return seconds

    def images(self) -> list[Image]:
        builds = (it for it in store.load(self.folder / "results") if it.stage == "build")
        return [it.image for it in sorted(builds, key=lambda it: it.time) if it.image]

    def by_hand(self) -> float:
        image = self.images()[-1]
        if self.backend == "folder":
            return timed(self.folder, str(path_of(image.content) / "bin/python"), "train.py")
        mount = f"--volume={self.folder}/train.py:/train.py:ro"
        return timed(self.folder, "docker", "run", "--rm", mount, image.tag, "python", "/train.py")

    def discard(self) -> None:
        plan = load_plan(self.folder / "matrix.toml")
        with opener(self.backend, None, None, self.folder)(plan.indexes, print) as backend:
            for image in self.images():
                backend.discard(plan.cells[0], image)


def on_backend(project: Project, levels: Sequence[str]) -> dict[str, dict[str, float]]:
    project.set_levels(*levels)
    project.edit()
    project.run(works=True)
    whole = project.run("--retest", works=True)
    good, by_hand, broken, one_level = [], [], [], []
    for _ in range(ROUNDS):
        project.edit("import absent")
        broken.append(project.run(works=False))
        project.edit()
        good.append(project.run(works=True))
        if not load_table(load_plan(project.folder / "matrix.toml")).cells[0].carried:
            print("nothing was carried over the edit", file=sys.stderr)
        by_hand.append(project.by_hand())
    project.set_levels("cpu")
    for _ in range(ROUNDS):
        project.edit()
        one_level.append(project.run(works=True))
    return {
        "edit_good": {"ours": median(good), "baseline": median(by_hand), "one_level": median(one_level)},
        "edit_broken": {"ours": median(broken), "baseline": whole},
    }


def in_place(suffix: str, backend: str, levels: Sequence[str]) -> dict[str, dict[str, float | str]]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), backend)
        try:
            found = on_backend(project, levels)
        finally:
            project.discard()
    driver = {"driver": storage_driver()} if backend == "docker" else {}
    return {name + suffix: {**sides, "levels": len(levels), **driver} for name, sides in found.items()}


def measure() -> Figures:
    figures = in_place("_folder", "folder", LEVELS) | in_place("_host", "docker", LEVELS)
    if CAN_START_ENGINE:
        with empty_engine():
            figures |= in_place("", "docker", LEVELS[:2])
    return figures

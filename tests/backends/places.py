"""A project on each backend. Its cell has a stand-in for torch and for the suite, so it proves nothing."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest

from indexes import wheel
from knowngood.backends.building import claims
from knowngood.core.files import cache_dir
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan
from knowngood.publish.table.formats import to_json
from runtimes import ROOTLESS_USER, on_path

SUITE = {"sitecustomize.py": Path(__file__).with_name("stand_in_suite.py").read_text()}
GPU_JOB = "--slurm=--partition=gpu --gres=gpu:a100:2"
PLACES = {
    "docker": (),
    "podman": ("--backend=podman",),
    "rootless podman": ("--backend=podman",),
    "apptainer": ("--backend=apptainer",),
    "folder": ("--backend=folder",),
    "apptainer under Slurm": ("--backend=apptainer", GPU_JOB),
    "folder under Slurm": ("--backend=folder", GPU_JOB),
}


def each_of(*names, several_nodes=False):
    """Runs a test on each place. Apptainer's take their images from Docker, so those need the engine too."""
    marks = {name: [pytest.mark.engine] if name.startswith(("docker", "apptainer")) else [] for name in names}
    if several_nodes:
        marks["docker"].append(pytest.mark.host_engine)
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


class Place:
    def __init__(self, tiny, name, request):
        self.tiny, self.name, self.options = tiny, name, PLACES[name]
        self.backend = name.removeprefix("rootless ").split()[0]
        self.subject = "folder" if self.backend == "folder" else "image"
        programs = [request.getfixturevalue("apptainer")] if self.backend == "apptainer" else []
        programs += [request.getfixturevalue("slurm").programs] if "Slurm" in name else []
        self.programs = programs
        tiny.env |= on_path(*programs)
        if name == "podman":
            tiny.env |= request.getfixturevalue("podman")
        if name == "rootless podman":
            tiny.as_user, env = request.getfixturevalue("rootless")
            tiny.env |= env
            tiny.folder = Path(tempfile.mkdtemp(dir=env["HOME"]))
            shutil.chown(tiny.folder, ROOTLESS_USER)
        self.version = tiny.release(variant="cu113", files=SUITE)
        # A torch that the data lacks is looked for on PyPI first.
        tiny.index.add("pypi/torch/", *wheel("torch", self.version))

    def write(self, levels=("cpu",), smoke=""):
        (self.tiny.folder / "matrix.toml").write_text(
            f'[matrix]\npython = "3.10"\ntorch = "{self.version}"\ntorchvision = "none"\ncuda = "11.3"\n'
            f"[smoke]\nlevels = {list(levels)}\n{smoke}\n"
        )

    def run(self, *more, status=0):
        return self.tiny.run("run", *self.options, *more, status=status)

    @contextlib.contextmanager
    def keeping_python(self):
        """As another cell's build would. Or --drop frees that step, and the next build installs it again."""
        with pytest.MonkeyPatch.context() as patch:
            if cache := self.tiny.env.get("KNOWNGOOD_CACHE_DIR"):
                patch.setenv("KNOWNGOOD_CACHE_DIR", cache)
            with claims.using(path.stem for path in cache_dir("locks").glob("python-*.use")):
                yield

    def row(self):
        """In this process, which is quicker than `knowngood table`."""
        (row,) = json.loads(to_json(load_table(load_plan(self.tiny.folder / "matrix.toml"))))["cells"]
        return row


@pytest.fixture
def place(request):
    """Call with a name in PLACES. Only a test that is marked ``engine`` can reach Docker."""
    tiny = request.getfixturevalue("tiny" if "engine" in request.keywords else "tiny_without_docker")
    return lambda name: Place(tiny, name, request)

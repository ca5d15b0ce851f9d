"""A real torch, from its committed lock, on each backend but Docker. A planted fault turns each red."""

import json
import shutil
from pathlib import Path

import pytest

from commands import run_knowngood
from runtimes import on_path
from tiny import NO_ENGINE

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CELL = '[matrix]\npython = "3.8"\ntorch = "1.8.0"\n'
# The check's only task is to bring the fault along.
PLANTED = """\
env = { PYTHONPATH = "/run/knowngood/checks/0/fault" }
[[smoke.check]]
name = "bring-the-fault"
command = "true"
files = ["fault"]
"""
FAULT = """\
if b"knowngood_smoke.worker" in open("/proc/self/cmdline", "rb").read().split(b"\\0")[:3]:
    import torch

    right = torch.nn.functional.conv2d
    torch.nn.functional.conv2d = lambda *arguments, **options: right(*arguments, **options) * 1.01
"""


class Project:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        shutil.copytree(ROOT / "dockerfiles", folder / "dockerfiles")
        (folder / "fault").mkdir()
        (folder / "fault/sitecustomize.py").write_text(FAULT)
        self.write(["cpu"])

    def write(self, levels, smoke=""):
        (self.folder / "matrix.toml").write_text(f"{CELL}[smoke]\nlevels = {levels}\n{smoke}")

    def run(self, *arguments, status=0):
        return run_knowngood(self.folder, *arguments, env=self.env, status=status).stdout

    def row(self):
        return json.loads(self.run("table", "--format=json"))["cells"][0]

    def passes_and_then_sees_the_fault(self, level, *options):
        self.write([level, "gpu"])
        self.run("run", *options, f"--require-level={level}")
        row = self.row()
        assert row["status"] == "cpu-only" and row["levels"]["gpu"] == "not-run"
        assert {check["name"] for check in row["checks"]} > {"convolution", "ops-attention"}

        self.write([level], PLANTED)
        self.run("run", *options, f"--require-level={level}", status=1)
        red = self.row()
        assert red["status"] == "failed" and "convolution failed" in red["reason"]
        return row["evidence"]


@pytest.fixture(scope="module")
def carried(podman, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("export"), NO_ENGINE | podman)
    project.run("export", "--backend=podman", "--out=carried")
    yield project.folder / "carried"
    shutil.rmtree(project.folder)


@pytest.fixture
def claimed_gpu(nvidia_smi):
    """nvidia-smi names a GPU that is not there. The runtime may start all the same, but no rank sees it."""
    nvidia_smi("GPU-elsewhere, 535.104.05, Tesla V100-SXM2-16GB, 7.0, 0, 16384")


def test_apptainer_on_two_slurm_nodes(carried, apptainer, slurm, claimed_gpu, tmp_path):
    project = Project(tmp_path, NO_ENGINE | on_path(apptainer, slurm.programs))
    options = ["--backend=apptainer", "--slurm=--partition=gpu --gres=gpu:a100:1", f"--images={carried}"]
    on_cpu, on_gpu = project.passes_and_then_sees_the_fault("multi-node-cpu", *options)
    assert (on_cpu["subject"], on_cpu["backend"]) == ("image", "apptainer")
    assert (on_gpu["gpu"], on_gpu["reason"]) == ("Tesla V100-SXM2-16GB", "no NVIDIA driver is visible here")
    assert "n[1-2]" in slurm.run("squeue", "--states=all", "--format=%N")


def test_podman(carried, podman, claimed_gpu, tmp_path):
    project = Project(tmp_path, NO_ENGINE | podman)
    on_cpu, on_gpu = project.passes_and_then_sees_the_fault(
        "multi-cpu", "--backend=podman", f"--images={carried}"
    )
    assert (on_cpu["subject"], on_cpu["backend"]) == ("image", "podman")
    assert "nvidia-ctk cdi generate" in on_gpu["reason"]


def test_a_folder(claimed_gpu, tmp_path):
    on_cpu, _ = Project(tmp_path, NO_ENGINE).passes_and_then_sees_the_fault("cpu", "--backend=folder")
    assert (on_cpu["subject"], on_cpu["backend"], on_cpu["image"]) == ("folder", "folder", None)

"""A real torch 2, from its committed lock. It runs what the older torches cannot, or only with stand-ins."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import uv

from commands import run_knowngood
from knowngood.backends.folder.backend import path_of
from smoke.own_checks import finish, start
from smoke.training_runs import FRAMEWORKS, NEW_TORCH, TRAINED, check, verify
from tiny import NO_ENGINE

pytestmark = pytest.mark.slow

MATRIX = '[matrix]\npython = "3.12"\ntorch = "2.13.0"\n[smoke]\nlevels = ["cpu", "multi-cpu"]\n'
PACKAGES = ["pytorch-lightning==2.6.6", "transformers==5.27.1", "accelerate"]
RUNS = NEW_TORCH | {"lightning": TRAINED, "trainer": TRAINED}


@pytest.fixture(scope="module")
def row(tmp_path_factory, missing):
    if not shutil.which("g++"):
        missing("torch.compile needs g++")
    folder = tmp_path_factory.mktemp("new-torch")
    (folder / "matrix.toml").write_text(MATRIX)
    shutil.copytree(Path(__file__).parents[2] / "dockerfiles", folder / "dockerfiles")

    run_knowngood(folder, "run", "--backend=folder", env=NO_ENGINE)
    (row,) = json.loads(run_knowngood(folder, "table", "--format=json", env=NO_ENGINE).stdout)["cells"]
    return row


def train(python, folder):
    """The frameworks are installed beside the proven folder, which must not change."""
    (folder / "excluded").write_text("torch\nnumpy\n")
    install = [uv.find_uv_bin(), "pip", "install", "--native-tls", "--quiet", f"--python={python}"]
    subprocess.run([*install, "--excludes=excluded", "--target=site", *PACKAGES], cwd=folder, check=True)
    checks = [check(name, Path(__file__).with_name("inside")) for name in NEW_TORCH]
    for name in ("lightning", "trainer"):
        checks.append(check(name, "", command=["python", f"with_{name}.py"], root=str(FRAMEWORKS)))
    return finish(start(folder, checks, "--level=cpu", python=python))


@pytest.fixture(scope="module")
def trained(row, tmp_path_factory):
    python = path_of(row["evidence"][0]["content"]) / "bin/python"
    return train(str(python), tmp_path_factory.mktemp("frameworks"))


def test_torch_2_compiles_a_function_and_trains_with_both_forms_of_fsdp(row):
    assert (row["levels"]["cpu"], row["levels"]["multi-cpu"]) == ("passed", "passed"), row["reason"]
    checks = {(check["name"], check["level"]): check for check in row["checks"]}
    for name, level in (
        ("torch-compile", "cpu"),
        ("fsdp-training", "multi-cpu"),
        ("fully-shard-training", "multi-cpu"),
    ):
        assert checks[name, level]["status"] == "passed", checks[name, level]


@pytest.mark.parametrize("name", RUNS)
def test_steps_under_a_gradient_scaler_and_the_frameworks(trained, name):
    verify(trained[name], *RUNS[name])

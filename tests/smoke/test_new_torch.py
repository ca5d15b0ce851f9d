"""A real torch 2, from its committed lock. It runs the checks for which the older torches have stand-ins."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tiny import NO_ENGINE

pytestmark = pytest.mark.slow

MATRIX = '[matrix]\npython = "3.12"\ntorch = "2.13.0"\n[smoke]\nlevels = ["cpu", "multi-cpu"]\n'


def test_torch_2_compiles_a_function_and_trains_with_both_forms_of_fsdp(tmp_path, missing):
    if not shutil.which("g++"):
        missing("torch.compile needs g++")
    (tmp_path / "matrix.toml").write_text(MATRIX)
    shutil.copytree(Path(__file__).parents[2] / "dockerfiles", tmp_path / "dockerfiles")

    def knowngood(*arguments):
        command = [sys.executable, "-m", "knowngood", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | NO_ENGINE)

    knowngood("run", "--backend=folder")
    (row,) = json.loads(knowngood("table", "--format=json"))["cells"]
    assert (row["levels"]["cpu"], row["levels"]["multi-cpu"]) == ("passed", "passed"), row["reason"]
    checks = {(check["name"], check["level"]): check for check in row["checks"]}
    for name, level in (
        ("torch-compile", "cpu"),
        ("fsdp-training", "multi-cpu"),
        ("fully-shard-training", "multi-cpu"),
    ):
        assert checks[name, level]["status"] == "passed", checks[name, level]

"""The oldest torch that the suite supports, for real. Its launcher has no -m, and it lacks some operators."""

import json

import pytest

from commands import run_knowngood
from tiny import NO_ENGINE

pytestmark = pytest.mark.slow

MATRIX = """\
[matrix]
python = "3.6"
torch = "1.1.0"
packages = { six = "*", types-six = "*" }
[smoke]
levels = ["cpu", "multi-cpu"]
[[smoke.check]]
name = "mine"
script = "train.py"
args = ["--n", "3"]
"""
SCRIPT = """\
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert (total.item(), sys.argv[1:]) == (int(os.environ["WORLD_SIZE"]), ["--n", "3"])
"""


def test_torch_1_1_passes_with_a_users_script_and_a_wheel_of_stubs(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    (tmp_path / "train.py").write_text(SCRIPT)

    run_knowngood(tmp_path, "run", "--backend=folder", "--drop", env=NO_ENGINE)
    (row,) = json.loads(run_knowngood(tmp_path, "table", "--format=json", env=NO_ENGINE).stdout)["cells"]
    assert (row["levels"]["cpu"], row["levels"]["multi-cpu"]) == ("passed", "passed"), row["reason"]
    assert row["only_imported"] == ["six"]
    assert "installed, with no module to import: types-six" in row["notes"]

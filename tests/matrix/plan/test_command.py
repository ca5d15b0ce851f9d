import json
import re
from pathlib import Path

import pytest

from commands import run_knowngood
from knowngood.matrix.parse import keys
from knowngood.matrix.plan import plan_text

MATRIX = """
[[matrix]]
python = ["3.10", "3.12"]
torch = "2.1.2"
packages = { mmdet = "3.3.0" }
needs_gpu = true
[[matrix]]
torch = "2.40.0"
"""


@pytest.fixture
def run(tmp_path):
    def run(*arguments, matrix=MATRIX, flags=()):
        (tmp_path / "matrix.toml").write_text(matrix)
        return run_knowngood(tmp_path, "plan", *arguments, status=None, flags=flags)

    return run


def test_json(run, tmp_path):
    done = run("--json")
    possible, impossible, unknown = json.loads(done.stdout)["cells"]
    assert possible.pop("notes")[0].startswith("mmcv: OpenMMLab's prebuilt wheel")
    assert possible == {
        "id": "py3.10-torch2.1.2-cu121-mmcv2.1.0-mmdet3.3.0",
        "python": "3.10",
        "torch": "2.1.2",
        "torchvision": "0.16.2",
        "image": None,
        "cuda": "12.1",
        "mmcv": "2.1.0",
        "packages": {"mmdet": "3.3.0"},
        "status": "possible",
        "reason": None,
        "nearest": None,
        "mmcv_ops": "prebuilt",
        "needs_gpu": True,
    }
    assert impossible["nearest"] == "py3.11-torch2.1.2-cu121-mmcv2.1.0-mmdet3.3.0"
    assert (unknown["torchvision"], unknown["cuda"], unknown["mmcv"]) == (None, None, None)
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["matrix.toml"]


def test_text(run):
    done = run()
    assert re.search(r"py3.10-\S+ +0.16.2 +prebuilt +possible, needs a GPU\n", done.stdout)
    assert re.search(
        r"impossible\n +torch 2.1.2 has no wheel for Python 3.12.*\n +nearest: py3.11", done.stdout
    )
    assert done.stderr.strip() == "3 cells: 2 possible, 1 impossible"


def test_many_impossible_cells_are_folded(run):
    matrix = '[[matrix]]\ntorch = ["2.0.1", "2.1.2"]\npython = [3.11, 3.12, 3.13]\ncuda = [10.2, 11.3, 11.8]'
    done = run(matrix=matrix)
    assert len(re.findall(r"^py3.* possible$", done.stdout, re.MULTILINE)) == 2
    assert done.stdout.endswith(
        "16 impossible cells, by kind of reason\n"
        "12 cells like py3.12-torch2.0.1-cu118\n"
        "    torch 2.0.1 has no wheel for Python 3.12, only for 3.8, 3.9, 3.10 and 3.11\n"
        "    nearest: py3.11-torch2.0.1-cu118\n"
        "4 cells like py3.11-torch2.0.1-cu102\n"
        "    torch 2.0.1 has no wheel for CUDA 10.2, only for 11.7, 11.8 and cpu\n"
        "    nearest: py3.11-torch2.0.1-cu117\n"
    )
    assert done.stderr.strip() == "18 cells: 2 possible, 16 impossible (--all lists each of them)"
    assert len(re.findall(r"^py3.* impossible$", run("--all", matrix=matrix).stdout, re.MULTILINE)) == 16
    assert len(json.loads(run("--json", matrix=matrix).stdout)["cells"]) == 18


def test_a_fold_with_no_possible_cell_has_no_table(run):
    done = run(matrix='[[matrix]]\ntorch = ">=2.0,<2.12"\ncuda = 10.2')
    assert done.stdout.startswith("12 impossible cells, by kind of reason\n12 cells like ")


def test_only(run):
    done = run("--json", "--only", "*-PYPI", "--only", "py3.10-*")
    assert [cell["python"] for cell in json.loads(done.stdout)["cells"]] == ["3.10", "3.15"]
    done = run("--only", "py3.10-*", "--only", "torch2.1")
    assert (done.returncode, done.stdout) == (2, "") and "'*torch2.1*'" in done.stderr


def test_a_mistake(run):
    done = run(matrix=MATRIX + 'cdua = "12.1"')
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: matrix.toml:9: unknown key 'cdua'. Did you mean 'cuda'?\n"


def test_planning_imports_nothing_heavy(run):
    imported = {line.split("|")[-1].strip() for line in run(flags=("-X", "importtime")).stderr.splitlines()}
    assert "knowngood.matrix.plan" in imported
    assert not imported & {"docker", "requests", "rich", "jinja2", "rattler", "knowngood_smoke", "socket"}


def test_the_manual_names_every_key_and_its_examples_plan(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "matrix.md").read_text()
    for key in {*keys.TOP, *keys.BLOCK, *keys.SMOKE, *keys.CHECK}:
        assert re.search(rf"`\[*(smoke\.)?{key}\]*`", page), key
    (tmp_path / "train.py").touch()
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert plan_text("\n".join(examples), tmp_path / "matrix.toml").smoke.checks

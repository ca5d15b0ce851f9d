"""A package is one folder, and the rest of the suite does not name it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import knowngood_smoke
from knowngood_smoke import versions
from knowngood_smoke.catalogue import CHECKS, suite_hash
from smoke.distributions import install
from tools.ledger.hashes import hashes

SUITE = Path(knowngood_smoke.__file__).parent
FOLDER = {
    "__init__.py": """
from knowngood_smoke.packages import PACKAGES, Package
PACKAGES["my-ops"] = Package("my_ops")
""",
    "ops.py": """
from knowngood_smoke.registry import check
@check("my-ops-sum", needs=["my-ops"])
def total(run):
    run.equal("the sum", 1 + 1, 2)
""",
}
QUESTIONS = """
import json
from knowngood_smoke.catalogue import applicable, only_imported, suite_hash
cell = {"torch": "2.1.2", "my-ops": "1.0"}
print(json.dumps([[check.name for check in applicable("cpu", cell)], only_imported(cell), suite_hash()]))
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A copy of the suite with one more folder."""
    suite = tmp_path_factory.mktemp("extended") / SUITE.name
    shutil.copytree(SUITE, suite, ignore=shutil.ignore_patterns("__pycache__"))
    (suite / "packages/my_ops").mkdir()
    for name, source in FOLDER.items():
        (suite / "packages/my_ops" / name).write_text(source)
    return suite


def test_a_new_folder_adds_its_checks_and_changes_the_suites_hash(extended):
    answers = subprocess.check_output([sys.executable, "-c", QUESTIONS], cwd=extended.parent)
    names, only_imported, digest = json.loads(answers)
    assert "my-ops-sum" in names and "imports" not in names
    assert only_imported == []
    assert digest != suite_hash()


def test_the_ledger_flags_the_checks_that_read_the_list_of_packages(extended):
    before, after = hashes(SUITE), hashes(extended)
    assert {name for name in after if after[name] != before.get(name)} == {
        "my-ops-sum",
        "versions",
        "imports",
    }


def test_the_ledger_sees_a_packages_share_in_gather_order(extended, tmp_path):
    suite = shutil.copytree(extended, tmp_path / SUITE.name)
    file = suite / "packages/mmcv/train_loop.py"
    file.write_text(file.read_text().replace('size, device="gpu"', 'size, device="cpu"'))
    before, after = hashes(extended), hashes(suite)
    assert after["gather-order"] != before["gather-order"]
    assert after["collectives"] == before["collectives"]


def test_the_checks_of_packages_run_after_those_of_torch():
    local = [check.name for check in CHECKS if check.core and not check.distributed]
    first = local.index("mmcv-nms")
    assert local[first - 1] == "torchvision-image"
    assert local[-5:] == ["mmcv-config", "mmcv-runner", "mmdet-model", "mmrotate-model", "mmseg-model"]


def test_a_package_is_found_under_its_alias(tmp_path, monkeypatch):
    install(tmp_path, "mmcv-full", {"mmcv.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert versions.installed()["mmcv"] == "1.0"


def test_outside_the_folders_only_the_reports_field_names_openmmlab():
    outside = [path for path in SUITE.rglob("*.py") if path.parent.parent != SUITE / "packages"]
    lines = [line for path in outside for line in path.read_text().splitlines()]
    (line,) = filter(re.compile("mm(cv|det|engine|rotate|seg|lab)", re.IGNORECASE).search, lines)
    assert '"mmcv_ops"' in line

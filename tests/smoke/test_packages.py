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
from knowngood_smoke.catalogue import CHECKS, applicable, only_imported, suite_hash
from knowngood_smoke.packages import PACKAGES
from smoke.distributions import install
from smoke.inside import package_faults, package_stand_ins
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


@pytest.mark.slow
def test_the_ledger_flags_the_checks_that_read_the_list_of_packages(extended):
    before, after = hashes(SUITE), hashes(extended)
    assert {name for name in after if after[name] != before.get(name)} == {
        "my-ops-sum",
        "versions",
        "imports",
    }


@pytest.mark.slow
def test_the_ledger_sees_a_packages_share_in_gather_order(extended, tmp_path):
    suite = shutil.copytree(extended, tmp_path / SUITE.name)
    file = suite / "packages/mmcv/train_loop.py"
    file.write_text(file.read_text().replace('size, device="gpu"', 'size, device="cpu"'))
    before, after = hashes(extended), hashes(suite)
    assert after["gather-order"] != before["gather-order"]
    assert after["collectives"] == before["collectives"]


def test_the_checks_of_packages_run_after_those_of_torch():
    local = [check.name for check in CHECKS if check.core and not check.distributed]
    in_folders = [check.name for check in CHECKS if ".packages." in check.body.__module__]
    after = local[local.index("torchvision-image") + 1 :]
    assert after == [name for name in in_folders if name in local]
    assert after.index("mmcv-nms") < after.index("mmcv-runner") < after.index("mmdet-model")


def test_every_check_of_a_probed_package_has_a_fault():
    probed = {name for name, package in PACKAGES.items() if package.is_probed}
    theirs = {check.name for check in CHECKS if probed & {need.partition(">=")[0] for need in check.needs}}
    assert set(package_faults.FAULTS) == theirs
    assert set(package_stand_ins.FAULTS) == {
        it.name for it in CHECKS if it.name in theirs and "cpu" not in it.levels
    }


@pytest.mark.parametrize("name", [name for name, package in PACKAGES.items() if package.is_probed])
def test_a_probed_package_adds_its_own_checks_and_is_still_imported(name):
    bare = {"torch": "2.8.0", "cuda": "12.8"}
    added = set(applicable("gpu", bare | {name: "9.0"})) - set(applicable("gpu", bare))
    others = {check.name for check in added if not check.name.startswith(name)}
    assert others == {"imports"} and len(added) > 1
    assert not any(check.name.startswith(name) for check in applicable("gpu", bare))


def test_a_package_whose_checks_cannot_run_is_shown_as_only_imported():
    named = {"torch": "2.1.2", "xformers": "0.0.23", "mmpose": "0.29.0", "torchaudio": "2.1.2"}
    assert only_imported(named | {"cuda": "12.1"}) == ["mmpose"]
    assert only_imported(named | {"cuda": "cpu"}) == ["mmpose", "xformers"]


def test_a_package_is_found_under_its_alias(tmp_path, monkeypatch):
    install(tmp_path, "mmcv-full", {"mmcv.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert versions.installed()["mmcv"] == "1.0"


def test_outside_the_folders_only_the_reports_field_names_openmmlab():
    outside = [path for path in SUITE.rglob("*.py") if path.parent.parent != SUITE / "packages"]
    lines = [line for path in outside for line in path.read_text().splitlines()]
    (line,) = filter(re.compile("mm(cv|det|engine|rotate|seg|lab)", re.IGNORECASE).search, lines)
    assert '"mmcv_ops"' in line

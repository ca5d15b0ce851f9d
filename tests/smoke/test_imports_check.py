"""Where the ``imports`` check applies, and how it runs under the supervisor."""

import json
import os
import subprocess
import sys

import pytest

from knowngood_smoke import levels
from knowngood_smoke.catalogue import applicable, only_imported
from knowngood_smoke.packages import PACKAGES
from knowngood_smoke.versions import ANY
from smoke.distributions import TORCH, install

CELL = {"python": "3.10", "cuda": "12.1", "torch": "2.1.2"}


@pytest.mark.parametrize("level", levels.ALL)
def test_it_applies_only_where_a_package_has_no_checks_of_its_own(level):
    usual = CELL | {name: "2.1.0" for name, package in PACKAGES.items() if not package.is_probed}
    before, after = ({check.name for check in applicable(level, it)} for it in (usual, usual | {"timm": "1"}))
    assert after - before == {"imports"}


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ({}, []),
        ({"mmocr": "1.0.1", "einops": "0.7.0", "numpy": "1.26.4", "mmdet": "3.3.0"}, ["einops", "mmocr"]),
        ({"mmengine": "0.10.7"}, ["mmengine"]),
        ({"mmengine": "0.10.7", "mmcv": "1.7.2"}, ["mmengine"]),
        (dict.fromkeys(PACKAGES, "2.1.0"), []),
    ],
)
def test_packages_without_checks_are_only_imported(named, expected):
    assert only_imported(CELL | named) == expected


def ranks(site, name, source, check, *options, version="1.0"):
    """The ranks' outcomes of one check, with a package whose module has that source, or that has none."""
    install(site, "torch", TORCH)
    install(site, name, {} if source is None else {f"{name}.py": source})
    command = [sys.executable, "-m", "knowngood_smoke", "--json", f"--only={check}", *options]
    command += ["--expect", json.dumps({name: version})]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}, cwd=site, stdout=subprocess.PIPE)
    (run,) = json.loads(done.stdout)["checks"]
    outcomes = [(rank["status"], rank["detail"]) for rank in run["ranks"]]
    assert done.returncode == any(status != "passed" for status, _ in outcomes)
    return outcomes


def test_a_node_imports_once_for_all_its_ranks(tmp_path):
    source = f"open({str(tmp_path / 'count')!r}, 'a').write('x')"
    outcomes = ranks(tmp_path, "thing", source, "imports", "--level=multi-cpu", "--nproc=3")
    assert (outcomes, (tmp_path / "count").read_text()) == ([("passed", "")] * 3, "x")


@pytest.mark.parametrize(("version", "status"), [(ANY, "failed"), ("1.0", "passed")])
def test_a_wheel_with_no_module_fails_if_it_was_built_from_a_source(tmp_path, version, status):
    ((got, detail),) = ranks(tmp_path, "thing", None, "imports", "--level=cpu", version=version)
    assert (got, "its wheel holds no module" in detail) == (status, status == "failed")


def test_a_hang_is_named_within_the_users_timeout(tmp_path):
    source = "import time; time.sleep(600)"
    ((status, detail),) = ranks(tmp_path, "thing", source, "imports", "--level=cpu", "--timeout=6")
    assert status == "failed"
    assert detail.startswith("thing: import thing: still running after")


@pytest.mark.parametrize("name", ["numpy", "mmengine", "mmdet"])
def test_the_usual_packages_are_imported_by_the_versions_check(tmp_path, name):
    outcomes = ranks(tmp_path, name, "raise ImportError('broken')", "versions", "--level=multi-cpu")
    assert outcomes == [("failed", "ImportError: broken")] * 2

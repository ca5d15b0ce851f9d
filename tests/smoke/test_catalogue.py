"""The parts of the suite that need no torch."""

import ast
import json
import re
from pathlib import Path

import pytest

import knowngood_smoke
from knowngood.core.model import LEVELS
from knowngood_smoke import levels, versions
from knowngood_smoke.catalogue import CHECKS, applicable
from knowngood_smoke.outcomes import Outcome, blame
from knowngood_smoke.packages import PACKAGES


def names(level, **packages):
    return {check.name for check in applicable(level, {"torch": "1.8.0", **packages})}


def test_the_levels_are_the_hosts():
    assert levels.ALL == LEVELS


def test_the_source_is_python_3_6():
    paths = list(Path(knowngood_smoke.__file__).parent.rglob("*.py"))
    assert paths
    for path in paths:
        ast.parse(path.read_text(), feature_version=(3, 6))
        assert "__future__" not in path.read_text()


def test_every_check_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()
    assert set(re.findall(r"^\| `([a-z][a-z0-9-]+)` \|", page, re.M)) - {"failed", "not-run", "error"} == {
        check.name for check in CHECKS
    }


def test_checks_follow_the_version_and_the_device():
    assert not any(name.startswith(("mm", "torchvision")) for name in names("gpu"))
    assert "mmcv-runner" in names("cpu", mmcv="0.6.2")
    assert "mmcv-nms" not in names("cpu", mmcv="0.6.2")
    assert "mmcv-deform-conv" in names("gpu", mmcv="1.3.9") - names("cpu", mmcv="1.3.9")
    assert "mmcv-deform-conv" in names("cpu", mmcv="1.3.13")
    assert "mmcv-focal-loss" in names("gpu", mmcv="2.0.0rc4") - names("cpu", mmcv="2.0.0rc4")
    assert "sync-batchnorm" in names("multi-gpu") - names("gpu") - names("multi-cpu")


def test_several_gpus_are_asked_all_that_one_is_of_their_kernels():
    packages = dict.fromkeys(PACKAGES, "2.1.0")
    assert names("gpu", **packages) - names("multi-gpu", **packages) == {"mmcv-runner", "torch-compile"}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("1.12.1+cu102", "1.12.1", True),
        ("1.4", "1.4.0", True),
        ("1.0.0rc1", "1.0.0-RC1", True),
        ("1.0.0rc1", "1.0.0", False),
        ("1.12.1", "1.12", False),
        ("2.1.0.post1", "2.1.0", False),
        ("cpu", "12.1", False),
    ],
)
def test_versions_are_compared_exactly(one, other, same):
    assert versions.same(one, other) == same


LOST = ("failed", "RuntimeError: Connection closed by peer")


@pytest.mark.parametrize(
    ("given", "coupled", "judged"),
    [
        ([LOST, ("failed", "killed by SIGSEGV")], True, ["victim", "failed"]),
        ([("hung", ""), ("failed", "wrong"), ("passed", "")], True, ["victim", "failed", "passed"]),
        ([("waiting", ""), ("hung", ""), LOST], True, ["victim", "failed", "victim"]),
        ([("waiting", ""), ("waiting", "")], True, ["failed", "failed"]),
        ([LOST, ("passed", "")], True, ["failed", "passed"]),
        ([("hung", ""), ("failed", "wrong")], False, ["failed", "failed"]),
    ],
)
def test_there_is_no_victim_without_a_culprit(given, coupled, judged):
    outcomes = [Outcome(rank, *each) for rank, each in enumerate(given)]
    assert [each.status for each in blame(outcomes, coupled)] == judged


def test_an_environment_without_torch_fails(on_host):
    ended = on_host("--level=cpu", "--json")
    assert (ended.code, ended.report["problem"]["reason"]) == (1, "torch is not installed")
    assert on_host().out.splitlines()[:2] == [
        f"{level}: failed: torch is not installed" for level in LEVELS[:2]
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--only=matmull"], "the nearest is matmul"),
        (["--level=multi-cpu", "--nproc=1"], "cannot run with --nproc 1"),
        (["--level=multi-node-cpu"], "--nnodes of 2 or more"),
        (["--level=multi-node-cpu", "--nnodes=2", "--node-rank=2"], "from 0 to 1"),
        (["--timeout=nan"], "not a number of seconds"),
        (["--expect={"], "not JSON"),
        (['--expect={"python": 3.10}'], "versions as text"),
        (["--user-checks", json.dumps([{"name": "x"}])], "either a script or a command"),
        (["--user-checks", json.dumps([{"name": "x", "command": "ls -l"}])], "lists of text"),
        (
            ["--user-checks", json.dumps([{"name": "matmul", "script": "x.py"}])],
            "two checks are named matmul",
        ),
        (["--user-checks=3"], "a list of objects"),
    ],
)
def test_a_mistake_in_the_options_is_named(on_host, options, complaint):
    ended = on_host(*options)
    assert (ended.code, ended.out) == (2, "")
    assert complaint in ended.log

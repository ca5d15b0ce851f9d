"""A ``pytest`` check reports each test's outcome. These start the real pytest."""

import pytest

from smoke.own_checks import finish, make_project, outcome, start

KINDS = """
import pytest, subprocess, sys
@pytest.fixture
def bad_setup(): raise KeyError("setup")
@pytest.fixture
def bad_teardown():
    yield
    raise KeyError("teardown")
def test_fails(): assert 1 == 2
def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
def test_skips(): pytest.skip()
@pytest.mark.xfail
def test_xfails(): assert False
@pytest.mark.parametrize("text", ["a b::c[0]", "-k"])
def test_odd(text): pass
def test_runs_pytest():
    subprocess.run([sys.executable, "-m", "pytest", "../crash", "-k", "first"], check=True)
"""
FILES = {
    "kinds/test_it.py": KINDS,
    "kinds/test_broken.py": "import absent",
    "crash/test_it.py": "import os\ndef test_first(): pass\ndef test_dies(): os._exit(0)\n"
    "def test_last(): pass",
    "mended/test_broken.py": "def test_new(): pass",
    "mended/test_it.py": KINDS + "@pytest.mark.parametrize('path', [__file__])\ndef test_file(path): pass",
}
EACH = {
    "test_broken.py": "failed",
    **{f"test_it.py::test_{name}": "failed" for name in ("fails", "setup", "teardown")},
    **{f"test_it.py::test_{name}": "skipped" for name in ("skips", "xfails")},
    **{f"test_it.py::test_{name}": "passed" for name in ("odd[a b::c[0]]", "odd[-k]", "runs_pytest")},
}
RETRIED = ["test_broken.py", "test_it.py::test_odd[a b::c[0]]", "test_it.py::test_file[./test_it.py]"]


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"), FILES)
    checks = [
        {"name": "kinds", "cwd": str(project / "kinds"), "pytest": []},
        {"name": "crash", "cwd": str(project / "crash"), "pytest": []},
        {"name": "xdist", "cwd": str(project / "crash"), "pytest": ["-p", "xdist.plugin", "-n", "1"]},
        {"name": "retry", "root": str(project / "mended"), "pytest": ["."], "only_tests": RETRIED},
    ]
    return finish(start(project, checks, "--level=cpu"))


def test_each_kind_of_outcome(entries):
    assert (entries["kinds"]["tests"], entries["kinds"]["all_tests_ran"]) == (EACH, True)
    first = "test_broken.py: ModuleNotFoundError: No module named 'absent'"
    assert outcome(entries["kinds"]) == ("failed", f"4 of 9 tests failed, first {first}")


def test_a_test_that_ends_the_process_fails_even_with_status_0(entries):
    assert entries["crash"]["tests"] == {
        "test_it.py::test_first": "passed",
        "test_it.py::test_dies": "failed",
    }
    assert (outcome(entries["crash"])[0], entries["crash"]["all_tests_ran"]) == ("failed", False)


def test_xdist_goes_on_after_a_crash(entries):
    assert entries["xdist"]["tests"] == entries["crash"]["tests"] | {"test_it.py::test_last": "passed"}
    assert entries["xdist"]["all_tests_ran"]


def test_a_retry_runs_the_named_tests_and_all_of_a_named_file(entries):
    assert entries["retry"]["tests"] == dict.fromkeys(["test_broken.py::test_new", *RETRIED[1:]], "passed")
    assert outcome(entries["retry"]) == ("passed", "")

"""A user's check that runs pytest or unittest passes only if a test did. These start the real runners."""

import socket

import pytest

from knowngood_smoke.summaries import Summaries
from smoke.own_checks import PYTHON, finish, make_project, start

CASE = "import os, unittest\nclass T(unittest.TestCase):\n"
FILES = {
    "none/readme.txt": "",
    "good/test_it.py": CASE + "    def test_a(self): pass\n    def test_b(self): self.skipTest('old')",
    "skips/test_it.py": CASE + "    def test_a(self): self.skipTest('needs a GPU')",
    "fails/test_it.py": CASE + "    def test_a(self): self.fail('broken')",
    "xfails/test_it.py": CASE + "    @unittest.expectedFailure\n    def test_a(self): self.fail()",
    "module/test_it.py": "import pytest\npytest.importorskip('absent')\ndef test(): pass",
    "class/test_it.py": CASE + "    def test_a(self): pass\n"
    "class U(T):\n    @classmethod\n    def setUpClass(cls): raise unittest.SkipTest('old')",
    "parts/test_it.py": CASE + "    def test_a(self):\n        for n in (0, 1):\n"
    "            with self.subTest(n):\n                if n: self.skipTest('odd')",
    "mocks/test_it.py": "from unittest import mock\n" + CASE + "    def test_a(self):\n"
    "        os.environ.clear(); mock.patch('builtins.open').start(); mock.patch('os.write').start()",
    "ranks/test_it.py": CASE
    + "    @unittest.skipIf(os.environ['RANK'] != os.environ['PASSES'], 'not mine')\n"
    "    def test_a(self): pass\nunittest.main()",
    "copies.py": "print('s\\n' + '-' * 70 + '\\nRan 1 test in 0.000s\\n\\nOK (skipped=1)')",
    "Makefile": "test:\n\tPYTHONPATH=. python -m pytest\n",
}
NONE = "found no test. The check's folder holds only its script and what its `files` names"
NO_PASS = "passed no test: all were"
FLOOD = "; yes | head -c 300000"
PRINTS = "Ran 0 tests in 0.000s\n\nOK\n== 3 skipped in 0.01s ==\nno tests ran in 0.01s\ncollected 0 items"

# The folder, the shell's command, and the status and the start of the detail.
RUNS = [
    ("none", "python -m unittest || true", "failed", f"unittest {NONE}"),
    ("none", "python -m unittest", "failed", f"unittest {NONE}"),
    ("none", "python -c 'import unittest; unittest.main(exit=False)'", "failed", f"unittest {NONE}"),
    ("none", "python -m pytest", "failed", f"pytest {NONE}"),
    ("none", "python -m pytest tests", "failed", f"pytest {NONE}"),
    ("none", "python -c 'import pytest; pytest.main([])'", "failed", f"pytest {NONE}"),
    ("skips", "python -m unittest || true", "skipped", f"unittest {NO_PASS} skipped (needs a GPU)"),
    ("skips", "python -m pytest -qq >/dev/null", "skipped", f"pytest {NO_PASS} skipped (needs a GPU)"),
    ("skips", "python -m pytest; echo '5 passed in 0.01s'", "skipped", f"pytest {NO_PASS} skipped"),
    ("module", "python -m pytest || true", "skipped", f"pytest {NO_PASS} skipped (could not import"),
    ("good", "python -m pytest -k absent || true", "failed", f"pytest {NO_PASS} deselected"),
    ("good", "python -m pytest --collect-only", "failed", f"pytest {NO_PASS} only collected"),
    ("xfails", "python -m pytest", "failed", f"pytest {NO_PASS} expected to fail"),
    ("xfails", "python -m unittest", "failed", f"unittest {NO_PASS} expected to fail"),
    ("fails", "python -m unittest | cat", "failed", "unittest passed no test and reported a failure"),
    ("fails", "python -m unittest", "failed", "exited with status 1: AssertionError: broken"),
    ("good", "python -m unittest", "passed", ""),
    ("good", "python -m pytest -qq", "passed", ""),
    ("class", "python -m unittest", "passed", ""),
    ("parts", "python -m unittest", "passed", ""),
    ("mocks", "python -m unittest", "passed", ""),
    ("skips", "python -m unittest; cd ../good; python -m unittest", "passed", ""),
    ("none", f"python -c 'import unittest, pytest'; echo '{PRINTS}'", "passed", ""),
    ("none", "exec python ../copies.py", "passed", ""),
    # The hooks do not reach these, so their output is read.
    ("none", "PYTHONPATH=. python -m unittest" + FLOOD, "failed", f"unittest {NONE}"),
    ("none", "python -I -m pytest || true", "failed", f"pytest {NONE}"),
    ("skips", "python -E -m unittest || true", "skipped", f"unittest {NO_PASS} skipped"),
    ("skips", "python -I -m pytest -qq --color=yes" + FLOOD, "skipped", f"pytest {NO_PASS} skipped"),
    ("skips", "python -I -m pytest -qs", "skipped", f"pytest {NO_PASS} skipped"),
    ("none", "make -f ../Makefile", "failed", f"pytest {NONE}"),
    ("skips", "make -f ../Makefile", "skipped", f"pytest {NO_PASS} skipped"),
    ("good", "python -I -m pytest -q --collect-only", "failed", f"pytest {NO_PASS} only collected"),
    ("good", "python -I -m pytest -v --color=yes", "passed", ""),
    ("good", "python -I -m pytest -qq", "passed", ""),
    ("class", "python -E -m unittest", "passed", ""),
    ("class", "python -E -m unittest -v", "passed", ""),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"), FILES)


def ranks(process):
    """For each check, the outcomes of its ranks."""
    return [check["ranks"] for check in finish(process).values()]


@pytest.fixture(scope="module")
def outcomes(project):
    checks = [
        {"name": str(number), "cwd": str(project / folder), "command": ["sh", "-c", command]}
        for number, (folder, command, _, _) in enumerate(RUNS)
    ]
    return dict(zip(RUNS, ranks(start(project, checks, "--level=cpu")), strict=True))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run[0]}: {run[1][:50]}")
def test_a_run_passes_only_if_a_test_did(outcomes, run):
    (rank,), (_, _, status, detail) = outcomes[run], run
    assert (rank["status"], rank["detail"][: len(detail)]) == (status, detail)


@pytest.mark.parametrize(("passes", "status"), [("3", "passed"), ("none", "skipped")])
def test_one_pass_on_any_rank_of_any_node_is_enough(project, passes, status):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    checks = [{"name": "unit", "script": str(project / "ranks/test_it.py")}]
    options = ["--level=multi-node-cpu", "--nnodes=2", "--nproc=2", f"--master-port={port}"]
    nodes = [start(project, checks, *options, f"--node-rank={rank}", PASSES=passes) for rank in (0, 1)]
    assert [rank["status"] for node in nodes for rank in ranks(node)[0]] == [status] * 4


def test_a_check_starts_as_it_would_without_the_hooks(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    code = (
        "import sitecustomize, sys; assert sitecustomize.MINE\n"
        "assert not {'unittest', 'json'} & set(sys.modules) and not any('startup' in it for it in sys.path)"
    )
    checks = [{"name": "mine", "command": [PYTHON, "-c", code]}]
    ((rank,),) = ranks(start(project, checks, "--level=cpu", path=[tmp_path]))
    assert (rank["status"], rank["detail"]) == ("passed", "")


def test_a_summary_is_found_however_the_output_is_cut():
    output = b"x" * 5000 + b"\ns\n" + b"-" * 70 + b"\nRan 1 test in 0.001s\n\nOK (skipped=1)\n"
    summaries = Summaries()
    for byte in output:
        summaries.feed(bytes([byte]))
    assert summaries.records() == [{"runner": "unittest"}, {"outcome": "skipped"}]

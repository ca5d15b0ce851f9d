"""No check changes unless its author says what that means for old results."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import knowngood_smoke
from knowngood_smoke.catalogue import CHECKS
from tools.ledger import entries

SUITE = Path(knowngood_smoke.__file__).parent
ROOT = Path(__file__).parents[2]


def test_every_check_is_in_the_ledger_as_it_is_now():
    if complaint := entries.complaint(SUITE):
        pytest.fail(complaint, pytrace=False)


class Checkout:
    """A copy of the suite and the tool."""

    def __init__(self, folder):
        self.folder, self.suite = folder, folder / "smoke/knowngood_smoke"
        shutil.copytree(SUITE, self.suite, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "tools", folder / "tools")
        (self.suite / "checks/__init__.py").write_text("from knowngood_smoke.checks import mine\n")
        self.write(1)

    def write(self, number):
        source = "from knowngood_smoke.registry import check\n"
        source += f"@check('mine')\ndef mine(run):\n    run.equal('it', run.rank, {number})\n"
        (self.suite / "checks/mine.py").write_text(source)

    def ledger(self, *arguments):
        command = [sys.executable, "-m", "tools.ledger", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def value(self, expression):
        script = "import json; from knowngood_smoke.catalogue import *; (mine,) = CHECKS\n"
        command = [sys.executable, "-B", "-c", f"{script}print(json.dumps({expression}))"]
        return json.loads(subprocess.check_output(command, cwd=self.suite.parent))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.slow
def test_a_check_goes_through_each_kind_of_change(checkout):
    state = "[mine.revision, mine.passes_since, mine.failures_since]"
    assert checkout.value(state) == ["1", 1, 1]
    history = [
        ("new", ["1", 1, 1]),
        ("same", ["1", 1, 1]),
        ("stricter", ["2", 2, 1]),
        ("fixed", ["3", 2, 3]),
        ("same", ["3", 2, 3]),
        ("stricter+fixed", ["4", 4, 4]),
    ]
    for number, (change, expected) in enumerate(history):
        checkout.write(number)
        asked = checkout.ledger()
        assert asked.returncode == 1
        assert f"tools.ledger {'new' if change == 'new' else 'CHANGE'} mine --reason" in asked.stdout
        assert checkout.ledger(change, "mine", "--reason", "why").stdout == "The ledger is up to date.\n"
        assert checkout.value(state) == expected
    assert checkout.ledger().returncode == 0


def test_the_suites_hash_covers_the_ledger(checkout):
    before = checkout.value("suite_hash()")
    checkout.ledger("new", "mine", "--reason", "why")
    assert checkout.value("suite_hash()") != before


def test_a_declaration_that_does_not_fit_is_refused_whole(checkout):
    def refusal(*arguments):
        before = entries.read(checkout.suite)
        done = checkout.ledger(*arguments)
        assert (done.returncode, entries.read(checkout.suite)) == (2, before)
        return done.stderr

    assert "enter it as new" in refusal("same", "mine", "--reason=why")
    assert "give a short --reason" in refusal("new", "mine")
    assert "name the checks" in refusal("new", "--reason=why")
    assert "no check is named yours" in refusal("new", "mine", "yours", "--reason=why")
    checkout.ledger("new", "mine", "--reason=why")
    assert "has not changed" in refusal("same", "mine", "--reason=why")
    checkout.write(2)
    assert "already in the ledger" in refusal("new", "mine", "--reason=why")


@pytest.mark.parametrize(
    ("revision", "a_pass", "a_failure"),
    [
        ("1", False, False),
        ("2", False, True),
        ("3", True, True),
        ("4", True, True),
        *((odd, False, True) for odd in ("5", "0", "", "-1", "03", "3.0", "3\n", "\u0663", "x", "9" * 5000)),
    ],
    ids=lambda value: str(value)[:8],
)
def test_which_old_results_count(revision, a_pass, a_failure):
    check = CHECKS[0]._replace(revision="4", passes_since=3, failures_since=2)
    assert (check.pass_counts(revision), check.failure_counts(revision)) == (a_pass, a_failure)

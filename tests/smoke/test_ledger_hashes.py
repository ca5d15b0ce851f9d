"""A check's hash changes with all that decides its outcome, and with nothing else."""

import shutil
from pathlib import Path

import pytest

import knowngood_smoke
from tools.ledger.hashes import hashes

SUITE = Path(knowngood_smoke.__file__).parent
FRAME = ["__init__.py", "catalogue.py", "registry.py", "ledger.json", "levels.py", "lazy.py", "versions.py"]
FRAME += ["context.py", "worker.py", "gpu.py", "metadata.py", "packages/__init__.py"]
SOURCES = {
    "checks/__init__.py": "from knowngood_smoke.checks import plain, looped, made, tabled, extra\n",
    "reference.py": """
SCALE = 2
def double(x): return x * SCALE
def triple(x): return x * 3
""",
    "elsewhere.py": "def double(x): return x + x\n",
    "script.py": "print('run with -m')\n",
    "checks/plain.py": '''
"""A module's docstring."""
from knowngood_smoke import reference
from knowngood_smoke.levels import GPU
from knowngood_smoke.registry import check

def _helper(x: int, by=5) -> int:
    """A helper's docstring."""
    result: int = reference.double(x) + by  # A comment.
    return result

@check("closes", needs=["torch>=1.6"])
def closes(run):
    run.close(f"{run.rank:>{3}} of them", run.put(2), _helper(1))

@check("equals", levels=GPU)
def equals(run):
    from ..reference import triple
    closes = triple(1)
    run.equal("it", closes, [3, "knowngood_smoke.script"])
''',
    "checks/looped.py": """
from knowngood_smoke.registry import check

def _one(x): return x + 1
LINES = [("loop-a", _one, 10), ("loop-b", abs, 20)]
for name, function, value in LINES:
    check(name)(lambda run, function=function, value=value: function(value))
""",
    "checks/made.py": """
from knowngood_smoke.registry import check

def make(name, limit):
    @check(name)
    def body(run):
        return run.rank < limit

make("made-a", 30)
make("made-b", 40)
""",
    "checks/tabled.py": """
from knowngood_smoke.registry import check

TABLE = [50]
TABLE += [51]
TABLE.append(52)
def line(function):
    TABLE.append(function)
def fill(table):
    table.append(54)
@line
def decorated(): return 53
fill(TABLE)

@check("table")
def table(run):
    return TABLE
""",
    "checks/extra.py": "from knowngood_smoke.checks import tabled\ntabled.TABLE[0] = 55\n",
}
LOOP, MADE = {"loop-a", "loop-b"}, {"made-a", "made-b"}
ALL = {"closes", "equals", "table", *LOOP, *MADE}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The suite's own frame around a few checks of each shape."""
    suite = tmp_path_factory.mktemp("small") / SUITE.name
    for folder in ("checks", "packages"):
        (suite / folder).mkdir(parents=True)
    for name in FRAME:
        shutil.copy(SUITE / name, suite / name)
    for name, source in SOURCES.items():
        (suite / name).write_text(source)
    return suite, hashes(suite)


def flagged(original, folder, file, old, new):
    suite, before = original
    copy = Path(shutil.copytree(suite, folder / suite.name, ignore=shutil.ignore_patterns("__pycache__")))
    source = (copy / file).read_text()
    assert old in source
    (copy / file).write_text(source.replace(old, new, 1))
    after = hashes(copy)
    return {name for name in before if after[name] != before[name]}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("checks/plain.py", "run.put(2)", "run.put(2.0)", {"closes"}),
        ("checks/plain.py", "+ by", "- by", {"closes"}),
        ("checks/plain.py", "by=5", "by=6", {"closes"}),
        ("checks/plain.py", ">=1.6", ">=1.7", {"closes"}),
        ("checks/plain.py", "import reference", "import elsewhere as reference", {"closes"}),
        ("reference.py", "SCALE = 2", "SCALE = 3", {"closes"}),
        ("reference.py", "x * 3", "x * 4", {"equals"}),
        ("script.py", "print(", "exit(", {"equals"}),
        ("levels.py", 'GPU = ("gpu", ', "GPU = (", {"equals"}),
        ("context.py", "1e-4", "1e-3", {"closes"}),
        ("context.py", "<= allowed", "<= 2 * allowed", {"closes"}),
        ("context.py", "got == expected", "True", {"closes", "equals"}),
        ("context.py", "random.Random(0)", "random.Random(1)", ALL),
        ("worker.py", "manual_seed(0)", "manual_seed(1)", ALL),
        ("gpu.py", "cudnn.allow_tf32 = False", "cudnn.allow_tf32 = True", ALL),
        ("registry.py", "timeout: int = 60", "timeout: int = 6", ALL),
        ("checks/looped.py", "20", "21", LOOP),
        ("checks/looped.py", "x + 1", "x + 2", LOOP),
        ("checks/made.py", "30", "31", {"made-a"}),
        ("checks/made.py", "< limit", "<= limit", MADE),
        *(("checks/tabled.py", str(number), "0", {"table"}) for number in range(50, 55)),
        ("checks/extra.py", "55", "0", {"table"}),
    ],
)
def test_a_change_flags_the_checks_that_reach_it(small, tmp_path, file, old, new, expected):
    assert flagged(small, tmp_path, file, old, new) == expected


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("checks/plain.py", "# A comment.", "# Another.\n\n"),
        ("checks/plain.py", "A module's docstring", "Words"),
        ("checks/plain.py", '    """A helper\'s docstring."""\n', ""),
        ("checks/plain.py", "(x: int, by=5) -> int", "(x: float, by: int = 5)"),
        ("checks/plain.py", "result: int =", "result ="),
        ("checks/plain.py", '("it", closes, ', "(\n'it',\n(closes),\n"),
        ("checks/plain.py", "def _helper", "import os\n@check('new')\ndef new(run): os.sync()\ndef _helper"),
        ("checks/made.py", 'make("made-b", 40)', 'make("made-c", 1)\nmake("made-b", 40)'),
        ("context.py", "expected.backward(", "expected.forward("),
        ("reference.py", "SCALE = 2", "SCALE = 2\nUNUSED = 1"),
    ],
)
def test_what_cannot_change_an_outcome_flags_nothing(small, tmp_path, file, old, new):
    assert flagged(small, tmp_path, file, old, new) == set()


@pytest.mark.slow
def test_in_the_real_suite_a_reference_flags_its_users_alone(tmp_path):
    change = "references/dense.py", "def deform_conv2d(", "def deform_conv2d(another, "
    assert flagged((SUITE, hashes(SUITE)), tmp_path, *change) == {
        "torchvision-deform-conv",
        "mmcv-deform-conv",
        "onedl-mmcv-ops",
        "detectron2-ops",
    }


@pytest.mark.slow
def test_in_the_real_suite_a_table_flags_its_family_and_a_tolerance_all_families(tmp_path):
    real = SUITE, hashes(SUITE)
    assert flagged(real, tmp_path / "a", "checks/ops_norms.py", "_GROUPS = 2", "_GROUPS = 1") == {"ops-norms"}
    families = {name for name in real[1] if name.startswith("ops-")}
    assert flagged(real, tmp_path / "b", "sweep/table.py", "<= allowed", "<= 2 * allowed") == families

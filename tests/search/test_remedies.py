"""The edits that ``fix`` tries for each kind of failure, with made-up releases. Nothing is built."""

from types import SimpleNamespace

import pytest

from indexes import Index, wheel
from knowngood.explain.missing import frames
from knowngood.search.code import Code
from knowngood.search.descent import Failure
from knowngood.search.find import output_of
from knowngood.search.moves import Moves
from knowngood.search.remedies import Remedies, signature
from knowngood.search.space import SearchSpace

SIX = "from torch._six import inf"
GEARS = {
    "1.0": "class Box:\n    def __init__(self, size): self.lid = 1",
    "2.0": "class Box:\n    def __init__(self): ...",
}
WIDGETS = {"1.0": SIX, "1.1": SIX, "1.2": "from math import inf", "2.0": ""}
CHECK = '[[smoke.check]]\nname = "train"\nscript = "train.py"\n'


def traceback(error, own="import gears", widget=None):
    stack = [("/tmp/copy/train.py", own)] + [("/e/site-packages/widget/__init__.py", widget)] * bool(widget)
    lines = "".join(f'  File "{path}", line 1, in <module>\n    {source}\n' for path, source in stack)
    return Failure(error, (), "check", f"Traceback (most recent call last):\n{lines}{error}\n", "train")


def build(text, name="lens"):
    return Failure(f"{name} does not build", (), "build", text)


@pytest.fixture(scope="module")
def index():
    made = Index()
    for name, sources in (("gears", GEARS), ("widget", WIDGETS)):
        for version, source in sources.items():
            made.add(f"pypi/{name}/", *wheel(name, version, {f"{name}/__init__.py": source}))
    for version, tag in (("1.0", "cp38-cp38-manylinux1_x86_64"), ("2.0", "cp310-cp310-manylinux1_x86_64")):
        made.add("pypi/lens/", *wheel("lens", version, tag=tag))
    made.add("pypi/lens/", "lens-1.0.tar.gz", b"")
    made.add("pypi/cogs/", *wheel("cogs", "1.0"))
    made.add("pypi/cogs/", "cogs-2.0.tar.gz", b"")
    yield made
    made.close()


@pytest.fixture
def read(index, tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_PYPI_INDEX", index.url("pypi"))

    def reading(failure, keys="", python="3.10", gpu=None, code="import gears"):
        (tmp_path / "train.py").write_text(code)
        (file := tmp_path / "matrix.toml").write_text(
            f'[[matrix]]\npython = "{python}"\ntorch = "2.1.2"\n{keys}\n{CHECK}'
        )
        space = SearchSpace(file)
        versions = {"torch": "2.1.2", "gears": "2.0", "widget": "1.0", "lens": "1.0", "cogs": "2.0"}
        own = SimpleNamespace(left_out=("flash-attn",))
        lock = SimpleNamespace(packages=lambda: versions, kernels=dict, date="2024-01-01", own=own)
        moves = Moves(space, space.of_matrix(())[0], gpu)
        return Remedies(failure, moves, lock, space, Code(file), space.plan.smoke)

    return reading


def tried(remedies):
    return [
        {".".join(edit.key): edit.after for change in remedy for edit in change.edits}
        for remedy in remedies
        if not remedy[-1].is_guess
    ]


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (traceback("AttributeError: 'Box' object has no attribute 'lid'"), {"packages.gears": "<=1.0"}),
        (
            traceback("TypeError: Box.__init__() got an unexpected keyword argument 'size'"),
            {"packages.gears": "<=1.0"},
        ),
        (traceback("AssertionError", 'assert widget.__version__ == "1.2"'), {"packages.widget": "===1.2"}),
        (traceback("ImportError: cannot import name 'Mapping' from 'collections'"), {"python": "3.9"}),
        (traceback("ModuleNotFoundError: No module named 'torch._six'", SIX), {"torch": "1.13.1"}),
        (
            traceback("ModuleNotFoundError: No module named 'google'", "import google.protobuf"),
            {"packages.protobuf": "*"},
        ),
        (build("ModuleNotFoundError: No module named 'Cython'"), {"package.lens.build_requires": "cython"}),
        (
            build("RuntimeError: CMake must be installed to build it"),
            {"package.lens.build_requires": "cmake"},
        ),
        (build("error: set the variable LENS_PURE=1 to go on"), {"package.lens.env.LENS_PURE": "1"}),
        (build("RuntimeError: CMake must be installed to build it", "cogs"), {"packages.cogs": "<=1.0"}),
        (build("error: can't find Rust compiler"), {"python": "3.8"}),
    ],
)
def test_the_first_edit(read, failure, expected):
    assert tried(read(failure))[0] == expected


def test_an_unpinned_library_moves_before_torch_and_a_pinned_one_after_it(read):
    failure = traceback("ModuleNotFoundError: No module named 'torch._six'", widget=SIX)
    library, torch, pinned = {"packages.widget": "===1.2"}, {"torch": "1.13.1"}, 'packages.widget = "===1.0"'
    assert tried(read(failure))[:2] == [library, torch]
    assert tried(read(failure, pinned)) == [torch, library]
    assert tried(read(failure, pinned, gpu="H100")) == [library]


def test_a_pin_with_no_wheel_keeps_its_version_if_another_python_has_one(read):
    assert tried(read(build("error: no"), 'packages.lens = "===1.0"')) == [
        {"python": "3.8"},
        {"packages.lens": "===2.0"},
    ]


def test_an_impossible_cell_moves_to_the_nearest_possible_one(read):
    assert tried(read(Failure("impossible"), python="3.7")) == [{"python": "3.8"}]


def test_newer_syntax_gets_the_first_python_that_reads_it(read):
    failure = traceback("SyntaxError: invalid syntax", "match x:")
    assert tried(read(failure, python="3.8", code="match x:\n    case 1: ..."))[0] == {"python": "3.10"}


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: Found no NVIDIA driver on your system.",
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
        "FileNotFoundError: [Errno 2] No such file or directory: 'data'",
        "RuntimeError: stack expects each tensor to be equal size, but got [1] at entry 0 and [3] at entry 1",
    ],
)
def test_nothing_is_tried_for_a_fault_of_the_host_or_of_the_data(read, error):
    assert list(read(traceback(error, widget="load()"))) == []


def test_a_name_that_no_release_has_is_the_codes_to_change(read):
    error = "ImportError: cannot import name 'Bax' from 'gears' (/e/site-packages/gears/__init__.py)"
    reading = read(traceback(error, "from gears import Bax"))
    assert tried(reading) == []
    place, change = reading.advice()
    assert place == "train.py:1: from gears import Bax" and "gears 2.0 has no gears.Bax" in change


def test_the_same_error_from_another_library_is_another_failure():
    error = "ModuleNotFoundError: No module named 'torch._six'"
    assert signature(traceback(error, widget=SIX)) != signature(traceback(error, SIX))


def test_a_checks_traceback_is_read_from_the_log_without_the_report_that_repeats_it():
    log = (
        "cpu: starting other, 1 of 2\n[other] earlier\ncpu: starting train, 2 of 2\n"
        '[node 0] [rank 0]   File "train.py", line 3, in <module>\n[node 0] [rank 0]     import gears\n'
        '{"format": 1, "detail": "No module named \'gears\'"}\n'
    )
    output = output_of("train", log)
    assert frames(output) == [("train.py", 3, "import gears")]
    assert "earlier" not in output and "format" not in output


@pytest.mark.parametrize("line", ["winonly==1.0", "winonly", "conda-part==2.1"])
def test_a_listed_package_that_linux_lacks_is_left_out_unless_it_is_imported(read, index, tmp_path, line):
    index.add("pypi/winonly/", *wheel("winonly", "1.0", tag="cp310-cp310-win_amd64"))
    (tmp_path / "requirements.txt").write_text(f"gears==2.0\n{line}\n")
    name, keys = line.partition("=")[0], 'requirements = ["requirements.txt"]'
    failure = Failure(f"no resolution: Because {name} was not found and you require gears", (), "lock")
    edit = {f"packages.{name}": "none"}

    assert tried(read(failure, keys))[0] == edit
    assert edit not in tried(read(failure, keys, code=f"def late():\n    import {name.replace('-', '_')}"))


def test_a_package_with_only_cuda_kernels_is_not_asked_for_again_in_a_cell_without_them(read):
    remedies = read(traceback("ModuleNotFoundError: No module named 'flash_attn'", "import flash_attn"))
    assert list(remedies) == []
    assert remedies.advice()[-1].startswith("The project needs flash-attn, which has no CPU ops")


def test_an_own_module_in_other_letters_is_named_whatever_warnings_come_before(read, tmp_path):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/Head.py").touch()
    failure = traceback("ModuleNotFoundError: No module named 'net.head'", "import net.head")
    warning = "UserWarning: The installed version of bitsandbytes was compiled without GPU support.\n"
    remedies = read(failure._replace(text=warning + failure.text))
    assert remedies.is_final and "rename net/Head.py" in remedies.advice()[-1]


def test_a_cell_with_cpu_ops_does_without_a_package_that_needs_nvcc_unless_a_check_imports_it(read):
    failure = build("OSError: CUDA_HOME environment variable is not set.")
    keys = 'ops = "cpu"\npackages.lens = "*"'
    assert tried(read(failure, keys)) == [{"packages.lens": "none"}]
    needed = read(failure, keys, code="import lens")
    assert (tried(needed), needed.is_final) == ([], True)
    assert needed.advice()[-1].startswith("The project needs lens, which has no CPU ops")


def test_a_dependency_whose_name_was_taken_after_the_code_is_never_reached_by_a_later_date(read, monkeypatch):
    reason = "no resolution: Because there are no versions of cogs and widget depends on cogs"
    failure, keys = Failure(reason, stage="lock", text=reason), 'resolve_as_of = "2001-01-01"'
    assert "resolve_as_of" in tried(read(failure, keys))[0]
    monkeypatch.setattr(Code, "written", "2001-01-01")
    assert tried(read(failure, keys)) == []
    assert "may be a stranger's" in read(failure, keys).advice()[0]


def test_a_library_that_is_written_for_pydantic_1_gets_it(read):
    said = (
        "If you use `@root_validator` with pre=False (the default) you MUST specify `skip_on_failure=True`."
    )
    assert tried(read(traceback(f"PydanticUserError: {said}")))[0] == {"packages.pydantic": "<2"}

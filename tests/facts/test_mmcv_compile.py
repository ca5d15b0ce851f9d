"""The scripts of mmcv's compile hook, run on the host."""

import importlib
from pathlib import Path

import pytest

import knowngood.facts

# No nvcc that is older than -MD can be had, so g++ plays it.
NVCC = """#!/bin/sh
case "$*" in
    --version) echo "Cuda compilation tools, release {release}, V{release}.89"; exit ;;
    *-MD*) [ {release} = 10.2 ] || {{ echo "nvcc fatal   : Unknown option 'MD'"; exit 1; }} ;;
esac
exec g++ -x c++ "$@"
"""


@pytest.fixture(autouse=True)
def importable_scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(knowngood.facts.__file__).parent / "packages/mmcv/compile")


@pytest.mark.parametrize(("release", "for_one_python"), [("9.2", True), ("10.1", True), ("10.2", False)])
def test_an_old_nvcc_compiles_and_an_object_is_shared_only_if_its_headers_are_known(
    tmp_path, monkeypatch, release, for_one_python
):
    script = importlib.import_module("mmcv_compile")
    monkeypatch.setattr(script, "BUILD", tmp_path)
    monkeypatch.setattr(script, "dependencies_hash", lambda flags: "")
    (tmp_path / "nvcc").write_text(NVCC.format(release=release))
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "op.cu").write_text("int one() { return 1; }")
    compiler, unit = (
        script.Compiler(tmp_path),
        script.Unit((f"{tmp_path}/nvcc", "-c"), (f"{tmp_path}/op.cu",)),
    )
    (made,) = compiler.compile(unit)
    assert Path(made) == compiler.slots(unit)[for_one_python]
    assert Path(made).read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("other", "together"),
    [
        ("int g() { return 2; }", True),
        ("int g() { return helper(2); }", False),
        ("int f(int x = 1);", False),
        ("#define min(a, b) a\nint g();", False),
        ("using namespace std;\nint g();", False),
        ("namespace { int n; }", False),
        ('#include "local.hpp"\nint g();', False),
        ("template <typename T, int N> T f(T x) { return x; }", False),
    ],
)
def test_files_share_a_unit_only_if_neither_can_change_the_other(other, together):
    units = importlib.import_module("mmcv_units")
    one = '#include "pytorch_cpp_helper.hpp"\nstatic int helper(long) { return 1; }\nint f();'
    assert (units.group({"a.cpp": one, "b.cpp": other}) == [["a.cpp", "b.cpp"]]) == together

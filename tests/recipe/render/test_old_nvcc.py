"""mmcv's compile script with an nvcc that is older than -MD. None can be had, so g++ plays it."""

import importlib
from pathlib import Path

import pytest

import knowngood.recipe.render

NVCC = """#!/bin/sh
case "$*" in
    --version) echo "Cuda compilation tools, release {release}, V{release}.89"; exit ;;
    *-MD*) [ {release} = 10.2 ] || {{ echo "nvcc fatal   : Unknown option 'MD'"; exit 1; }} ;;
esac
exec g++ -x c++ "$@"
"""


@pytest.mark.parametrize(("release", "for_one_python"), [("9.2", True), ("10.1", True), ("10.2", False)])
def test_it_compiles_and_shares_an_object_only_if_its_headers_are_known(
    tmp_path, monkeypatch, release, for_one_python
):
    monkeypatch.syspath_prepend(Path(knowngood.recipe.render.__file__).parent / "scripts")
    script = importlib.import_module("mmcv_compile")
    monkeypatch.setattr(script, "BUILD", tmp_path)
    monkeypatch.setattr(script, "surroundings", lambda flags: "")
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

"""Choosing OpenMMLab's wheel. The extensions here are ELF files that hold only fatbin headers."""

import struct
import sys
from pathlib import Path

import pytest

from indexes import Index, wheel
from knowngood.core import net
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Indexes
from knowngood.matrix.plan import plan_text
from knowngood.recipe.lock import builds
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target

PAGE = "mm/cu121/torch2.1.0/index.html"


def extension(*sms, ptx=(), cudart="12"):
    codes = [*((2, sm) for sm in sms), *((1, sm) for sm in ptx)]
    entries = b"".join(struct.pack("<H2xIQ12xI", kind, 32, 0, sm) for kind, sm in codes)
    fatbin = struct.pack("<I2xHQ", 0xBA55ED50, 16, len(entries)) + entries
    names = f"\0.nv_fatbin\0.shstrtab\0libcudart.so.{cudart}\0".encode()
    sections = [(0, 0, 0, 0), (1, 1, 64, len(fatbin)), (12, 3, 64 + len(fatbin), len(names))]
    header = b"\x7fELF\2\1\1" + bytes(9)
    header += struct.pack("<HHIQQQIHHHHHH", 3, 62, 1, 0, 0, 64 + len(fatbin + names), 0, 64, 0, 0, 64, 3, 2)
    return header + fatbin + names + b"".join(struct.pack("<II16xQQ24x", *each) for each in sections)


@pytest.fixture
def index():
    index = Index()
    yield index
    index.close()


def offer(index, library, python="cp310"):
    files = {f"mmcv/_ext.{python}-x86_64-linux-gnu.so": library} if library else {}
    needs = ["mmengine>=0.3.0", 'pytest; extra == "tests"']
    return index.add(
        PAGE, *wheel("mmcv", "2.1.0", files, needs, f"{python}-{python}-manylinux1_x86_64"), hashed=False
    )


def choose(index, ops="auto", gpus='gpus = ["A100"]'):
    text = f'{gpus}\n[matrix]\npython = "3.10"\ntorch = "2.1.2"\nmmcv = "2.1.0"\nmmcv_ops = "{ops}"'
    (cell,) = plan_text(text, Path("matrix.toml")).cells
    resolver = Resolver(Target("3.10", 36), Path(sys.executable), None, print)
    return builds.choose(cell, *cell.extensions, "12.1", resolver, Indexes(openmmlab=index.url("mm")))


def test_a_wheel_that_holds_the_architectures_is_taken(index):
    sha256 = offer(index, extension(70, 80))
    choice = choose(index)
    assert (choice.ops, choice.archs, choice.file.sha256) == ("prebuilt", ("7.0", "8.0"), sha256)
    assert (choice.source, choice.requirements) == ("openmmlab:cu121/torch2.1.0", ("mmengine>=0.3.0",))


@pytest.mark.parametrize("ops", ["auto", "prebuilt"])
def test_with_no_gpus_the_wheel_is_taken_and_its_gaps_are_noted(index, ops):
    offer(index, extension(60, 70, 75, 80, 86))
    choice = choose(index, ops, gpus="")
    assert (choice.ops, choice.archs) == ("prebuilt", ("6.0", "7.0", "7.5", "8.0", "8.6"))
    (note,) = choice.notes
    assert "no kernels for 5.0, 9.0" in note and "`gpus`" in note


def test_ptx_fills_a_gap_and_is_recorded(index):
    offer(index, extension(50, 60, 70, 80, ptx=[86]))
    choice = choose(index, gpus="")
    assert (choice.archs, choice.notes) == (("5.0", "6.0", "7.0", "8.0", "8.6+PTX"), ())


@pytest.mark.parametrize("library", [extension(), extension(35)], ids=["cpu ops", "none of torch's"])
def test_with_no_gpus_a_wheel_that_serves_none_is_still_refused(index, library):
    offer(index, library)
    with pytest.raises(CellFailure, match=r"has no (CUDA ops|kernels)"):
        choose(index, "prebuilt", gpus="")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "python", "why"),
    [
        (extension(70, 86), "cp310", "no kernels for 8.0"),
        (extension(), "cp310", "no CUDA ops"),
        (None, "cp310", "no compiled ops"),
        (extension(80, cudart="10.2"), "cp310", "linked to CUDA 10.2"),
        (extension(80), "cp39", "no wheel of mmcv 2.1.0 for Python 3.10"),
    ],
    ids=["architecture", "cpu ops", "no ops", "wrong cuda", "python"],
)
def test_a_wheel_that_does_not_fit_gives_way_to_cuda_ops_from_source(index, library, python, why):
    offer(index, library, python)
    index.add(PAGE, "mmcv-2.1.0.tar.gz", b"an sdist never stands in for the wheel")
    choice = choose(index)
    assert (choice.ops, choice.archs, choice.source) == ("source", ("8.0",), "pypi")
    assert why in choice.notes[0]
    with pytest.raises(CellFailure, match=why):
        choose(index, "prebuilt")


def test_an_unreachable_index_does_not_change_the_recipe(index, monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", ())
    index.mishap = lambda path: 503
    with pytest.raises(HostError, match="503"):
        choose(index)

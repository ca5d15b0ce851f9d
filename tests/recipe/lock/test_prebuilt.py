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
from knowngood.recipe import carried
from knowngood.recipe.lock import builds
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target
from knowngood.recipe.render import render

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
    with pytest.raises(HostError, match="503") as caught:
        choose(index)
    assert 'mmcv_ops = "source"' in caught.value.fix


@pytest.fixture
def lock(index, tmp_path):
    """Locks a stand-in for torch 2.1.2 with these requirements. Every index is the one on loopback."""
    for page, version in (("pypi/torch/", "2.1.2"), ("torch/cu118/torch/", "2.1.2+cu118")):
        index.add(page, *wheel("torch", version))
    for name in ("pip", "setuptools", "numpy"):
        index.add(f"pypi/{name}/", *wheel(name, "1.5"))
    indexes = Indexes(index.url("pypi"), index.url("torch"), wheels=index.url("makers"))

    def made(lines, cuda="12.1"):
        (tmp_path / "r.txt").write_text(lines)
        block = f'python = "3.10"\ntorch = "2.1.2"\ntorchvision = "none"\ncuda = "{cuda}"'
        text = f'gpus = ["A100"]\nrequirements = "r.txt"\nresolve_as_of = "latest"\n[matrix]\n{block}'
        (cell,) = plan_text(text, tmp_path / "matrix.toml").cells
        found = make_lock(cell, indexes, print, tmp_path / "matrix.toml")
        files = render(cell, found) | carried.gather(found, cell, tmp_path / "matrix.toml", indexes, print)
        return {pin.name: (pin.version, pin.source) for pin in found.installed()}, files

    return made


@pytest.mark.slow
def test_packages_that_pypi_lacks_come_from_their_makers_page_for_the_cell(index, lock):
    offers = [
        ("0.3.0+pt21cu121", 80),
        ("0.4.0+pt21cu121", 80),
        ("0.5.0+pt21cu121", 90),
        ("0.6.0+pt22cu121", 80),
    ]
    for version, sm in offers:
        index.add("makers/", *wheel("pyg_lib", version, {"libpyg.so": extension(sm, cudart="")}))
    index.add("makers/", *wheel("detectron2", "0.6+cu121", {"detectron2/_C.so": extension(80, cudart="")}))
    page = "-f https://data.pyg.org/whl/torch-1.13.0+cu117.html\n"
    pins, files = lock(f"{page}pyg_lib\ndetectron2")
    assert (pins["pyg-lib"], pins["detectron2"]) == (("0.4.0+pt21cu121", "maker"), ("0.6+cu121", "maker"))
    assert sum(name.endswith(".whl") for name in files) == 2
    assert lock(f"{page}pyg_lib==0.3.0+pt113cu117")[0]["pyg-lib"][0] == "0.3.0+pt21cu121"
    with pytest.raises(CellFailure, match=r"no wheel of its maker fits: .* has no kernels for 8\.0"):
        lock("pyg_lib>0.4.0")


@pytest.mark.slow
def test_xformers_comes_from_pytorchs_index_where_pypis_is_for_another_cuda(index, lock):
    index.add("pypi/xformers/", *wheel("xformers", "0.0.23.post1", {"xformers/_C.so": extension(80)}))
    assert lock("xformers")[0]["xformers"] == ("0.0.23.post1", "pypi")
    index.add("torch/cu118/xformers/", *wheel("xformers", "0.0.23.post1+cu118"))
    pins, files = lock("xformers", "11.8")
    assert pins["xformers"] == ("0.0.23.post1+cu118", "torch:cu118")
    assert b'packages-index.txt --default-index "$TORCH_INDEX/cu118"' in files["Dockerfile"]
    index.add("pypi/xformers/", *wheel("xformers", "0.0.23.post2", {"xformers/_C.so": extension(80)}))
    with pytest.raises(CellFailure, match="linked to CUDA 12, and PyTorch's index has no cu118 wheel"):
        lock("xformers", "11.8")

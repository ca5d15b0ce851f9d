"""The mmcv builder on a real engine and compiler, with an mmcv of three small files."""

import io
import json
import sys
import tarfile
import uuid
from pathlib import Path

import pytest

from containers import output_of
from indexes import wheel
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target

SETUP = """
import glob, setuptools
ops = [setuptools.Extension("mmcv._ext", glob.glob("mmcv/ops/csrc/*.cpp"))]
setuptools.setup(name="mmcv", version="2.1.0", packages=["mmcv"], ext_modules=%s)
"""
BINDINGS = """
#include <Python.h>
long one(); long two();
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ext"};
PyMODINIT_FUNC PyInit__ext() {
  PyObject* made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "value", 1000 * PY_MINOR_VERSION + one() + two());
  return made;
}
"""


def offer_mmcv(tiny, header="#define ONE 1", two="long two() { return 20; }", ops="ops"):
    files = {
        "setup.py": SETUP % ops,
        "PKG-INFO": "Metadata-Version: 2.1\nName: mmcv\nVersion: 2.1.0\n",
        "mmcv.egg-info/requires.txt": "\n[all]\npytest\n",
        "mmcv/__init__.py": "",
        "mmcv/ops/csrc/one.hpp": f"// {uuid.uuid5(uuid.NAMESPACE_URL, tiny.versions[0])}\n{header}\n",
        "mmcv/ops/csrc/one.cpp": '#include "one.hpp"\nlong one() { return ONE; }',
        "mmcv/ops/csrc/two.cpp": two,
        "mmcv/ops/csrc/pybind.cpp": BINDINGS,
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as sdist:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"mmcv-2.1.0/{name}")
            entry.size = len(text)
            sdist.addfile(entry, io.BytesIO(text.encode()))
    tiny.index.pages.pop("/pypi/mmcv/", None)
    tiny.index.add("pypi/mmcv/", "mmcv-2.1.0.tar.gz", data.getvalue())


@pytest.fixture
def mirror(tiny):
    return with_build_tools(tiny)


def with_build_tools(tiny):
    """Gives the loopback index links to the real tools that a build of mmcv needs."""
    names = ["pip", "setuptools", "wheel", "packaging"]
    resolver = Resolver(Target("3.9", 36), Path(sys.executable), None, print)
    for file in resolver.resolve(names, ["setuptools<59"], "2024-01-01").values():
        tiny.index.link(f"pypi/{file.name}/", file.filename, file.url, file.sha256)
    return tiny


def value(client, image):
    code = "import mmcv._ext as e; print(e.value)"
    return int(output_of(client, image, "python", "-c", code))


def logs(tiny):
    return [(tiny.folder / "results" / result.log).read_text() for result in tiny.results("build")]


def test_objects_are_reused_only_for_the_same_source_and_the_wheel_serves_as_a_prebuilt_one(mirror, client):
    version = mirror.release()
    offer_mmcv(mirror)
    mirror.matrix(version, python='["3.10", "3.11"]', more='mmcv = "2.1.0"\nmmcv_ops = "cpu"')
    images = mirror.run("build", "--jobs", "1").stdout.split()
    assert [value(client, image) for image in images] == [10021, 11021]
    assert sorted(
        line for log in logs(mirror) for line in ("0 of 3", "2 of 3") if f"{line} files are cached" in log
    ) == ["0 of 3", "2 of 3"]

    offer_mmcv(mirror, header="#define ONE 5")
    mirror.matrix(version, more='mmcv = "2.1.0"\nmmcv_ops = "cpu"')
    exported = mirror.folder / mirror.run("wheel", "--relock", "--out", "wheels").stdout.strip()
    assert value(client, images[0]) == 10025

    mirror.index.add("mm/cpu/torch0.999.0/index.html", exported.name, exported.read_bytes(), hashed=False)
    mirror.env["KNOWNGOOD_OPENMMLAB_INDEX"] = mirror.index.url("mm")
    mirror.matrix(version, more='mmcv = "2.1.0"\nmmcv_ops = "prebuilt"')
    image = mirror.run("build").stdout.strip()
    assert value(client, image) == 10025
    lock = json.loads((mirror.folder / "dockerfiles" / image.partition(":")[2] / "lock.json").read_text())
    assert [pin["source"] for pin in lock["pins"] if pin["name"] == "mmcv"] == ["openmmlab:cpu/torch0.999.0"]


def test_an_mmcv_without_working_ops_is_a_failed_build(mirror):
    mirror.matrix(mirror.release(), more='mmcv = "2.1.0"\nmmcv_ops = "cpu"')
    for broken, reason in [
        ({"ops": "[]"}, "found no ops"),
        ({"two": "long two() { return nonesuch; }"}, "nonesuch"),
        ({"two": ""}, "ops do not load"),
    ]:
        offer_mmcv(mirror, **broken)
        shown = mirror.run("run", "--relock").stdout
        (row,) = mirror.rows()
        assert (row["status"], row["image"]) == ("failed", None)
        assert reason in row["reason"]
        assert row["log"] in shown
    before = mirror.results()
    mirror.run("run", "--require-level", "cpu", status=1)
    assert mirror.results() == before


@pytest.fixture
def devel_image(client, mirror):
    """Stands in for NVIDIA's: it has g++, as images of torch 2 do, a made-up CUDA runtime, and no nvcc."""
    mirror.matrix(mirror.release(major=2))
    image = mirror.run("build").stdout.strip()
    script = (
        "mkdir -p /usr/local/cuda/lib64 && cp -L /usr/lib/*/libz.so.1 /usr/local/cuda/lib64/libcudart.so.11.0"
    )
    container = client.containers.run(image, ["sh", "-c", script], detach=True, network_mode="none")
    assert container.wait()["StatusCode"] == 0
    name = f"stand-in-{uuid.uuid4().hex}:devel"
    container.commit(*name.split(":"))
    container.remove()
    yield name
    client.api.remove_image(name, force=True)


def test_for_cuda_11_the_compile_runs_in_the_devel_image_and_its_runtime_comes_along(
    mirror, client, devel_image
):
    offer = 'ops if glob.glob("/usr/local/cuda") and __import__("os").environ["FORCE_CUDA"] else []'
    version = mirror.release("cu118")
    mirror.index.add("pypi/torch/", *wheel("torch", version))
    offer_mmcv(mirror, ops=offer)
    (mirror.folder / "matrix.toml").write_text(
        f'gpus = ["A100"]\n[matrix]\npython = "3.10"\ntorch = "{version}"\ntorchvision = "none"\n'
        f'cuda = "11.8"\nmmcv = "2.1.0"\nmmcv_ops = "source"\ndevel_image = "{devel_image}"\n'
    )
    image = mirror.run("build").stdout.strip()
    assert value(client, image) == 10021
    listed = output_of(client, image, "sh", "-c", "ls /usr/local /usr/local/lib").split()
    assert b"libcudart.so.11.0" in listed and b"cuda" not in listed


def test_a_package_with_no_wheel_is_compiled_outside_the_image(tiny, client):
    tiny.env["KNOWNGOOD_PYPI_INDEX"] = ""
    tiny.matrix(tiny.release(), more='packages = { crcmod = "1.7" }\nresolve_as_of = "2023-06-01"')
    image = tiny.run("build").stdout.strip()
    script = "python -c 'import crcmod._crcfunext' && ! command -v gcc && echo fine"
    assert output_of(client, image, "sh", "-c", script) == b"fine\n"

"""A project on a private index, from its requirements to a tested cell."""

from backends.images.test_mmcv import with_build_tools
from backends.places import SUITE, each_of, place  # noqa: F401 (a fixture)
from backends.test_projects import fill, write
from indexes import wheel

SETUP = """
import setuptools, helper
open("mine.py", "w").write(f"built_by = {helper.owner!r}")
setuptools.setup(name="mine", version="1", py_modules=["mine"], install_requires=["inner"])
"""
CHECK = """
[[smoke.check]]
name = "ours"
command = ["python", "-c", "import inner, mine; assert inner.owner == mine.built_by == 'private'"]
"""


@each_of("docker", "folder")
def test_a_build_and_its_dependencies_get_the_private_packages(name, place):  # noqa: F811
    here = place(name)
    tiny = with_build_tools(here.tiny)
    tiny.release(files=SUITE)
    for package in ("helper", "inner"):
        for index, version in (("private", "1.0"), ("pypi", "9.0")):
            files = {f"{package}.py": f"owner = {index!r}"}
            tiny.index.add(f"{index}/{package}/", *wheel(package, version, files))
    fill(tiny.folder / "ops", {"setup.py": SETUP, "mine.py": ""})
    top = (
        f'index_url = "{tiny.index.url("private")}"\n[package.mine]\npath = "ops"\nbuild_requires = "helper"'
    )
    write(tiny, top, smoke=CHECK)
    here.run("--require-level=cpu")
    assert here.row()["installed"]["inner"] == "1.0"

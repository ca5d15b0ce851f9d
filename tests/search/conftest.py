"""Searches over made-up releases. Their torch and suite are stand-ins, and the user's check really runs."""

import json

import pytest

from backends.places import place  # noqa: F401 (a fixture)
from indexes import wheel

CHECK = """
[[smoke.check]]
name = "works"
command = ["python", "-c", "import widget; widget.work()"]
levels = ["cpu"]
"""
BEHAVIOURS = {
    "good": "def work(): pass",
    "bad": "def work(): raise ValueError('wrong values')",
    "other": "def work(): raise KeyError('something else')",
    "alias": "import numpy\ndef work(): numpy.float",
}


class Project:
    def __init__(self, place):  # noqa: F811
        self.place, self.tiny = place, place.tiny

    def release(self, version, behaviour, name="widget", requires=(), **listing):
        files = {f"{name}/__init__.py": BEHAVIOURS.get(behaviour, behaviour)}
        self.tiny.index.add(f"pypi/{name}/", *wheel(name, version, files, requires), **listing)

    def releases(self, *behaviours):
        """As 1.0, 2.0 and so on."""
        for number, behaviour in enumerate(behaviours, 1):
            self.release(f"{number}.0", behaviour)

    def write(self, packages='widget = "*"', top=""):
        self.place.write(smoke=CHECK)
        file = self.tiny.folder / "matrix.toml"
        file.write_text(
            f"{top}\n" + file.read_text().replace("[smoke]", f"packages = {{ {packages} }}\n[smoke]")
        )

    def run(self, *arguments, status=0):
        return self.tiny.run(*arguments, *self.place.options, status=status)

    def answer(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def visited(self):
        return json.loads(self.tiny.run("table", "--visited", "--format", "json").stdout)["cells"]


@pytest.fixture
def project(place):  # noqa: F811
    """Call with a name in PLACES. Only a test that is marked ``engine`` can reach Docker."""
    return lambda name="folder": Project(place(name))

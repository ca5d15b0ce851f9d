"""`compare` and `bisect --compare`, with the real suite and hooks, on made-up releases and an empty torch."""

import json

import pytest

from backends.places import each_of, place  # noqa: F401 (a fixture)
from indexes import wheel
from knowngood.evidence import comparison

WIDGET = """
import time
def score(): return {score}
def load(text): return {load}
def work(): time.sleep({sleep}); return len(b"x" * {megabytes} * 10**6)
"""
USUAL = {"score": 0.5, "load": "int(text)", "sleep": 0, "megabytes": 1}
SCRIPTS = {
    "prints.py": "import random, widget\nprint('score', widget.score(), 'draw', random.random())",
    "works.py": "import widget\nwidget.work()",
    "saves.py": """
import os, widget
open(os.environ["KNOWNGOOD_OUT"] + "/saved", "wb").write(b"7" + b" " * (17 << 20))
if "KNOWNGOOD_BASELINE" in os.environ:
    print(widget.load(open(os.environ["KNOWNGOOD_BASELINE"] + "/saved").read()))
""",
    "chance.py": "import os\nprint('score', int.from_bytes(os.urandom(4), 'big'))",
}


class Project:
    def __init__(self, place, releases):  # noqa: F811
        self.place, self.tiny = place, place.tiny
        self.torch = self.tiny.release()
        for version, changes in releases.items():
            files = {"widget/__init__.py": WIDGET.format(**USUAL | changes)}
            self.tiny.index.add("pypi/widget/", *wheel("widget", version, files))
        for name, text in SCRIPTS.items():
            (self.tiny.folder / name).write_text(text)

    def write(self, *names, versions=("1.0", "2.0"), more=""):
        checks = (
            f'[[smoke.check]]\nname = "{it}"\ncommand = "python {it}.py"\nfiles = ["{it}.py"]\n{more}\n'
            for it in names
        )
        self.tiny.matrix(
            self.torch, more=f"packages = {{ widget = {list(versions)} }}", smoke="".join(checks)
        )

    def run(self, *arguments, status):
        return self.tiny.run(*arguments, *self.place.options, status=status)

    def answer(self, *arguments, status):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)


def found(answer):
    return [(it["check"], it["kind"], it["before"], it["after"]) for it in answer["differences"]]


@each_of("docker")
def test_a_container_gets_the_baselines_files_and_gives_back_its_trace(place, name):  # noqa: F811
    project = Project(place(name), {"1.0": {}})
    (project.tiny.folder / "saves.py").write_text(SCRIPTS["saves.py"].replace("17 << 20", "0"))
    project.write("saves", versions=["1.0"])
    answer = project.answer("compare", "*", "*", "--kind=value", status=0)
    assert answer["checks"][0]["values"] == 3  # The line that it printed, its number, and that in its file.


def test_values_outcomes_and_noise_are_told_apart_stored_merged_and_published(place, tmp_path_factory):  # noqa: F811
    project = Project(place("folder"), {"1.0": {}, "2.0": {"score": 0.6, "load": "1 / 0"}})
    project.write("prints", "saves", "chance")
    answer = project.answer("compare", "*widget1.0*", "*widget2.0*", "--kind=value", status=1)
    assert answer["changed"] == {"widget": ["1.0", "2.0"]}
    assert found(answer) == [("prints", "value", 0.5, 0.6), ("saves", "outcome", "passed", "failed")]
    assert answer["differences"][0]["began"] == "what prints.py:2 prints"
    assert "ZeroDivisionError" in answer["differences"][1]["detail"]
    ((check, kind, reason),) = (each.values() for each in answer["undecided"])
    assert (check, kind) == ("chance", "value") and "not repeatable" in reason
    assert project.tiny.results("smoke") == []  # A comparison takes no green away, and gives none.

    folder, other = project.tiny.folder, tmp_path_factory.mktemp("other")
    (folder / "results/comparisons").rename(other / "comparisons")
    for _ in range(2):
        project.tiny.run("merge", str(other))
    assert len(comparison.load(folder / "results")) == 1

    def published():
        project.tiny.run("publish", "--out", "site")
        return [
            check["name"] for check in json.loads((folder / "site/comparisons.json").read_text())[0]["checks"]
        ]

    assert published() == ["prints", "saves", "chance"]
    (folder / "prints.py").write_text("")
    assert published() == ["saves", "chance"]


def test_a_check_that_one_cell_cannot_run_is_undecided(place):  # noqa: F811
    project = Project(place("folder"), {"1.0": {}})
    project.write("prints", versions=["1.0", "none"], more='only_with = "widget"')
    answer = project.answer("compare", "*widget1.0*", "*notorchvision", status=1)
    assert answer["differences"] == [] and "runs only with widget" in answer["undecided"][0]["reason"]


def test_bisect_names_the_first_release_that_differs_and_remembers_it(place):  # noqa: F811
    slow = {"sleep": 0.2, "megabytes": 100}
    project = Project(place("folder"), {"1.0": {}, "2.0": {}, "3.0": slow})
    project.write("works", versions=["1.0"])
    arguments = ("bisect", "widget", "1.0", "3.0", "--check=works", "--compare", "--kind=memory")
    answer = project.answer(*arguments, status=0)
    assert (answer["before"]["version"], answer["after"]["version"]) == ("2.0", "3.0")
    ((_, kind, before, after),) = found(answer)
    assert kind == "memory" and 90e6 < after - before < 110e6
    text = project.run(*arguments, status=0).stdout
    assert "works began to differ from 1.0 in widget 3.0" in text and "0 cells tested now" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("*widget3*", "*widget2*"), "matches no cell"),
        (("*widget1*", "py3*"), "matches 2 cells"),
        (("*widget1*", "*widget2*", "--check=print"), "Did you mean 'prints'?"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(tmp_path, arguments, message):
    from click.testing import CliRunner

    from knowngood.cli import cli
    from knowngood.core.errors import InputError

    (tmp_path / "matrix.toml").write_text(
        '[matrix]\npython = "3.10"\ntorch = "2.1.2"\npackages = { widget = ["1.0", "2.0"] }\n'
        '[[smoke.check]]\nname = "prints"\ncommand = "true"\n'
    )
    error = CliRunner().invoke(cli, ["compare", *arguments, "-f", str(tmp_path / "matrix.toml")]).exception
    assert isinstance(error, InputError) and message in f"{error.message} {error.fix}"

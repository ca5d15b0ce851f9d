import json
import signal

import pytest

from backends.places import each_of
from tiny import wait_for

BISECT = ("bisect", "widget", "1.0", "8.0", "--check", "works")


def sides(answer):
    return [(answer[side]["version"], answer[side]["status"]) for side in ("before", "after")]


@each_of("folder", "docker", "folder under Slurm")
def test_it_finds_the_release_that_broke_it_and_a_repeat_tests_nothing(project, name):
    project = project(name)
    project.releases("good", "good", "bad", "bad")
    project.write()
    bisect = ("bisect", "widget", "1.0", "4.0", "--check", "works", "--level", "cpu")
    answer = project.answer(*bisect)
    assert sides(answer) == [("2.0", "passed"), ("3.0", "failed")]
    assert (answer["changed"], answer["skipped"], answer["tested"]) == ({"widget": ["2.0", "3.0"]}, [], 4)
    results = len(project.tiny.results())
    assert project.answer(*bisect) == answer | {"tested": 0}
    assert len(project.tiny.results()) == results


def test_it_finds_a_mend_names_what_moved_along_and_gives_no_green(project):
    project = project()
    project.releases(*["bad"] * 5)
    project.release("1.0", "", "helper")
    for version in ("6.0", "7.0", "8.0"):
        project.release(version, "good", requires=["helper"])
    project.release("5.5", "other", yanked=True)
    project.release("6.0rc1", "other")
    project.write()
    text = project.run("bisect", "widget", "8.0", "1.0", "--check", "works").stdout
    assert "works was mended in widget 6.0, at cpu." in text
    assert "helper  - -> 1.0" in text and "Skipped" not in text
    assert "5 cells tested now, of 8." in text

    # One check has passed, which proves no cell.
    rows = [row for row in project.visited() if "widget" in row["packages"]]
    assert len(rows) == 5 and {row["status"] for row in rows} == {"failed", "not-run"}
    assert len({row["id"].partition("asof")[2] for row in rows}) == 1
    project.tiny.run("pick", "--visited", "--install", status=1)
    project.tiny.run("publish", "--visited", "--out", "site")
    assert all(row["id"] in (project.tiny.folder / "site/index.html").read_text() for row in rows)


def test_releases_that_give_no_outcome_are_listed_and_widen_the_answer(project):
    project = project()
    project.releases("good", "good", "other")
    project.release("4.0", "good", requires=["nowhere"])
    flaky = "import os\ndef work():\n  if not os.path.exists(MARK): open(MARK, 'w'); raise ValueError('x')"
    project.release("5.0", f"MARK = {str(project.tiny.folder / 'mark')!r}\n{flaky}")
    project.release("6.0", "bad")
    project.write()
    bisect = ("bisect", "widget", "1.0", "6.0", "--check", "works")
    answer = project.answer(*bisect)
    assert sides(answer) == [("2.0", "passed"), ("6.0", "failed")]
    assert answer["skipped"] == ["3.0", "4.0", "5.0"]
    text = project.run(*bisect).stdout
    assert "broke after widget 2.0 and by 6.0" in text
    assert "3.0  failed in another way" in text and "5.0  flaky" in text


def test_a_check_with_only_with_is_bisected_in_a_cell_that_has_its_package(project):
    project = project()
    project.releases("good", "bad")
    project.release("1.0", "", "helper")
    project.write('widget = "*", helper = ["none", "1.0"]')
    file = project.tiny.folder / "matrix.toml"
    file.write_text(file.read_text().replace('name = "works"', 'name = "works"\nonly_with = "helper"'))
    answer = project.answer("bisect", "widget", "1.0", "2.0", "--check", "works")
    assert sides(answer) == [("1.0", "passed"), ("2.0", "failed")] and "helper" in answer["after"]["id"]


def test_ends_that_agree_are_a_negative_answer(project):
    project = project()
    project.releases(*["good"] * 8)
    project.write()
    done = project.run(*BISECT, "--json", status=1)
    assert "at both ends" in done.stderr
    assert [json.loads(done.stdout)[key] for key in ("before", "after", "tested")] == [None, None, 2]


def test_an_error_of_the_host_stops_it_and_it_resumes(project):
    project = project()
    project.releases(*["good"] * 5, *["bad"] * 3)
    project.write()
    project.tiny.index.mishap = lambda path: 403 if "widget-4.0" in path else None
    assert "says nothing about the cell" in project.run(*BISECT, status=3).stderr
    project.tiny.index.mishap = lambda path: None
    answer = project.answer(*BISECT)
    assert (sides(answer), answer["tested"]) == ([("5.0", "passed"), ("6.0", "failed")], 3)


def test_an_interrupted_search_resumes(project):
    project = project()
    project.releases(*["good"] * 5, *["bad"] * 3)
    project.write()
    process = project.tiny.start(*BISECT, *project.place.options)
    wait_for(lambda: project.tiny.results("smoke"), process)
    process.send_signal(signal.SIGINT)
    process.communicate()
    answer = project.answer(*BISECT)
    assert sides(answer) == [("5.0", "passed"), ("6.0", "failed")] and answer["tested"] < 5


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("widget 1.0 9.0 --check works", "The nearest is 2.0"),
        ("widget 1.0 1.0.0 --check works", "both ends"),
        ("widget 1.0 2.0 --check wroks", "works"),
        ("wigdet 1.0 2.0 --check works", "the package index has no wigdet"),
        ("widget 1.0 >=2 --check works", "not a release"),
        ("widget 1.0 2.0 --check works --level gpu", "does not run at gpu"),
        ("widget 1.0 2.0 --check works -f absent.toml", "absent.toml"),
        ("torchvision 0.1 0.2 --check works", "Bisect torch"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused_before_any_build(project, words, said):
    project = project()
    project.releases("good", "bad")
    project.write()
    assert said in project.run("bisect", *words.split(), status=2).stderr
    assert project.tiny.results() == []

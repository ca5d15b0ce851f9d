import shlex
import shutil
import subprocess

from backends.places import each_of

FIND = ("find", "--vary", "widget")


def built(answer):
    return [step["id"] for step in answer["tried"] if step["built"]]


@each_of("folder", "docker")
def test_it_stops_at_the_newest_that_passes_and_a_repeat_tests_nothing(project, name):
    project = project(name)
    project.releases("good", "good", "bad", "good")
    project.write('widget = "<4"')
    answer = project.answer(*FIND)
    assert (answer["packages"], answer["tested"], answer["status"]) == ({"widget": "2.0"}, 2, "cpu-only")
    (step,) = answer["tried"]
    assert "widget3.0" in step["id"] and "wrong values" in step["reason"]
    assert bool(answer["image"]) == (name == "docker")
    assert project.answer(*FIND) == answer | {"tested": 0}

    # The block that it prints is the proven cell.
    file = project.tiny.folder / "matrix.toml"
    file.write_text(f"{answer['block']}\n[smoke]{file.read_text().partition('[smoke]')[2]}")
    assert [(row["id"], row["status"]) for row in project.tiny.rows()] == [(answer["id"], "cpu-only")]


def test_the_last_line_installs_what_was_proven(project):
    project = project()
    project.releases("good", "bad")
    project.write()
    words = shlex.split(project.run(*FIND).stdout.splitlines()[-1])
    subprocess.run(words, cwd=project.tiny.folder, env=project.tiny.environment(), check=True)
    (installed,) = project.tiny.folder.glob("venv-*/lib/*/site-packages/widget-*")
    assert installed.name == "widget-1.0.dist-info"


def test_it_tries_the_remedy_next_and_builds_nothing_that_the_cause_dooms(project):
    project = project()
    project.release("1.23.5", "float = float", "numpy")
    project.release("1.24.0", "", "numpy")
    project.releases("alias", "import numpy\ndef work(): numpy.float; raise ValueError")
    project.write()
    answer = project.answer(*FIND)
    assert answer["packages"] == {"numpy": "1.23.5", "widget": "1.0"}
    assert (answer["tested"], [step["built"] for step in answer["tried"]]) == (3, [True, True, False])
    assert "numpy<1.24" in answer["tried"][2]["reason"]


def test_a_remedy_never_leaves_the_users_range(project):
    project = project()
    project.release("1.23.5", "float = float", "numpy")
    project.release("1.24.0", "", "numpy")
    project.releases("alias")
    project.write('widget = "*", numpy = ">=1.24"')
    answer = project.answer(*FIND, status=1)
    assert (answer["id"], answer["tested"]) == (None, 1)


def test_max_builds_bounds_it_and_the_next_search_goes_on(project):
    project = project()
    project.releases("good", "bad", "bad")
    project.write()
    assert "--max-builds" in project.run(*FIND, "--max-builds", "2", status=1).stderr
    assert len(project.tiny.results("build")) == 2
    answer = project.answer(*FIND, "--max-builds", "1")
    assert (answer["packages"], answer["tested"], len(built(answer))) == ({"widget": "1.0"}, 1, 2)
    assert project.answer(*FIND, "--retest")["tested"] == 3


def test_a_flaky_cell_is_no_answer(project):
    project = project()
    flaky = "import os\ndef work():\n  if not os.path.exists(MARK): open(MARK, 'w'); raise ValueError('x')"
    project.release("1.0", "good")
    project.release("2.0", f"MARK = {str(project.tiny.folder / 'mark')!r}\n{flaky}")
    project.write()
    assert project.answer(*FIND)["packages"] == {"widget": "1.0"}
    assert project.answer(*FIND)["packages"] == {"widget": "1.0"}


def test_the_one_check_of_a_bisection_is_no_proof(project):
    project = project()
    project.releases("bad", "good")
    project.write(top='resolve_as_of = "latest"')
    passed = project.answer("bisect", "widget", "1.0", "2.0", "--check", "works")["after"]["id"]
    answer = project.answer(*FIND)
    assert (answer["id"], answer["tested"]) == (passed, 1)


def test_a_gpu_that_the_host_lacks_is_never_answered_from_the_cpu(project):
    project = project()
    project.releases("good")
    project.write()
    assert project.answer(*FIND)["id"]
    answer = project.answer(*FIND, "--gpu", "A100", status=1)
    assert (answer["id"], answer["tested"]) == (None, 0)


def test_only_the_levels_that_the_answer_needs_are_tested(project):
    project = project()

    def levels_tested(checks, *options, status):
        shutil.rmtree(project.tiny.folder / "results", ignore_errors=True)
        project.place.write(["cpu", "multi-cpu", "multi-node-cpu"], f"[[smoke.check]]\n{checks}")
        project.run("fix", *options, status=status)
        return {result.level for result in project.tiny.results("smoke")}

    full_disk = (
        'name = "a"\ncommand = ["sh", "-c", "echo OSError: [Errno 28] No space left on device; false"]'
    )
    assert levels_tested(full_disk, status=3) == {"cpu"}
    no_data = 'name = "a"\ncommand = "true"\ndata = { tiny = "absent" }'
    assert levels_tested(no_data, "--level=cpu", status=1) == {"cpu"}
    elsewhere = 'name = "a"\ncommand = "true"\nlevels = ["multi-cpu"]'
    assert levels_tested(elsewhere, "--level=cpu", status=0) == {"cpu", "multi-cpu"}

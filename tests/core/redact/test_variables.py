"""A secret of `[smoke] env` decides whether evidence is current, and is shown nowhere."""

import json
import pickle
import subprocess
import sys

import msgspec
import pytest

from indexes import wheel
from knowngood.backends.ray.tasks import PackedJob
from knowngood.cli.table import FORMATS
from knowngood.core.model import SmokeSettings
from knowngood.evidence import store
from knowngood.evidence.record import RunSettings
from knowngood.trials.job import make_job
from publish.samples import Project, snapshot
from trials.stand_ins import SUBJECT, trial_at

SECRET = "zebra/quilt"
ENV = {"API_TOKEN": SECRET, "GREETING": "hello"}
MATRIX = '[matrix]\npython = "3.10"\ntorch = "2.1.2"\n[smoke.env]\nGREETING = "hello"\nAPI_TOKEN = "{}"'


def rows(project):
    return json.loads(project.knowngood("table", "--format", "json").stdout)["cells"]


def files(folder):
    return b"\n".join(filter(None, snapshot(folder).values())).decode()


def write_as_released(project):
    """The first release stored the values themselves."""
    for path in project.plan.results_dir.glob("*/*-cpu-*.json"):
        result = store.decode(path.read_bytes())
        path.unlink()
        store.save(project.plan.results_dir, msgspec.structs.replace(result, settings=RunSettings(env=ENV)))


@pytest.mark.parametrize("released", [False, True], ids=["digest", "plain"])
def test_a_result_is_current_until_the_secret_changes(tmp_path, released):
    project = Project(tmp_path, MATRIX.format(SECRET))
    project.test(project.cells[0])
    if released:
        write_as_released(project)
    assert ("quilt" in files(tmp_path / "results")) is released
    (row,) = rows(project)
    assert row["status"] == "cpu-only"
    assert row["evidence"][0]["settings"]["env"] == ENV | {"API_TOKEN": "[withheld]"}

    recorded = store.load(project.plan.results_dir)[-1].settings.env["API_TOKEN"]
    for other in {"zebra/quill", "[withheld]", recorded} - {SECRET}:
        (tmp_path / "matrix.toml").write_text(MATRIX.format(other))
        (row,) = rows(project)
        assert (row["status"], row["reason"]) == ("stale", "tested with another [smoke] env")
        assert "quilt" not in json.dumps(row)


def test_a_released_result_shows_its_secret_in_no_format(tmp_path):
    project = Project(tmp_path, MATRIX.format(SECRET))
    project.test(project.cells[0], outcomes=["failed", "failed"], detail=f"cannot log in with {SECRET}")
    write_as_released(project)
    for format in FORMATS:
        shown = project.knowngood("table", "--format", format).stdout
        assert "[redacted]" in shown and "quilt" not in shown, format
    assert project.publish().returncode == 0
    assert "quilt" not in files(project.site)


def test_pick_takes_a_secret_from_the_shell_even_if_the_table_holds_it(tmp_path):
    project = Project(tmp_path, MATRIX.format(SECRET))
    project.test(project.cells[0])
    table = project.knowngood("table", "--format", "json").stdout
    (tmp_path / "old.json").write_text(table.replace("[withheld]", SECRET))
    done = project.knowngood("pick", "--from", "old.json", "--level", "cpu", "--json")
    assert json.loads(done.stdout)["run"][-5:-1] == ["-e", "API_TOKEN", "-e", "GREETING=hello"]
    assert "ran with API_TOKEN set" in done.stderr and "quilt" not in done.stdout + done.stderr


def test_a_node_of_a_cluster_learns_the_secrets_from_the_job(tmp_path):
    job = make_job(SUBJECT, trial_at("cpu"), SmokeSettings(env=tuple(ENV.items())), tmp_path, {})
    node = """
import pathlib, pickle, sys
from knowngood.backends.local.process import run_process
from knowngood.trials.output import Capture
job = pickle.load(sys.stdin.buffer).unpack(pathlib.Path())
command = ["/bin/sh", "-c", "echo $GREETING $API_TOKEN"]
print(run_process(command, job.env, pathlib.Path(), 60, Capture(pathlib.Path("log"))).excerpt)
"""
    said = subprocess.check_output(
        [sys.executable, "-c", node], input=pickle.dumps(PackedJob.of(job)), cwd=tmp_path
    )
    assert said == (tmp_path / "log").read_bytes() == b"hello [redacted]\n"


def test_a_secret_that_a_check_prints_is_nowhere(tiny):
    version = tiny.release()
    code = 'import os\nprint(dict(os.environ))\nraise RuntimeError("bad key " + os.environ["API_TOKEN"])'
    tiny.index.pages["/torch/cpu/torch/"].clear()
    tiny.index.add("torch/cpu/torch/", *wheel("torch", f"{version}+cpu", {"torch/__init__.py": code}))
    tiny.matrix(version, smoke=f'env = {{ API_TOKEN = "{SECRET}" }}')
    done = tiny.run("run")
    (row,) = tiny.rows()
    assert row["status"] == "failed" and "bad key [redacted]" in row["reason"] + row["excerpt"]
    assert "bad key [redacted]" in (tiny.folder / row["log"]).read_text()
    assert "quilt" not in done.stdout + done.stderr + files(tiny.folder / "results")

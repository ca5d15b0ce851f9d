"""What is particular to Slurm, on two real nodes with no accounting."""

import re
import signal
import time

import pytest

from backends.places import place  # noqa: F401 (a fixture)
from knowngood.backends.slurm import queue
from runtimes import on_path
from tiny import finish, wait_for


@pytest.fixture
def here(place):  # noqa: F811
    return place("folder under Slurm")


def start_and_wait(here, slurm, seconds, *options):
    here.write(smoke=f'env = {{ TINY_SLEEP = "{seconds}" }}')
    process = here.tiny.start("run", *(options or here.options))
    wait_for(lambda: slurm.jobs("RUNNING"), process)
    return process, slurm.jobs("RUNNING")[0]


def test_a_refusal_is_quoted_before_anything_is_built(here):
    here.write()
    said = here.tiny.run("run", "--backend=folder", "--slurm=--partition=nonesuch", status=3).stderr
    assert "Invalid partition name specified" in said
    assert here.tiny.results() == []


def test_gpus_can_be_asked_for_by_task(slurm, monkeypatch):
    monkeypatch.setenv("PATH", on_path(slurm.programs)["PATH"])
    queue.check(["--gpus-per-task=1"])
    slurm.run("sbatch", "--gpus-per-task=1", *queue.shape(2), "--test-only", "--wrap=true")
    with pytest.raises(queue.Refused):
        queue.check(["--gpus-per-task=3"])


def test_a_level_that_the_cluster_cannot_offer_is_not_run_and_not_asked_for_again(here, slurm):
    here.write(["cpu", "multi-node-cpu", "gpu"])
    options = ["--backend=folder", "--slurm=-p single"]
    states = re.findall(r"\S+: job \d+ .*", here.tiny.run("run", *options).stderr)
    assert states and len(states) == len(set(states))
    row = here.row()
    assert row["status"] == "cpu-only"
    # Slurm has two names for this refusal, and shows the one that was set last.
    assert re.search("never start.*Partition(NodeLimit|Config)", row["level_reasons"]["multi-node-cpu"])
    assert "was given no GPU" in row["level_reasons"]["gpu"]
    before = here.tiny.results()
    here.tiny.run("run", *options)
    assert here.tiny.results() == before and not slurm.jobs()
    here.run()
    assert here.row()["levels"]["multi-node-cpu"] == "passed"


@pytest.mark.parametrize(
    ("ending", "words"),
    [("scancel", "was cancelled"), ("scontrol", "ran out of time")],
)
def test_a_job_that_is_ended_from_outside_is_an_error(here, slurm, ending, words):
    process, job = start_and_wait(here, slurm, 600)
    if ending == "scancel":
        slurm.run("scancel", job)
    else:
        slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now")
    assert words in finish(process, 3).stderr
    assert here.row()["status"] == "error"


def test_after_a_kill_the_next_run_takes_over_the_job_or_cancels_it(here, slurm):
    process, job = start_and_wait(here, slurm, 12)
    process.send_signal(signal.SIGKILL)
    process.wait()
    polls, began = slurm.calls("squeue"), time.monotonic()
    assert f"job {job} of an earlier run" in here.run().stderr
    assert slurm.calls("squeue") - polls <= 2 + (time.monotonic() - began) / 2
    assert here.row()["status"] == "cpu-only"
    assert max(map(int, slurm.jobs("all"))) == int(job)

    process, job = start_and_wait(here, slurm, 600)
    process.send_signal(signal.SIGKILL)
    process.wait()
    here.write()
    assert f"cancelled job {job}" in here.run().stderr
    assert not slurm.jobs()

"""Runs that are stopped, killed or cut off from the engine lose nothing and leave nothing."""

import signal
import threading

import pytest

from knowngood.backends.docker import leftovers
from relay import Relay
from tiny import finish, wait_for

SLOW = 'env = { TINY_SLEEP = "600" }'


def owned(client, owner):
    label = {"label": f"{leftovers.OWNER}={owner}"}
    return client.api.containers(all=True, filters=label) + client.api.networks(filters=label)


def start_testing(tiny, client):
    """A run that has come as far as a smoke container, and the name under which it owns that."""
    run = tiny.start("run")
    owner = leftovers.owner(run.pid)
    wait_for(lambda: any(each.get("State") == "running" for each in owned(client, owner)), run)
    return run, owner


def start_downloading(tiny):
    """A run that hangs in a request for torch's wheel."""
    arrived, release = threading.Event(), threading.Event()

    def hang(path):
        if path.startswith("/files/"):
            arrived.set()
            release.wait(600)

    tiny.index.mishap = hang
    run = tiny.start("run")
    wait_for(arrived.is_set, run)
    tiny.index.mishap = lambda path: None
    return run, release


def test_an_interrupt_ends_the_run_and_keeps_what_had_finished(tiny, client):
    tiny.matrix(tiny.release(), smoke=SLOW)
    tiny.run("render")
    run, release = start_downloading(tiny)
    run.send_signal(signal.SIGINT)
    finish(run, 130, timeout=10)
    release.set()
    assert tiny.results() == []

    for number in (signal.SIGINT, signal.SIGTERM):
        run, owner = start_testing(tiny, client)
        run.send_signal(number)
        finish(run, 130, timeout=10)
        assert owned(client, owner) == []
        assert [(result.stage, result.problem) for result in tiny.results()] == [("build", None)]


def test_after_a_kill_at_each_stage_the_next_run_goes_on(tiny, client):
    version = tiny.release(hashed=False)
    tiny.matrix(version, smoke=SLOW)
    for locked in (False, True):
        run, release = start_downloading(tiny)
        run.kill()
        run.wait()
        release.set()
        assert any(tiny.folder.glob("dockerfiles/*/lock.json")) == locked
        tiny.run("render")

    run, owner = start_testing(tiny, client)
    run.kill()
    run.wait()
    assert owned(client, owner)

    tiny.matrix(version)
    tiny.run("run")
    assert owned(client, owner) == []
    assert [result.stage for result in tiny.results()] == ["build", "smoke"]


@pytest.mark.parametrize("stage", ["build", "smoke"])
def test_an_engine_that_goes_away_is_an_error(tiny, client, stage, tmp_path_factory):
    version = tiny.release()
    tiny.matrix(version, smoke=SLOW)
    tiny.run("render")
    relay = Relay(tmp_path_factory.mktemp("relay") / "docker.sock")
    tiny.env["DOCKER_HOST"] = relay.address
    run, other = start_downloading(tiny) if stage == "build" else start_testing(tiny, client)
    relay.cut()
    assert "Docker engine" in finish(run, 3).stderr
    del tiny.env["DOCKER_HOST"]
    assert [row["status"] for row in tiny.rows()] == ["error"]
    if stage == "build":
        other.set()
    else:
        leftovers.sweep(client)
        assert owned(client, other) == []


def test_two_runs_in_one_folder_do_each_piece_of_work_once(tiny):
    tiny.matrix(tiny.release(), tiny.release())
    for run in [tiny.start("run"), tiny.start("run")]:
        assert finish(run).stdout.count("failed") >= 2
    before = tiny.results()
    assert sorted(result.stage for result in before) == ["build", "build", "smoke", "smoke"]

    tiny.index.requests.clear()
    tiny.run("run")
    assert (tiny.results(), tiny.index.requests) == (before, [])

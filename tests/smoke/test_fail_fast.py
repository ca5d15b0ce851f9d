"""The order of the checks under ``--fail-fast``, and where it stops. With this torch, `matmul` fails."""

import json

from knowngood.backends.network import free_port
from knowngood_smoke import transfer
from smoke.distributions import install
from smoke.own_checks import make_project, start

BUILT_IN = ("versions", "imports", "matmul", "convolution")
EXPECT = '--expect={"torch": "1.0", "mine": "*"}'


def run(project, *more, code="", **commands):
    """The names of the checks that ran, of those among them that failed, and of those that were left."""
    install(make_project(project, {}) / "site", "mine", {"mine.py": code})
    checks = [{"name": name, "command": ["sh", "-c", text]} for name, text in commands.items()]
    only = (f"--only={name}" for name in BUILT_IN)
    with start(project, checks, "--level=cpu", EXPECT, *only, *more, HOME=str(project)) as process:
        report = json.loads(transfer.unpack(process.communicate()[0]))
    assert not report["problem"]
    failed = [it["name"] for it in report["checks"] if it["ranks"][0]["status"] == "failed"]
    return [it["name"] for it in report["checks"]], failed, report.get("unreached", [])


def test_without_it_everything_runs(tmp_path):
    ran, failed, left = run(tmp_path, "--require=first", first="false")
    assert (ran, failed, left) == ([*BUILT_IN, "first"], ["matmul", "convolution", "first"], [])


def test_after_a_broken_import_only_torch_is_started(tmp_path):
    found = run(tmp_path, "--fail-fast", "--require=first", code="import absent", first="true")
    assert found == (["imports", "versions"], ["imports"], ["first", "matmul", "convolution"])


def test_the_users_checks_all_run_and_a_required_one_ends_the_level(tmp_path):
    found = run(tmp_path, "--fail-fast", "--require=first", first="false", second="true")
    assert found == (["imports", "first", "second", "versions"], ["first"], ["matmul", "convolution"])


def test_an_optional_check_ends_nothing_and_a_core_one_does(tmp_path):
    found = run(tmp_path, "--fail-fast", first="false")
    assert found == (["imports", "first", "versions", "matmul"], ["first", "matmul"], ["convolution"])


def test_nodes_stop_together_although_only_one_has_failed(tmp_path):
    make_project(tmp_path, {})
    checks = [{"name": "first", "command": ["sh", "-c", "exit $NODE_RANK"]}]
    options = ["--level=multi-node-cpu", "--nnodes=2", f"--master-port={free_port()}", "--only=matmul"]
    nodes = [
        start(tmp_path, checks, *options, "--fail-fast", "--require=first", f"--node-rank={rank}")
        for rank in range(2)
    ]
    reports = [json.loads(transfer.unpack(node.communicate()[0])) for node in nodes]
    assert [(it["problem"], it["unreached"]) for it in reports] == [(None, ["matmul"])] * 2

"""The suite survives what it tests."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

DISASTERS = ["matmul", "randperm-large", "collectives", "ddp-training", "ddp-unused-parameters"]
BYSTANDERS = ["convolution", "checkpoint-resume", "gather-order"]


@pytest.fixture(scope="module")
def wrecked(box):
    # With torch alone expected, no check spends its short time on imports.
    options = ["--timeout=5", '--expect={"torch": "1.12.1"}']
    ended = box.suite("multi-cpu", *options, only=DISASTERS + BYSTANDERS, BREAK="disasters")
    ended.leftovers = box.leftovers()
    return ended


@pytest.mark.parametrize(
    ("name", "statuses", "detail"),
    [
        ("matmul", ["failed", "passed"], "RuntimeError: device-side assert triggered"),
        ("randperm-large", ["failed", "passed"], "timed out after 5 s in babble"),
        ("collectives", ["victim", "failed"], "killed by SIGSEGV in string_at"),
        ("ddp-training", ["victim", "failed"], "timed out after 5 s in hang"),
        ("ddp-unused-parameters", ["failed", "victim"], "killed by SIGABRT"),
    ],
)
def test_a_disaster_is_laid_on_its_check_and_its_rank(wrecked, name, statuses, detail):
    assert wrecked.statuses(name) == statuses
    assert wrecked.ranks(name)[statuses.index("failed")]["detail"].startswith(detail)


def test_the_other_checks_still_run_and_pass(wrecked):
    assert (wrecked.code, wrecked.report["problem"]) == (1, None)
    assert [wrecked.statuses(name) for name in BYSTANDERS] == [["passed", "passed"]] * 3


def test_endless_output_is_cut(wrecked):
    assert "more bytes, which end with" in wrecked.log
    assert len(wrecked.log) + len(wrecked.out) < 300_000


def test_no_process_or_file_is_left(wrecked):
    assert wrecked.leftovers == []


def test_a_crash_at_exit_fails_the_level(box):
    ended = box.suite("cpu", only=["matmul"], BREAK="bad_exit")
    assert (ended.code, ended.report["problem"]["status"]) == (1, "failed")
    assert "did not exit cleanly: killed by SIGABRT" in ended.report["problem"]["reason"]


def test_a_torch_that_cannot_be_imported_fails_the_level(box):
    box.shell(
        "sh",
        "-c",
        "mkdir -p /tmp/bad/torch; echo 'raise OSError(\"no libgomp\")' > /tmp/bad/torch/__init__.py",
    )
    ended = box.suite("multi-cpu", PYTHONPATH="/suite:/tmp/bad")
    assert (ended.code, ended.report["checks"], ended.report["problem"]["status"]) == (1, [], "failed")
    assert "no libgomp" in ended.report["problem"]["reason"]


def test_a_gpu_level_never_runs_on_the_cpu(box):
    ended = box.suite("gpu")
    assert (ended.code, ended.report["checks"]) == (1, [])
    assert ended.report["problem"] == {
        "status": "not-run",
        "reason": "its mmcv has CPU ops only",
        "excerpt": "",
    }


def test_a_terminated_suite_takes_its_processes_with_it(box):
    checks = [{"name": "stay", "command": ["sh", "-c", "setsid sleep 1000 & touch /tmp/up; sleep 1000"]}]
    script = (
        'python -m knowngood_smoke --level=cpu --only=stay --user-checks "$0" --json & '
        "until [ -e /tmp/up ] || ! kill -0 $!; do sleep 0.1; done; kill $!; wait $!"
    )
    ended = box.shell("sh", "-c", script, json.dumps(checks))
    assert (ended.code, ended.out, box.leftovers()) == (143, "", [])


def test_users_scripts_and_commands(box):
    checks = [
        {"name": "sums", "script": "user_script.py", "cwd": "/inside"},
        {"name": "raises", "script": "/inside/user_script.py", "args": ["1"]},
        {"name": "literal", "command": ["test", "$(id); a b", "="], "args": ["$(id); a b"]},
        {"name": "refuses", "command": ["sh", "-c", "echo not at $KNOWNGOOD_LEVEL; exit 3"]},
        {"name": "absent", "command": ["no-such-program"]},
        {"name": "endless", "command": ["yes"], "timeout": 1},
    ]
    ended = box.suite(
        "multi-cpu", "--user-checks", json.dumps(checks), only=[check["name"] for check in checks]
    )
    assert not any(check["core"] for check in ended.report["checks"])
    assert ended.statuses("sums") == ["passed", "passed"]
    assert ended.statuses("literal") == ["skipped", "skipped"]  # It exited with 0, as one process.
    assert "[rank 1] the sum is 3" in ended.log
    assert ended.statuses("raises") == ["victim", "failed"]
    assert (
        ended.ranks("raises")[1]["detail"] == "exited with status 1: ValueError: this rank was told to fail"
    )
    for name, detail in [
        ("refuses", "3: not at multi-cpu"),
        ("absent", "cannot start"),
        ("endless", "timed out"),
    ]:
        assert [(rank["rank"], detail in rank["detail"]) for rank in ended.ranks(name)] == [
            (0, True),
            (1, True),
        ]
        assert ended.statuses(name) == ["failed", "failed"]
    assert box.leftovers() == []


def test_nodes_that_share_no_files_agree_on_the_culprit_and_go_on(make_box):
    first = make_box()
    second = make_box(network_mode=f"container:{first.container.id}")

    def node(rank, box):
        options = ["--nnodes=2", f"--node-rank={rank}"]
        only = ["collectives", "gather-order"]
        return box.suite("multi-node-cpu", *options, only=only, BREAK="disasters", GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor() as pool:
        nodes = list(pool.map(node, (0, 1), (first, second)))
    for name, statuses in [("collectives", ["victim", "failed"]), ("gather-order", ["passed", "passed"])]:
        ranks = [rank for ended in nodes for rank in ended.ranks(name)]
        assert [(rank["rank"], rank["status"]) for rank in ranks] == list(enumerate(statuses))
    assert first.leftovers() == second.leftovers() == []

"""`knowngood check`, with a shell script in place of an interpreter."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from knowngood_smoke.catalogue import applicable
from trials.stand_ins import A100, VERSIONS, report

ONE_GPU = f"GPU-1, 535.104.05, {A100}, 8.0, 0, 81920"
CAPABILITY = next(check.name for check in applicable("cpu", VERSIONS) if not check.core)


def answers(versions=VERSIONS, **reports):
    sound = {"cpu": report("cpu"), "multi-cpu": report("multi-cpu", [0, 1]), "gpu": report("gpu")}
    sound |= {f"multi-node-gpu '*'--node-rank {n}": report("multi-node-gpu", [n], 2) for n in (0, 1)}
    cases = [
        f"*'--level {level} '*) printf '%s\\n' '{json.dumps(document | {'versions': versions})}' ;;"
        for level, document in (sound | reports).items()
    ]
    inventory = {"versions": versions, "installed": {}, "mmcv_ops": None}
    cases.insert(0, f"*mmcv_ops*) echo '{json.dumps(inventory)}' ;;")
    return f"""case "$*" in -c*) echo '{json.dumps(versions)}' ;; {" ".join(cases)} esac"""


@pytest.fixture
def check(knowngood, nvidia_smi, tmp_path):
    nvidia_smi()

    def run(script, *arguments):
        (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python").chmod(0o755)
        done = knowngood("check", "--python", "./python", "--json", *arguments, TMPDIR=str(tmp_path))
        run.notes = done.stderr
        assert "Traceback" not in done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


def test_a_cuda_build_on_a_host_with_no_gpu_is_cpu_only(check, tmp_path):
    status, found = check(answers())
    assert (status, found["status"]) == (0, "cpu-only")
    assert [level for level, word in found["levels"].items() if word == "passed"] == ["cpu", "multi-cpu"]
    assert found["checks"][0].keys() >= {"name", "level", "sm", "core", "status", "detail"}
    assert not list(tmp_path.glob("knowngood-*"))


def test_a_gpu_is_given_to_the_gpu_level_alone(check, nvidia_smi, tmp_path):
    nvidia_smi(ONE_GPU.replace("GPU-1", "GPU-0").replace(" 0,", " 80000,"), ONE_GPU)
    script = f'echo "$4=$CUDA_VISIBLE_DEVICES" >> {tmp_path}/seen; {answers()}'
    status, found = check(script, "--level", "gpu", "--level", "cpu")
    assert (status, found["status"]) == (0, "passed")
    assert (tmp_path / "seen").read_text().split()[1:] == ["cpu=", "gpu=1"]


def test_a_busy_gpu_is_the_hosts_problem_unless_it_may_be_shared(check, nvidia_smi):
    nvidia_smi(ONE_GPU.replace(" 0,", " 80000,"))
    assert check(answers(), "--level", "gpu")[0] == 3 and "busy" in check.notes
    assert check(answers(), "--level", "gpu", "--share-gpus")[0] == 0


@pytest.mark.parametrize(
    "script",
    [
        answers(VERSIONS | {"cuda": "cpu"}),
        answers(
            gpu=report("gpu", checks=[], problem={"status": "not-run", "reason": "the driver is too old"})
        ),
    ],
    ids=["cpu build", "old driver"],
)
def test_a_torch_that_cannot_see_the_gpu_is_a_no(check, nvidia_smi, script):
    nvidia_smi(ONE_GPU)
    status, found = check(script)
    assert (status, found["status"]) == (1, "cpu-only") and "cannot use this host's" in check.notes


def test_a_level_that_was_asked_for_must_run(check):
    assert check(answers(), "--level", "cpu", "--level", "gpu")[0] == 1
    assert "gpu did not run: no GPU" in check.notes


def test_a_required_capability_must_pass(check):
    document = report("cpu")
    next(run for run in document["checks"] if run["name"] == CAPABILITY)["ranks"][0]["status"] = "skipped"
    assert check(answers(cpu=document), "--level", "cpu")[0] == 0
    status, found = check(answers(cpu=document), "--level", "cpu", "--require", CAPABILITY)
    assert (status, found["status"]) == (1, "failed")


def test_the_report_names_no_host_and_no_home(check, tmp_path):
    detail = (
        f"wrong in {Path.home()}/env/a.py and /home/someone/b.py on {socket.gethostname()}.example.org:80"
    )
    status, found = check(answers(cpu=report("cpu", failing=detail)), "--report", "out/report.json")
    assert (status, found["status"]) == (1, "failed")
    text = (tmp_path / "out/report.json").read_text()
    assert "wrong in ~/env/a.py and ~/b.py on <host>:80" in text
    assert "someone" not in text and "example.org" not in text and str(tmp_path) not in text
    assert len(json.loads(text)["results"][0]["attempts"]) == 2


def test_the_report_holds_no_secret(check, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "zebra-quilt")
    monkeypatch.setenv("PIP_INDEX_URL", "https://wheelhouse/Qx7opal2Z/simple")
    detail = "zebra-quilt, Qx7opal2Z, password=hunter22, https://bob:fern@nexus/key/moss, 10.1.2.3: it broke"
    check(answers(cpu=report("cpu", failing=detail)), "--level", "cpu", "--report", "report.json")
    text = (tmp_path / "report.json").read_text()
    private = ["zebra", "opal", "hunter22", "bob", "fern", "nexus", "moss", "10.1.2.3"]
    assert [word for word in private if word in text] == []
    document = json.loads(text)
    assert (document["format"], document["status"]) == (1, "failed")
    assert document["results"][0]["attempts"][0]["checks"][0]["ranks"][0]["detail"].endswith("it broke")


def test_an_interpreter_without_torch_fails(check):
    status, found = check(f'exec {sys.executable} -IS "$@"')
    assert (status, found["status"]) == (1, "failed") and "no module named torch" in check.notes


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--require", "index-reduce"], "Did you mean index-reduce-int64"),
        (["--python", "nowhere/python"], "no such program"),
        (["--report", f"{__file__}/report.json"], "not a folder"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(knowngood, arguments, said):
    done = knowngood("check", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_a_check_with_only_with_is_refused_and_not_left_out(knowngood, tmp_path):
    (file := tmp_path / "own.toml").write_text(
        '[[matrix]]\ntorch = "2.1.2"\npackages.timm = "*"\n'
        '[[smoke.check]]\nname = "mine"\ncommand = "true"\nonly_with = "timm"'
    )
    done = knowngood("check", "-f", str(file))
    assert (done.returncode, done.stdout) == (2, "") and "'mine' has only_with" in done.stderr


def test_sigterm_ends_the_suite_too(tmp_path):
    python, mark = tmp_path / "python", tmp_path / "pid"
    python.write_text(f"#!/bin/sh\nsleep 600 & echo $! > {mark}.new; mv {mark}.new {mark}; wait\n")
    python.chmod(0o755)
    with subprocess.Popen([sys.executable, "-m", "knowngood", "check", "--python", python]) as process:
        while not mark.exists() and process.poll() is None:
            time.sleep(0.05)
        child = os.pidfd_open(int(mark.read_text()))
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 130
    assert select.select([child], [], [], 10)[0]
    os.close(child)


@pytest.mark.parametrize("reference", ["knowngood-test-absent:1", "NOT:::valid", ""])
def test_an_image_that_is_not_there(knowngood, client, reference):
    done = knowngood("check", "--image", reference)
    assert done.returncode == 2 and "docker pull" in done.stderr


def test_an_image_whose_entry_point_sets_it_up(knowngood, client, shell_image, tmp_path):
    made = client.api.create_container(shell_image.id, entrypoint=["env", f"SUITE={answers()}"])["Id"]
    image = client.api.commit(made)["Id"]
    client.api.remove_container(made)
    try:
        done = knowngood("check", "--image", image, "--level", "cpu", "--report", "report.json")
    finally:
        client.api.remove_image(image, noprune=True)
    assert done.returncode == 0 and "torch 2.1.2" in done.stdout, done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["image"]["id"] == image


def test_one_gpu_also_runs_two_ranks_which_count_for_no_other_level(check, nvidia_smi, tmp_path):
    nvidia_smi(ONE_GPU)
    script = f'echo "$NCCL_HOSTID $CUDA_VISIBLE_DEVICES $NCCL_SOCKET_IFNAME" >> {tmp_path}/seen; {answers()}'
    status, found = check(script)
    assert (status, found["levels"]["shared-gpu"]) == (0, "passed")
    assert found["levels"]["multi-gpu"] == found["levels"]["multi-node-gpu"] == "not-run"
    assert {"node0 0 =lo", "node1 0 =lo"} < set((tmp_path / "seen").read_text().splitlines())
    assert check(answers(), "--level", "multi-gpu")[0] == 1


def test_a_gpu_that_takes_one_process_is_no_failure_of_two_ranks(check, nvidia_smi):
    nvidia_smi(ONE_GPU)
    busy = {"status": "error", "reason": "the GPU is busy or unavailable"}
    refused = {"multi-node-gpu '*'--node-rank 1": report("multi-node-gpu", [1], 2, problem=busy)}
    status, found = check(answers(**refused))
    assert (status, found["status"], found["levels"]["shared-gpu"]) == (0, "passed", "not-run")


def test_a_recorded_check_and_its_report_give_one_found_row(check, knowngood, tmp_path):
    installed = {"torch": "2.1.2+cu121", "einops": "0.7.0"}
    check(answers(cpu=report("cpu", installed=installed)), "--level=cpu", "--record", "--report=report.json")
    (row,) = json.loads(knowngood("table", "--format=json").stdout)["cells"]
    assert (row["status"], row["subject"], row["image"]) == ("cpu-only", "found", None)
    assert row["installed"] == installed
    assert {(item["subject"], item["backend"]) for item in row["evidence"]} == {("found", "process")}

    (tmp_path / "matrix.toml").write_text('[[matrix]]\ntorch = "2.1.2"\n')
    assert knowngood("merge", "report.json").returncode == 0
    cell, same = json.loads(knowngood("table", "--format=json").stdout)["cells"]
    assert (cell["status"], same["id"]) == ("not-run", row["id"])
    assert knowngood("pick").returncode == knowngood("pick", "--install").returncode == 1


def test_a_record_and_a_log_hold_no_inherited_secret(check, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "opal7")
    monkeypatch.setenv("BUCKET", "opalAAAAbbbb2222cccc")
    monkeypatch.setenv("PIP_INDEX_URL", "https://wheelhouse/Qx7opal2Z/simple")
    failing = answers(cpu=report("cpu", failing="opal7, opalAAAAbbbb2222cccc, Qx7opal2Z in /data/al/x.py"))
    script = f'echo "using $DB_PASSWORD" >&2; {failing}'
    _, found = check(script, "--level", "cpu", "--record", "--report", "report.json")
    (record,), (log,) = tmp_path.glob("results/found-*/*.json"), tmp_path.glob("knowngood-check-*.log")
    record, log, sent = (path.read_text() for path in (record, log, tmp_path / "report.json"))
    assert "opal" not in record + log + sent + check.notes + json.dumps(found)
    assert "using [redacted]" in log and "[redacted] in /data/al/x.py" in record
    assert "[redacted] in .../x.py" in sent

"""A user's check runs in a copy of its files, with its data and models, and what it leaves is sent out."""

import json
import os

import pytest

from knowngood_smoke import metadata, transfer
from knowngood_smoke.metrics import MOST_VALUES, Metrics
from smoke.distributions import install
from smoke.own_checks import finish, make_project, outcome, start

FILES = {
    "top/work/notes.txt": "mine",
    "top/work/data/tiny/prepare.py": "",
    "top/shared.txt": "above",
    "top/work/rank.py": "import os\nprint('rank', os.environ['RANK'])",
    "top/work/ops/__init__.py": "from ops._C import built\nprint(built, 'source')",
    "dataset/train.bin": "rows",
    "model/config.json": "{}",
    "secret/key": "not for sending",
}
COMMIT = "a" * 40
OUT = 'cd "$KNOWNGOOD_OUT"; '
COMMANDS = {
    "writes": "mkdir out; echo edited > notes.txt; cat notes.txt ../shared.txt > $KNOWNGOOD_OUT/seen",
    "data": "cat notes.txt data/tiny/* > $KNOWNGOOD_OUT/seen; test -L data/tiny",
    "model": 'test "$HF_HUB_OFFLINE$HF_TOKEN" = 1 && cd $HF_HOME/hub/models--team--net && '
    "cp snapshots/$(cat refs/main)/config.json $KNOWNGOOD_OUT",
    "fails": OUT + "mkdir a; : > a/empty; yes | head -c 100000 > 'a/é b'; exit 1",
    "links": OUT + "ln -s $SECRET folder; ln -s $SECRET/key file; mkfifo pipe; echo 1 > kept",
    "replaced": "rmdir $KNOWNGOOD_OUT; ln -s $SECRET $KNOWNGOOD_OUT",
    "large": OUT + f"truncate -s {transfer.LIMIT} big; echo 1 > small",
    "metrics": r"printf 'acc 0.5.\racc \033[1m0.75\033[0m acc nan\nacc 1'",
    "compiled": "python -c 'import ops' > $KNOWNGOOD_OUT/seen",
    "diverges": "echo acc 1 acc inf",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = make_project(tmp_path_factory.mktemp("project"), FILES)
    (folder / "top/work/notes.txt").chmod(0o444)
    install(folder / "site", "ops", {"ops/__init__.py": "", "ops/_C.py": "built = 'wheel'"})
    (folder / "site/ops-1.0.dist-info" / metadata.BUILT).touch()
    return folder


def check(project, name, command, **more):
    place = {"root": str(project / "top"), "cwd": str(project / "top/work")}
    return {"name": name, "command": ["sh", "-ec", command], **place, **more}


@pytest.fixture(scope="module")
def entries(project):
    more = {
        "data": {"data": {"data/tiny": str(project / "dataset")}},
        "model": {"models": {"team/net": {"commit": COMMIT, "path": str(project / "model")}}},
        "metrics": {"metrics": {"acc": r"acc (\S+)", "f1": r"f1 (\S+)"}},
        "diverges": {"metrics": {"acc": r"acc (\S+)"}},
    }
    checks = [check(project, name, command, **more.get(name, {})) for name, command in COMMANDS.items()]
    return finish(start(project, checks, "--level=cpu", SECRET=str(project / "secret"), HF_TOKEN="hf_x"))


def test_a_check_writes_beside_itself_and_the_next_one_sees_none_of_it(project, entries):
    assert entries["writes"]["files"] == {"seen": b"edited\nabove"}
    assert entries["data"]["files"] == {"seen": b"minerows"} and outcome(entries["data"]) == ("passed", "")
    assert sorted(os.listdir(project / "top/work")) == ["data", "notes.txt", "ops", "rank.py"]
    assert (project / "dataset/train.bin").exists() and (project / "top/work/data/tiny/prepare.py").exists()


def test_a_model_is_in_an_offline_cache_with_no_token(entries):
    assert entries["model"]["files"] == {"config.json": b"{}"}


def test_a_failed_check_keeps_its_files(entries):
    assert entries["fails"]["files"] == {"a/empty": b"", "a/é b": b"y\n" * 50000}
    assert entries["fails"]["outputs"] == {"a/empty": 0, "a/é b": 100000}


def test_no_link_is_followed(entries):
    assert (entries["links"]["files"], entries["replaced"]["files"]) == ({"kept": b"1\n"}, {})
    assert "pipe and 2 more of KNOWNGOOD_OUT not kept" in outcome(entries["links"])[1]


def test_what_is_over_the_limit_is_named(entries):
    note = "big of KNOWNGOOD_OUT not kept: over the limit of 16 MiB and 1000 files"
    assert (outcome(entries["large"]), list(entries["large"]["files"])) == (("passed", note), ["small"])


def test_metrics_are_read_from_the_output(entries):
    assert entries["metrics"]["measures"] == {"acc": [0.5, 0.75, None, 1]}
    assert outcome(entries["metrics"]) == ("passed", "no value of f1: its pattern matched no number")
    assert outcome(entries["diverges"]) == ("failed", "the last value of acc is not finite")


def test_a_long_series_keeps_its_last_value_however_the_output_is_cut():
    metrics, output = Metrics({"n": r"n=(\d+)"}), b"".join(b"n=%d\n" % n for n in range(MOST_VALUES + 5))
    for offset in range(0, len(output), 7):
        metrics.feed(output[offset : offset + 7])
    assert metrics.finish() == {"n": [*range(MOST_VALUES - 1), MOST_VALUES + 4]}


def test_only_a_command_that_starts_ranks_proves_a_level_with_several(project):
    commands = {
        "alone": "python -c pass",
        "pretends": "RANK=0 WORLD_SIZE=2 python rank.py",
        "launches": "python -m torch.distributed.launch --nnodes=1 --node_rank=0 --nproc_per_node=2 rank.py",
        "fails": "false",
    }
    checks = [check(project, name, command) for name, command in commands.items()]
    entries = finish(start(project, checks, "--level=multi-cpu"))
    assert [(outcome(each)[0], each.get("one_process")) for each in entries.values()] == [
        ("skipped", True),
        ("skipped", True),
        ("passed", None),
        ("failed", None),
    ]


@pytest.mark.parametrize("path", ["../up", "/etc/passwd", "a//b", "a/./b", "", "a\0", 3])
def test_the_host_refuses_a_path_that_is_not_plainly_relative(path):
    assert transfer.parse(transfer.PREFIX + json.dumps(["mine", path, ""]).encode()) is None


def test_a_report_of_50_000_tests_is_small_and_comes_back_whole():
    report = {"tests": {f"tests/{'long_' * 20}.py::test[{hash(str(n))}]": "passed" for n in range(50_000)}}
    line = transfer.pack(report)
    assert len(line) < 1 << 20 and json.loads(transfer.unpack(line)) == report
    with pytest.raises(ValueError):
        transfer.unpack(line[:100] + line[200:])


def test_the_source_of_a_built_package_gets_its_compiled_modules(project, entries):
    assert entries["compiled"]["files"] == {"seen": b"wheel source\n"}
    assert os.listdir(project / "top/work/ops") == ["__init__.py"]

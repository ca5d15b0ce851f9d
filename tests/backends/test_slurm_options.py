from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest

from knowngood.backends.slurm import queue
from knowngood.backends.slurm.options import SbatchOptions
from knowngood.core.errors import InputError


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("--partition=gpu --gres=gpu:a100:2", 2),
        ("--gres gpu:1", 1),
        ("--gres=gpu", 1),
        ("--gres=gpu:a100", 1),
        ("--gres=tmp:10,gpu:4", 4),
        ("--gpus-per-node=h100:8", 8),
        ("--gpus=1", 1),
        ("-G 2", 2),
        ("-p cpu", None),
        ("", None),
    ],
)
def test_the_number_of_gpus(text, count):
    assert SbatchOptions.parse(text).gpu_count == count


def test_only_the_choice_of_hardware_makes_another_request():
    def request(text):
        return SbatchOptions.parse(text).request

    usual = request("--partition=gpu --gres=gpu:a100:2")
    assert request("--time 30 --gres gpu:a100:2 -A lab --partition=gpu") == usual
    assert request("--partition=gpu --gres=gpu:h100:2") != usual


@pytest.mark.parametrize("text", ["-N2", "--nodes 2", "--wrap=true", "-o log", "gpu", "--comment='open"])
def test_what_would_change_the_job_itself_is_refused(text):
    with pytest.raises(InputError, match="--slurm"):
        SbatchOptions.parse(text)


@pytest.mark.parametrize(
    ("reason", "others", "minutes"),
    [
        ("QOSMinGRES", "RUNNING", 0),
        ("QOSMaxGRESPerJob", "RUNNING", 0),
        ("QOSMaxGRESPerUser", "COMPLETED", 10),
        ("QOSMaxNodePerUserLimit", "PENDING", 10),
        ("QOSMaxGRESPerUser", "RUNNING", None),
        ("MaxGRESPerAccount", "COMPLETED", 360),
        ("AssocGrpGRES", "COMPLETED", 360),
        ("Priority", "COMPLETED", None),
        ("Resources", "COMPLETED", None),
    ],
)
def test_how_long_a_job_may_wait(reason, others, minutes, monkeypatch):
    """On squeue's own words: these limits need accounting, which the tests' cluster lacks."""
    listing = f"1|PENDING|{reason}|knowngood-a\n2|{others}|None|my training\n"
    monkeypatch.setattr(queue.processes, "output_of", lambda _: CompletedProcess([], 0, listing))
    now = -60.0
    monkeypatch.setattr(queue, "time", SimpleNamespace(monotonic=lambda: now))
    jobs, given_up = queue.Queue(), None
    for minute in range(1000):
        now = 60.0 * minute
        if jobs.never_starts(jobs.state("1")):
            given_up = minute
            break
    assert given_up == minutes

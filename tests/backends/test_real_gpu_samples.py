"""What a real H200 host printed and reported must be understood here."""

import json
import sys
from pathlib import Path

import pytest

from knowngood.core.model import SmokeSettings
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.trials import blame, remedies
from knowngood.trials.nvidia import Gpu, busy_gpus, find_gpus
from knowngood.trials.plan import Subject

SAMPLES = Path(__file__).parent / "samples"

# The sample holds every field once, with a header and units. This gives those that are asked for.
REPLAY = f"""#!{sys.executable}
import sys
listing, header, row = open({str(SAMPLES / "nvidia-smi.txt")!r}).read().splitlines()
if sys.argv[1] == "-L":
    print(listing)
else:
    assert sys.argv[2] == "--format=csv,noheader,nounits"
    values = dict(zip(header.replace(" [MiB]", "").split(", "), row.replace(" MiB", "").split(", ")))
    print(", ".join(values[name] for name in sys.argv[1].partition("=")[2].split(",")))
"""


def record(name):
    (raw,) = json.loads((SAMPLES.parents[2] / "contributed" / name).read_text())["results"]
    return store.decode(json.dumps(raw).encode())


def test_nvidia_smi_is_read_as_the_suite_saw_the_gpu(nvidia_smi):
    nvidia_smi(script=REPLAY)
    host = record("h200-torch2.11.json").host
    assert (host.gpu, host.sm, host.driver) == ("NVIDIA H200", "9.0", "580.178.04")
    uuid = "GPU-00000000-0000-0000-0000-000000000000"
    assert find_gpus() == ([Gpu(0, uuid, host.gpu, host.sm)], host.driver)
    assert busy_gpus() == {}


@pytest.mark.parametrize(
    ("name", "count", "failed"),
    [
        ("h200-torch2.11.json", 22, []),
        ("h200-torch2.11-mmcv2.1.json", 36, ["mmcv-runner", "mmcv-runner-ddp"]),
    ],
)
def test_the_records_decode_whole(name, count, failed):
    result = record(name)
    checks = result.attempts[-1].checks
    assert (result.level, len(checks)) == ("gpu", count)
    assert [check.name for check in checks if check.ranks[0].status != "passed"] == failed
    assert "9.0" in result.static.kernels["torch"].sm


def test_the_real_failure_is_the_environments_and_costs_no_diagnosis(tmp_path):
    result = record("h200-torch2.11-mmcv2.1.json")
    verdict = judge(result, PassCriteria.of(SmokeSettings(), tmp_path))
    assert verdict.status == "failed" and "Weights only load failed" in verdict.reason
    subject = Subject("check", "", None, None, result.versions, kind="found")
    assert blame.host_problem(result.attempts[-1]) is None
    assert remedies.next_remedy(subject, result.host, {}, result.attempts[-1]) is None

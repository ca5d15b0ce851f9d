"""Reports and GPUs for the tests of the host's side. None of this is evidence about a real environment."""

import json

from knowngood.backends.docker.backend import DockerBackend
from knowngood.core.model import Indexes, SmokeSettings
from knowngood.trials.machine import Machine
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import Exit, NodeOutput
from knowngood.trials.plan import Subject, plan_trials
from knowngood_smoke.catalogue import applicable

VERSIONS = {"python": "3.10", "cuda": "12.1", "torch": "2.1.2"}
SUBJECT = Subject("cell", "inputs", "recipe", None, VERSIONS)
A100 = "NVIDIA A100-SXM4-80GB"


def machine(count=0, name=A100, sm="8.0", driver="535.104.05", **more):
    return Machine("host", tuple(Gpu(n, f"GPU-{n}", name, sm) for n in range(count)), driver, **more)


def trial_at(level, on=None, subject=SUBJECT, **settings):
    (trial,) = plan_trials(subject, on or machine(4), SmokeSettings(levels=(level,), **settings))
    return trial


def report(level, ranks=(0,), world_size=None, failing=None, check=None, of=VERSIONS, **changes):
    """A sound report of these versions. With ``failing``, the named or first check fails with that detail."""
    checks = [
        {
            "name": each.name,
            "revision": each.revision,
            "core": each.core,
            "ranks": [{"rank": rank, "status": "passed"} for rank in ranks],
        }
        for each in applicable(level, of)
    ]
    if failing:
        next(each for each in checks if check in (None, each["name"]))["ranks"][0].update(
            status="failed", detail=failing
        )
    devices = [{"rank": rank, "name": A100, "sm": "8.0"} for rank in ranks if level.endswith("gpu")]
    return {
        "format": 1,
        "level": level,
        "world_size": world_size or len(ranks),
        "versions": of,
        "devices": devices,
        "static": {},
        "checks": checks,
        "problem": None,
        "complete": True,
        **changes,
    }


def ending(document, code=0, **more):
    line = document if isinstance(document, bytes) else json.dumps(document).encode()
    return NodeOutput(Exit(code, **more), line)


def run_in_docker(client, subject, trial, smoke, folder, log):
    return DockerBackend(client, Indexes(), print).test(subject, trial, smoke, folder, log, print)

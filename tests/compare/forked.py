"""Compares runs of `inside/trainer.py` with a real torch and the real hooks. Forks stand in for a backend."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from knowngood.compare.runs import Side
from knowngood.compare.timing import Pairs
from knowngood.compare.values import TRACED, ValueComparison
from knowngood.core.model import Plan, UserCheck
from knowngood.evidence.record import Attempt, CheckRun, Host, Rank
from knowngood.evidence.store import outputs_of
from knowngood.trials.plan import Subject, Trial
from knowngood_smoke import hooks, transfer

INSIDE = Path(__file__).with_name("inside")


class Forks:
    def __init__(self, python):
        env = os.environ | {"PYTHONPATH": str(Path(transfer.__file__).parents[1]), "PYTHONUNBUFFERED": "1"}
        env.pop("PYTEST_CURRENT_TEST", None)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen([python, INSIDE / "forks.py"], env=env, **pipes)
        self.script, self.env = INSIDE / "trainer.py", {}

    def test(self, subject, trial, smoke, folder, log, show):
        traces, asked = outputs_of(log) / f"train{transfer.TRACE}", trial.observe
        traces.mkdir(parents=True)
        request = {name: getattr(asked, name) for name in ("tensors", "detail_from", "jitter", "pinned")}
        if asked.replay:
            log.with_name("replay").write_bytes(asked.replay)
            request["replay"] = str(log.with_name("replay"))
        env = self.env | {
            "CHANGES": subject.cell,
            hooks.OBSERVE: json.dumps(request | {"folder": str(traces)}),
        }
        print(json.dumps({"script": str(self.script), "log": str(log), "env": env}), file=self.process.stdin)
        assert self.process.stdout.readline() == "0\n", log.read_text()
        attempt = Attempt(1, [CheckRun("train", "", False, [Rank(0, "passed")])])
        return SimpleNamespace(attempts=[attempt], last_problem=None, seconds=0.0)

    def compare(self, before, after, tolerance=(), **env):
        self.env, check = env, UserCheck("train", tolerance=tolerance)
        with tempfile.TemporaryDirectory() as folder:
            plan, trial = Plan(Path(folder, "matrix.toml"), ()), Trial("cpu", Host())
            a, b = (
                Side(self, plan, Subject(it, "", None, None, {}), trial, check, (), Path(folder, "log"), len)
                for it in (before, after)
            )
            (pairs := Pairs(a, b)).at_least(2)
            return ValueComparison(a, b, a.run(TRACED), pairs).run()

    def close(self):
        self.process.communicate()

"""`init` of a small project in a folder, from empty caches, against uv and one start of its script."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from empty import empty_cache
from figures import Figures
from timing import timed

from knowngood.core.files import cache_dir
from knowngood.evidence import store
from knowngood.recipe.lock import conda, resolver

PYTHON = "3.10"
REQUIREMENTS = "torch==2.1.2\ntorchvision==0.16.2\nnumpy<2\npyyaml\ntqdm\n"
SCRIPT = """\
import argparse

import torch
import tqdm
import yaml

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=5)
    steps = parser.parse_args().steps
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), **yaml.safe_load("lr: 0.1"))
    for _ in tqdm.trange(steps):
        optimizer.zero_grad()
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
"""


@contextlib.contextmanager
def new_project() -> Iterator[Path]:
    """On the cache's file system, so that uv can link its files into the baseline's environment."""
    with tempfile.TemporaryDirectory(dir=cache_dir()) as name:
        files = {"requirements.txt": REQUIREMENTS, ".python-version": PYTHON, "train.py": SCRIPT}
        for file, text in files.items():
            Path(name, file).write_text(text)
        yield Path(name)


def ours() -> tuple[float, float]:
    """Its seconds, and those of them in which tests ran."""
    with new_project() as project, empty_cache():
        seconds = timed(project, sys.executable, "-m", "knowngood", "init", "--backend=folder")
        tests = [result for result in store.load(project / "results") if result.stage == "smoke"]
        checks = (check for result in tests for attempt in result.attempts for check in attempt.checks)
        if not any(check.name == "start-train" for check in checks):
            raise SystemExit("init passed without starting the project's script")
        return seconds, sum(result.seconds for result in tests)


def baseline() -> float:
    """It is given its Python. With --help the script ends at its parser, as in the check of `init`."""
    with new_project() as project, empty_cache():
        python = conda.install_on_host(conda.solve(conda.python_specs(PYTHON), "python", None), None)
        env = resolver.environment(None) | {"UV_NO_CONFIG": "1"}
        commands = (
            [resolver.UV, "venv", f"--python={python}/bin/python", ".venv"],
            [resolver.UV, "pip", "install", "--python=.venv", "-r", "requirements.txt"],
            [str(project / ".venv/bin/python"), "train.py", "--help"],
        )
        return sum(timed(project, *command, env=env) for command in commands)


def measure() -> Figures:
    seconds, in_tests = ours()
    return {"first_answer": {"ours": seconds, "baseline": baseline()}, "first_answer_tests": in_tests}

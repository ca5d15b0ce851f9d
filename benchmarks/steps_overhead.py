"""What ``steps`` adds to a training step of about 50 ms, in percent, with the real suite and a real torch.

Give it a Python that has torch, or it installs one in a folder. The script times its own steps, in runs that
alternate between the suite's hooks and none. The main cost is reading weights, so it has two models:
one with few weights and a large batch, and one with many weights and a small batch.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from knowngood_smoke import transfer

ROUNDS, STEPS = 5, 120
# The width and the number of layers. The batch is then chosen for a step of 50 ms.
MODELS = {"few_weights": (128, 8), "many_weights": (512, 24)}
SCRIPT = """\
import sys, time, torch
torch.set_num_threads(1)
width, depth, batch, steps = map(int, sys.argv[1:])
layers = [each for _ in range(depth) for each in (torch.nn.Linear(width, width), torch.nn.LayerNorm(width))]
model, inputs = torch.nn.Sequential(*layers), torch.randn(batch, width)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for step in range(steps + 5):
    if step == 5:
        started = time.perf_counter()
    optimizer.zero_grad()
    (model(inputs) - inputs).pow(2).mean().backward()
    optimizer.step()
print("seconds", (time.perf_counter() - started) / steps)
"""


def step_seconds(python: str, shape: tuple[int, int, int], steps: int, hooked: bool) -> float:
    """The mean, so that work which the hooks do only now and then counts too."""
    command = [python, "-c", SCRIPT, *map(str, shape), str(steps)]
    if hooked:
        checks = json.dumps([{"name": "train", "command": command, "steps": steps + 5}])
        command = [python, "-m", "knowngood_smoke", "--level=cpu", "--only=train", "--user-checks", checks]
    env = os.environ | {"PYTHONPATH": str(Path(transfer.__file__).parents[1])}
    output = subprocess.check_output(command, env=env, stderr=subprocess.STDOUT, text=True)
    found = re.search(r"seconds (\S+)", output)
    if not found or (hooked and f"trained for {steps + 5} steps" not in output):
        raise RuntimeError(output)
    return float(found[1])


def measure_with(python: str) -> dict[str, float]:
    figures = {}
    for name, (width, depth) in MODELS.items():
        batch = 16
        for _ in range(4):
            batch = max(1, round(batch * 0.05 / step_seconds(python, (width, depth, batch), 10, False)))
        runs = [
            [step_seconds(python, (width, depth, batch), STEPS, hooked) for hooked in (False, True)]
            for _ in range(ROUNDS)
        ]
        figures[f"steps_{name}_ms"] = 1000 * statistics.median(bare for bare, _ in runs)
        figures[f"steps_{name}_overhead_percent"] = statistics.median(100 * (b / a - 1) for a, b in runs)
    return figures


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        python, uv = f"{folder}/bin/python", [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, "torch==2.13.0", "numpy"], check=True)
        return measure_with(python)


if __name__ == "__main__":
    print(json.dumps(measure_with(sys.argv[1]) if sys.argv[1:] else measure(), indent=2))

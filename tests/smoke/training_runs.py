"""What ``steps = 4`` must make of each way in which ``inside/trainer.py`` trains."""

from pathlib import Path

import pytest

from smoke.own_checks import outcome

FRAMEWORKS = Path(__file__).parents[2] / ".ci/frameworks"
TRAINED = ("passed", "trained for 4 steps")
ANY_TORCH = {
    "accumulates": TRAINED,
    "two_optimizers": TRAINED,
    "closure": TRAINED,
    "wrapped": TRAINED,
    "stubborn": TRAINED,
    "short": ("passed", "it ended by itself after 2 of 4 steps"),
    "idle": ("failed", "it ended before its first optimizer step"),
    "nan_loss": ("failed", "the loss is nan at step 3"),
    "nan_weight": ("failed", "a weight is not finite after step 3"),
    "hides_crash": ("failed", "it ended after 2 of 4 steps, in a `try` that hides any error (trainer.py:"),
    "crashes": ("failed", "exited with status 1: ValueError: a bad batch\nit had taken 2 of 4 steps"),
}
NEW_TORCH = {
    "scaled_compiled": ("passed", "trained for 4 steps; the gradient scaler skipped"),
    "scaled_nan": ("failed", "the loss is not finite at step 1, in all of the gradient scaler's 20 tries"),
}


def check(name, folder, **more):
    command = ["python", f"{folder}/trainer.py", name]
    return {"name": name, "command": command, "steps": 4, "metrics": {"printed": r"^loss (\S+)"}} | more


def verify(entry, status, detail):
    found = outcome(entry)
    assert (found[0], found[1][: len(detail)]) == (status, detail), found
    if status == "passed":
        measures = entry["measures"]
        assert measures["loss"] == pytest.approx(measures["printed"], rel=1e-5)
        assert len(measures["loss"]) == (4 if detail.startswith("trained") else 2)
        assert measures["step_seconds"] > 0 and measures["peak_memory"] > 50 << 20

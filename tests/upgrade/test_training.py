"""Version 0.2 passed a training whose loss was NaN, so its passes of a training do not count."""

import shutil
from pathlib import Path

from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.withdrawn import withdrawn_passes
from knowngood.matrix.plan import load_plan


def test_only_a_check_that_trains_loses_its_pass(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-2/plain", tmp_path / "plain")
    plan = load_plan(folder / "matrix.toml")
    (result,) = (each for each in store.load(plan.results_dir) if each.attempts)

    def withdrawn():
        return withdrawn_passes(result, plan.cells[0], PassCriteria.of(plan.smoke, folder))

    assert withdrawn() == {}
    (folder / "own_sum.py").write_text("loss.backward()")
    reason = "tested by knowngood 0.2.0, which passed a training whose loss was not finite"
    assert withdrawn() == {"own-sum": reason}

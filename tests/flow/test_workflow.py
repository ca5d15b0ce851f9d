import os
import subprocess
from pathlib import Path

import pytest

from knowngood.recipe.lock import conda

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / "examples" / "github-actions.yml"


def test_the_example_and_our_own_workflows_pass_actionlint():
    tools = conda.install_on_host(conda.solve(("actionlint",), "toolchain", None), None) / "bin"

    def lint(text):
        env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
        return subprocess.run(
            [tools / "actionlint", "-"], input=text, env=env, capture_output=True, text=True
        )

    for file in (WORKFLOW, *(ROOT / ".github/workflows").iterdir()):
        done = lint(file.read_text())
        assert (done.returncode, done.stdout) == (0, ""), f"{file}\n{done.stderr}"
    assert "shrad" in lint(WORKFLOW.read_text().replace("matrix.shard", "matrix.shrad")).stdout

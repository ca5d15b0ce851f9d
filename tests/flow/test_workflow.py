import os
import subprocess
from pathlib import Path

from knowngood.recipe.lock import conda

WORKFLOW = Path(__file__).parents[2] / "examples" / "github-actions.yml"


def test_the_example_passes_actionlint():
    tools = conda.install_on_host(conda.solve(("actionlint",), "toolchain", None), None) / "bin"

    def lint(text):
        env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
        return subprocess.run(
            [tools / "actionlint", "-"], input=text, env=env, capture_output=True, text=True
        )

    done = lint(WORKFLOW.read_text())
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "shrad" in lint(WORKFLOW.read_text().replace("matrix.shard", "matrix.shrad")).stdout

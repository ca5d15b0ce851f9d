import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from evidence.lab import CORE, Lab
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


def test_the_examples_report_fails_a_pull_request_only_for_what_it_broke(tmp_path):
    """The job's own shell steps, on made-up results."""
    steps = {
        it.get("name"): it.get("run")
        for it in yaml.safe_load(WORKFLOW.read_text())["jobs"]["report"]["steps"]
    }
    lab, summary = Lab(tmp_path / "project"), tmp_path / "summary.md"
    (tmp_path / "knowngood-state/project").mkdir(parents=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"HOME": str(tmp_path), "PATH": path, "GITHUB_STEP_SUMMARY": str(summary)}

    def run(name, shards="success"):
        summary.write_text("")
        command = ["bash", "-e", "-c", steps[name]]
        return subprocess.run(command, cwd=lab.folder, env=env | {"SHARDS": shards}).returncode

    lab.add(lab.build(), lab.smoke())
    assert run("Compare with main") == 0
    assert run("Write the site, and the state for pull requests") == 0
    assert run("Compare with main", shards="failure") == 3
    assert "0 regressions" in summary.read_text()
    lab.add(lab.smoke(fail=[CORE]))
    assert run("Compare with main") == 1
    assert "| regression |" in summary.read_text() and "## All cells" in summary.read_text()
    (tmp_path / "knowngood-state/table.json").unlink()
    assert run("Compare with main") == 1
    assert "No table of main" in summary.read_text()

"""The package as a user installs it, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from knowngood.recipe.lock.resolver import environment

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_matrix_from_any_folder(source, tiny, tmp_path_factory, missing):
    home = tmp_path_factory.mktemp("installed")

    def installer(*arguments):
        run(uv.find_uv_bin(), "--no-config", *arguments, env=environment(None), cwd=home)

    if source == "wheel":
        installer("build", "--wheel", "--python", sys.executable, "--out-dir", home, ROOT)
        (package,) = home.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        missing("installing from a git URL needs a git checkout")
    installer("venv", "--python", sys.executable)
    installer("pip", "install", "--python", ".venv", "--constraints", ROOT / "requirements/run.txt", package)

    def knowngood(*arguments):
        return run(home / ".venv/bin/knowngood", *arguments, cwd=tiny.folder, env=tiny.environment())

    tiny.matrix(tiny.release())
    knowngood("run")
    (row,) = json.loads(knowngood("table", "--format", "json"))["cells"]
    assert row["image"].startswith("knowngood:")
    # The stand-in for torch is empty, and the suite that came in the wheel has found that out.
    assert row["levels"]["cpu"] == "failed"
    assert "torch" in row["reason"]
    knowngood("publish", "--out", "site")
    assert row["id"] in (tiny.folder / "site/index.html").read_text()

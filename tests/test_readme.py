"""The README's commands, as written, in a fresh clone and on a real cell with mmcv."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_commands_of_the_readme(torch_matrix, tmp_path, missing):
    if not (ROOT / ".git").exists():
        missing("a fresh clone needs a git checkout")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    # The user's own versions, as the README asks for. With their lock, the image's steps are on the engine.
    (tmp_path / "matrix.toml").write_text(torch_matrix.read_text() + '[smoke]\nlevels = ["cpu"]\n')
    shutil.copytree(torch_matrix.parent / "dockerfiles", tmp_path / "dockerfiles", dirs_exist_ok=True)

    # `make test` gets one file to run, or it would run this test again.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTHONPATH"))}
    env |= {"ARGS": "", "PYTEST_ADDOPTS": "--color=no tests/matrix/plan/test_ids.py", "SHELL": "/bin/sh"}
    typed = "import mmcv.ops; print('mmcv is', mmcv.__version__); exit()\n"
    first_cell, default_matrix = re.findall(
        r"```sh\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL
    )

    def run(block):
        """What each line printed, by its first two words."""
        said = {}
        for line in block.splitlines():
            # `script` gives each command the terminal that `docker run -it` needs.
            command = ["script", "--quiet", "--return", "--command", line, os.devnull]
            done = subprocess.run(command, cwd=tmp_path, env=env, input=typed, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            said[" ".join(line.split()[:2])] = done.stdout
        return said

    said = run(default_matrix)
    assert "cpu-only" in said["make matrix"]
    assert "mmcv is 2.0.1" in said["docker run"]
    assert re.search(r"\b\d+ passed", said["make test"])
    row, *contributed = json.loads((tmp_path / "site/table.json").read_text())["cells"]
    assert {each["subject"] for each in contributed} == {"found"}
    assert (row["mmcv"], row["levels"]["cpu"]) == ("2.0.1", "passed")
    assert row["id"] in (tmp_path / "site/index.html").read_text()
    (script,) = (tmp_path / "site/cells").glob("_shared/*/sdist_download.py")
    dockerfile = (tmp_path / "site/cells" / row["id"] / "Dockerfile").read_text()
    assert str(script.relative_to(tmp_path / "site/cells")) in dockerfile

    # The first screen gets the same cell and its results, so that no second torch is built or tested.
    shutil.copy(tmp_path / "matrix.toml", tmp_path / "examples/one-cell.toml")
    for folder in ("dockerfiles", "results"):
        shutil.copytree(tmp_path / folder, tmp_path / "examples" / folder)
    shutil.rmtree(tmp_path / ".venv")
    env["PATH"] = f"{tmp_path / '.venv/bin'}:{env['PATH']}"  # As `activate` leaves it for the later lines.
    said = run(first_cell.replace("py3.8-torch1.8.0-cu102", row["id"]))
    assert (tmp_path / ".venv/bin/knowngood").exists()
    assert "cpu-only" in said["knowngood run"]
    assert "mmcv is 2.0.1" in said["docker run"]

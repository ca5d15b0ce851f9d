import json
import subprocess
import sys
from pathlib import Path

from backends.places import place  # noqa: F401 (a fixture)
from knowngood.evidence.found import read_report


def test_each_backend_is_in_the_one_file(place):  # noqa: F811
    here = place("folder")
    here.write()
    report = here.tiny.folder / "report.json"
    options = [f"--file={here.tiny.folder}/matrix.toml", f"--report={report}", "--level=cpu"]
    done = subprocess.run(
        [sys.executable, "-m", "tools.verify_gpu", "*", *options, "--backend=docker", "--backend=folder"],
        cwd=Path(__file__).parents[2],
        env=here.tiny.environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr  # There is no engine.
    backends = json.loads(report.read_text())["backends"]
    assert {name: each["status"] for name, each in backends.items()} == {
        "docker": "error",
        "folder": "cpu-only",
    }
    assert [(each.backend, each.level) for each in read_report(report)] == [("folder", "cpu")]
    assert sorted(path.name for path in here.tiny.folder.iterdir()) == ["matrix.toml", "report.json"]

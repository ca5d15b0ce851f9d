"""A real project of the first release opens whole."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent / "format-1"


@pytest.fixture
def knowngood(tmp_path):
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        command = [sys.executable, "-m", "knowngood", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
        return done.stdout

    return run


def test_its_table_is_the_one_that_it_had(knowngood):
    assert json.loads(knowngood("table", "--format", "json")) == json.loads(
        (PROJECT / "table.json").read_text()
    )


def test_it_can_be_published(knowngood, tmp_path):
    knowngood("publish", "--out", "new")

    def verdicts(path):
        return [(row["id"], row["status"], row["recipe"]) for row in json.loads(path.read_text())["cells"]]

    assert verdicts(tmp_path / "new/table.json") == verdicts(PROJECT / "table.json")


def test_its_published_table_is_read(knowngood, tmp_path):
    assert knowngood("table", "--since", "site/table.json") == "0 regressions, 0 fixes\n"
    for record in tmp_path.glob("results/py3.12-*/*-cpu-*.json"):
        record.unlink()
    assert "py3.12-torch2.13.0-cu130" in knowngood("table", "--since", "site/table.json")

import signal
import sys
from types import SimpleNamespace

import pytest

from evidence.lab import Lab
from knowngood.cli import main
from knowngood_smoke import catalogue


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def revise(lab, monkeypatch):
    """Changes one of the suite's checks, as an upgrade of knowngood would."""

    def change(name, **fields):
        checks = tuple(
            check._replace(**fields) if check.name == name else check for check in catalogue.CHECKS
        )
        monkeypatch.setattr(catalogue, "CHECKS", checks)
        lab.write(lab.file.read_text())

    return change


@pytest.fixture
def knowngood(tmp_path, monkeypatch, capsys):
    """Runs the command in the temporary folder, on a host whose GPUs are hidden."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    handler = signal.getsignal(signal.SIGTERM)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["knowngood", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    yield run
    signal.signal(signal.SIGTERM, handler)

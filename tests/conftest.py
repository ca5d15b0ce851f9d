import os
import signal
import subprocess
import sys

import pytest

from installers import build_installers
from knowngood.backends.building.base import ensure_base
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.core import threads
from knowngood.core.model import DEFAULT_BASE_IMAGE, Indexes

pytest_plugins = ["lanes", "properties", "tiny", "engines", "runtimes"]

# No test pulls an image or reaches the index of PyTorch or another maker. Nothing listens on port 1.
os.environ["KNOWNGOOD_PULL"] = "never"
os.environ["KNOWNGOOD_TORCH_INDEX"] = "http://127.0.0.1:1/torch"
os.environ["KNOWNGOOD_OPENMMLAB_INDEX"] = "http://127.0.0.1:1/openmmlab"
os.environ["KNOWNGOOD_WHEELS_INDEX"] = "http://127.0.0.1:1/wheels"

# A background job starts with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

TORCH_MATRIX = """\
[matrix]
python = "3.9"
torch = "1.12.1"
mmcv = "2.0.1"
mmcv_ops = "cpu"
packages = { mmdet = "3.1.0", mmrotate = "1.0.0rc1", mmsegmentation = "1.2.2" }
"""


@pytest.fixture(autouse=True)
def not_interrupted():
    """A command that ends in an error stops all threads for good, and some tests run one in this process."""
    yield
    threads.STOPPED.clear()


@pytest.fixture(scope="session")
def missing():
    """Call with the reason that a test cannot run here: a loud skip, and in CI a failure."""

    def report(reason):
        if os.environ.get("CI"):
            pytest.fail(f"CI must run every test: {reason}", pytrace=False)
        pytest.skip(f"NOT TESTED: {reason}")

    return report


@pytest.fixture(scope="session")
def base_image(client):
    return ensure_base(DockerEngine(client, Indexes()), DEFAULT_BASE_IMAGE, Indexes(), print)


@pytest.fixture(scope="session")
def installers(client):
    """Leaves uv on the engine, so that later builds can do with a loopback index as their only one."""
    build_installers(DockerEngine(client, Indexes()))


@pytest.fixture(scope="session")
def torch_matrix(client, tmp_path_factory):
    """A matrix file whose one cell, with real torch and OpenMMLab wheels, is rendered and built."""
    file = tmp_path_factory.mktemp("torch") / "matrix.toml"
    file.write_text(TORCH_MATRIX)
    command = [sys.executable, "-m", "knowngood", "build", "-f", str(file)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    return file


@pytest.fixture(scope="session")
def torch_image(torch_matrix):
    (recipe,) = (torch_matrix.parent / "dockerfiles").glob("py*")
    return f"knowngood:{recipe.name}"


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if skipped:
        terminalreporter.section(f"{len(skipped)} TESTS DID NOT RUN", sep="!", red=True, bold=True)
        for report in skipped:
            terminalreporter.line(f"{report.nodeid}: {report.longrepr[2]}")

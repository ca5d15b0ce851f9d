import os
import subprocess
import sys
from importlib import resources

import pytest

from indexes import Index
from knowngood.core.faults import host_fault
from knowngood.core.net import Transient

SCRIPT = resources.files("knowngood.recipe.render") / "scripts" / "sdist_download.py"
SDIST = "/files/mmcv_full-1.7.2.tar.gz"


@pytest.fixture
def index(tmp_path):
    made = Index()
    made.login = "me:p%40ss"
    for other in ("mmcv-full-1.7.20.tar.gz", "mmcv_full-1.7.2-py3-none-any.whl"):
        made.add("pypi/mmcv-full/", other, b"another file")
    sha256 = made.add("pypi/mmcv-full/", "mmcv_full-1.7.2.tar.gz", b"the sources", hashed=False)
    (tmp_path / "mmcv.txt").write_text(f"mmcv-full==1.7.2 --hash=sha256:{sha256}\n")
    yield made
    made.close()


def download(index, folder):
    env = os.environ | {"PYPI_INDEX": index.url("pypi"), "no_proxy": "127.0.0.1"}
    command = [sys.executable, SCRIPT, "mmcv.txt", "got"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


def test_the_pinned_file_comes_from_an_index_with_a_password(index, tmp_path):
    done = download(index, tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "got").read_bytes() == b"the sources"


def test_another_file_of_that_name_is_refused(index, tmp_path):
    index.files[SDIST] = b"tampered with"
    assert "hash mismatch" in host_fault(download(index, tmp_path).stderr, "").message
    assert not (tmp_path / "got").exists()


@pytest.mark.parametrize("mishap", [503, "cut"])
def test_a_broken_download_is_one_to_retry(index, tmp_path, mishap):
    index.mishap = lambda path: mishap if path == SDIST else None
    done = download(index, tmp_path)
    assert isinstance(host_fault(done.stderr, ""), Transient)
    assert "p%40ss" not in done.stderr and not (tmp_path / "got").exists()

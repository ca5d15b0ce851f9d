"""Published text keeps no path of any user's machine, and all that explains a failure."""

import tempfile
from pathlib import Path

import pytest

from knowngood.core.redact.public import PublicRedactor


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ('File "/scratch/al/acme/train.py", line 3', 'File ".../train.py", line 3'),
        ("/work/al/env/lib/python3.10/site-packages/torch/x.py:3: no", ".../site-packages/torch/x.py:3: no"),
        ("/home/al/acme/lib/python3.8/site-packages/torch/x.py", ".../site-packages/torch/x.py"),
        ("/opt/conda/envs/acme/lib/python3.9/runpy.py", ".../lib/python3.9/runpy.py"),
        ("/opt/acme/bin/python: no module", ".../bin/python: no module"),
        ("in /home/al/code/acme/train.py and /home/al", "in ~/.../train.py and ~"),
        ("No such file: '/data/Acme Corp (old)/sets'", "No such file: '...'"),
        ("cannot open /mnt/My Drive/o'brien/a.pt, sorry", "cannot open .../a.pt, sorry"),
        ("g++ -I/data/al/include -L/usr/workspace/al -o/x", "g++ -I... -L... -o/x"),
        ("LD_LIBRARY_PATH=/gpfs/al/lib:/usr/lib:/nfs/al", "LD_LIBRARY_PATH=...:/usr/lib:..."),
        ("[rank0]:/tmp/knowngood-x1/files/checks/0/a.py", "[rank0]:.../a.py"),
        ("from file:///srv/al/x.whl and /dev/shm/al/t", "from file://.../x.whl and ..."),
        ("../../../lustre/al/t.py:1: in f", ".../t.py:1: in f"),
        (r"'one\n/projekte/jürgen/a.py'", r"'one\n.../a.py'"),
        ("loading.../data/al/a.pt from .../al/acme/b.py", "loading....../a.pt from .../b.py"),
        ("/home/al/acme/a.py, /home/al/b.py", "~/.../a.py, ~/b.py"),
        ("/data//al/libx.so.1: undefined", ".../libx.so.1: undefined"),
    ],
)
def test_only_the_end_of_a_path_stays(text, published):
    assert PublicRedactor().hide(text) == published == PublicRedactor().hide(published)


@pytest.mark.parametrize(
    "text",
    [
        'File "/opt/python/lib/python3.10/site-packages/torch/x.py", line 1',
        "/run/knowngood/checks/0/train.py and /tmp/build/source/setup.py",
        "/usr/lib/x86_64-linux-gnu/libcuda.so.1, /usr/local/cuda-12.1/bin/nvcc, /dev/nvidia0",
        "at /pytorch/aten/src/ATen/x.cpp:3 and ../aten/src/y.cu, see torch/nn/z.py",
        "/dev/shm is small, and /tmp is full.",
        "3 / 4, a/b, 5 it/s, x //= 2, </div>, [1/2], (a)/b, [conda index]/noarch, ~/.cache/torch",
    ],
)
def test_the_paths_of_an_image_and_all_else_stay(text):
    assert PublicRedactor().hide(text) == text


def test_this_machines_own_folders_go_even_from_a_common_one(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/usr/share/al tmp")
    monkeypatch.setenv("HOME", "/usr/lib/al")
    public = PublicRedactor(folder=Path("/usr/src/acme"))
    assert (
        public.hide("/usr/src/acme/a/b.py, /usr/share/al tmp/c.py, /usr/lib/al/d")
        == "./a/b.py, .../c.py, ~/d"
    )

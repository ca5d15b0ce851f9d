import hashlib
import os
import tarfile
import time

from knowngood.project import tree
from knowngood.project.tree import read_tree
from project.checkouts import fill, git

RELEASED = "0e7291f8339ea104154ecb92513e0bd71ae0369088e6f541ed1afed93a8e547f"


def test_a_source_has_the_hash_that_version_0_2_gave_it(tmp_path):
    fill(tmp_path, {"setup.py": "", "a/__init__.py": "x", "a/b.txt": "y", ".gitignore": "runs/\n"})
    (tmp_path / "setup.py").chmod(0o755)
    (tmp_path / "a/c.py").symlink_to("__init__.py")
    git(tmp_path, "init")
    git(tmp_path, "add", "-A")
    assert read_tree(tmp_path).hash == RELEASED

    fill(tmp_path, {"a/__init__.py": "#"})
    assert read_tree(tmp_path).hash != RELEASED


def test_the_archive_is_the_same_whenever_it_is_made(tmp_path):
    fill(tmp_path, {"one/a.py": "x", "two/a.py": "x"})
    (tmp_path / "two/a.py").chmod(0o600)
    for name in ("one", "two"):
        read_tree(tmp_path / name).write(tmp_path / f"{name}.tar")
    assert (tmp_path / "one.tar").read_bytes() == (tmp_path / "two.tar").read_bytes()
    with tarfile.open(tmp_path / "one.tar") as archive:
        assert archive.getnames() == ["source/a.py"]


def test_a_files_hash_is_kept_only_while_nothing_has_touched_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_CLOCK_STEP", 0.02)
    file = tmp_path / "a.py"
    for text in "123":
        file.write_text(text)
        os.utime(file, (1, 1))  # As `cp -p` and rsync do.
        time.sleep(0.05)
        assert tree.file_hash(file) == tree.file_hash(file) == hashlib.sha256(text.encode()).hexdigest()

import subprocess
import tarfile

import pytest

from knowngood.core.errors import InputError
from knowngood.project import tree
from knowngood.project.tree import read_tree


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("is_repository", [True, False])
def test_only_source_counts(tmp_path, is_repository):
    fill(tmp_path, {"setup.py": "", "a/__init__.py": "", ".gitignore": "runs/\n", "matrix.toml": ""})
    if is_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)

    def read():
        return read_tree(tmp_path, ["docs/*"], tmp_path / "matrix.toml")

    before = read()
    assert before.files == ("a/__init__.py", "setup.py")
    noise = ["runs/1.txt", "results/x", "dockerfiles/x", "a/__pycache__/x.pyc", "build/lib/a.py", "docs/a/b"]
    fill(
        tmp_path, dict.fromkeys([*noise, "env/pyvenv.cfg", "matrix.toml"], "new") | {"w.pth": "0" * 2 * 10**6}
    )
    (tmp_path / "data").symlink_to("/etc")
    assert read().hash == before.hash
    assert read().left_out == ("data", "w.pth")

    fill(tmp_path, {"a/__init__.py": "#"})
    assert read().hash != before.hash


def test_the_archive_is_the_same_whenever_it_is_made(tmp_path):
    fill(tmp_path, {"one/a.py": "x", "two/a.py": "x"})
    (tmp_path / "two/a.py").chmod(0o600)
    for name in ("one", "two"):
        read_tree(tmp_path / name).write(tmp_path / f"{name}.tar")
    assert (tmp_path / "one.tar").read_bytes() == (tmp_path / "two.tar").read_bytes()
    with tarfile.open(tmp_path / "one.tar") as archive:
        assert archive.getnames() == ["source/a.py"]


def test_past_the_limit_the_largest_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_BYTES", 100)
    fill(tmp_path, {"a.py": "x", "dumps/1.txt": "x" * 200})
    with pytest.raises(InputError, match="most of it is in dumps"):
        read_tree(tmp_path)

"""Locks of version 0.2, whose hash of a git source leaves out some tracked files."""

import json
import tarfile

from backends.images.test_mmcv import with_build_tools
from knowngood.core.model import Indexes
from knowngood.project.tree import as_version_0_2_took_it, read_tree
from knowngood.recipe import carried
from knowngood.recipe.stored import decode_lock
from project.checkouts import commit, fill


def test_an_old_lock_still_builds_and_a_project_gets_the_files_that_it_lacked(tiny_without_docker):
    tiny, repository = tiny_without_docker, tiny_without_docker.folder / "repo"
    setup = "import setuptools; setuptools.setup(name='far')"
    commit(repository, {"setup.py": setup, "far/__init__.py": "", "far/wandb/__init__.py": ""})
    tiny.matrix(with_build_tools(tiny).release(), smoke=f'[package.far]\ngit = "{repository.as_uri()}"')
    tiny.run("render")
    (file,) = tiny.folder.glob("dockerfiles/*/lock.json")
    whole, locked = read_tree(repository), json.loads(file.read_text())
    file.write_text(file.read_text().replace(whole.hash, as_version_0_2_took_it(whole).hash))
    commit(repository, ["far/later.py"])

    old = carried.gather(
        decode_lock(file.read_bytes(), file), None, tiny.folder / "matrix.toml", Indexes(), print
    )
    assert b"far/__init__.py" in old["far.tar"] and b"wandb" not in old["far.tar"]

    users = ["_carried/notes/a.tar", "_carried/0123456789ab/mine.whl", "_carried/0123456789ab/more/a"]
    fill(tiny.folder / "dockerfiles", [*users, "_carried/0123456789ab/far.tar"])
    tiny.run("render")
    assert all((tiny.folder / "dockerfiles" / name).exists() for name in users)
    assert not (tiny.folder / "dockerfiles/_carried/0123456789ab/far.tar").exists()
    assert json.loads(file.read_text()) == locked
    with tarfile.open(next(tiny.folder.glob("dockerfiles/_carried/*/far.tar"))) as archive:
        assert archive.getnames() == [f"source/{name}" for name in whole.files]
    assert "far/wandb/__init__.py" in whole.files

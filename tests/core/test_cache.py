"""The cache's folder may be the user's scratch space, and may hold what an earlier release put there."""

import os

import pytest
from filelock import FileLock

from commands import run_knowngood
from knowngood.core.errors import HostError
from knowngood.core.files import OUTPUT_MARK, cache_dir, cache_path, own_cache, write_new

KEY = "0123456789abcdef" * 4
AREAS = "buildx carried compile compile/work compile/objects conda conda/prefixes conda/repodata folders git"
AREAS += " jit locks scratch sif slurm uv wheels"
USERS = [
    *(f"{area}/{name}" for area in AREAS.split() for name in ("notes.txt", "mine/keep")),
    *(f"{area}/{'f' * length}/keep" for area in ("folders", "git", "wheels", "jit") for length in (16, 24)),
    *("scratch/tmpresults1/keep", "uv/model-v2/keep", "wheels/mine-1.0-py3-none-any.whl", "sif/mine.sif"),
    *(f"folders/installed/{OUTPUT_MARK}", "folders/copied/knowngood-seal"),
]
# As in a real cache of 0.2.0, oldest first.
OLD_CACHES = [
    *(f"conda/prefixes/{KEY[:16]}{end}" for end in (".lock", "/.complete")),
    *("conda/repodata/3018e552.json", "uv/CACHEDIR.TAG", "uv/.gitignore", "uv/archive-v0/x/torch.py"),
    *(f"git/{KEY[:16]}/lock", f"git/{KEY[:16]}/{KEY[:40]}/setup.py", f"carried/{KEY}"),
    *(f"compile/objects/{KEY}.o", "compile/ccache/a/b/object", f"jit/{KEY[:24]}/index"),
    *("buildx/.buildNodeID", "buildx/refs/default", "scratch/tmpab_3defg/owner.lock"),
]
OLD_SUBJECTS = [f"folders/{KEY[:24]}/knowngood-seal", f"sif/{KEY[:24]}.sif", f"wheels/{KEY[:24]}/a.whl"]
OLD_LOCKS = [f"locks/{name}.lock" for name in ("scratch", "base", "compile", f"sif-{KEY[:24]}")]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path))
    return tmp_path


def write(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def files(root):
    """Those outside knowngood's own folder."""
    found = (path for path in root.rglob("*") if path.is_file() and own_cache() not in path.parents)
    return {str(path.relative_to(root)) for path in found}


def clean(*options, status=0):
    return run_knowngood(".", "clean", "--backend=folder", *options, status=status)


@pytest.mark.parametrize("is_users_first", [True, False])
def test_the_users_files_stay_whatever_their_folders_are_called(root, is_users_first):
    users = [*USERS, "locks/recipes.lock", "uv/CACHEDIR.TAG", "uv/archive-v0/x/six.py"]
    write(root, users if is_users_first else [])
    ours = [cache_dir(name) / "made" for name in ("uv", "git", "wheels", "conda", "compile")]
    ours.append(cache_path("folders", KEY[:24]) / OUTPUT_MARK)
    write(root, map(str, ours))
    write(root, users)
    clean()
    assert files(root) == set(users) and all((root / name).read_text() == name for name in users)
    assert not any(path.exists() for path in ours)


def test_an_earlier_releases_entries_are_used_where_they_are(root):
    write(root, [*OLD_CACHES, *OLD_SUBJECTS, *OLD_LOCKS, *USERS])
    entries = ["uv", "conda/repodata", f"conda/prefixes/{KEY[:16]}", f"git/{KEY[:16]}", f"carried/{KEY}"]
    for name in [*entries, f"wheels/{KEY[:24]}", f"sif/{KEY[:24]}.sif", f"folders/{KEY[:24]}"]:
        assert cache_path(*name.split("/")) == root / name
    assert cache_path("wheels", "f" * 24) == own_cache() / "wheels" / ("f" * 24)


def test_an_earlier_releases_entries_are_cleaned_from_among_the_users(root):
    write(root, [*OLD_CACHES, *OLD_SUBJECTS, *OLD_LOCKS, *USERS])
    own_cache()
    # Its Python was made again, so uv's cache is now the older of the two.
    os.utime(root / f"conda/prefixes/{KEY[:16]}/.complete", (4e9, 4e9))
    before = files(root)
    clean("--dry-run")
    assert files(root) == before
    clean("--keep-images")
    pythons = [name for name in OLD_CACHES if name.startswith("conda")]
    assert files(root) == {*USERS, *OLD_LOCKS, *OLD_SUBJECTS, *pythons}
    clean()
    assert files(root) == {*USERS, *OLD_LOCKS}


def test_a_uv_cache_that_was_there_before_an_earlier_release_is_the_users(root):
    write(root, [*OLD_CACHES, *OLD_LOCKS])
    os.utime(root / "uv/CACHEDIR.TAG", (0, 0))
    assert cache_dir("uv") == own_cache() / "uv"
    clean()
    assert (root / "uv/archive-v0/x/torch.py").exists()


def test_clean_waits_for_an_earlier_release_that_is_at_work(root):
    write(root, [*OLD_CACHES, *OLD_LOCKS])
    with FileLock(root / "scratch/tmpab_3defg/owner.lock"):
        assert "at work" in clean(status=3).stderr
    assert files(root) >= {*OLD_CACHES, *OLD_LOCKS}


def test_a_folder_with_knowngoods_name_and_no_mark_is_not_taken_over(root):
    write(root, ["knowngood-files/scratch/mine/keep"])
    with pytest.raises(HostError, match="lacks the"):
        cache_dir("scratch")
    clean(status=3)
    assert (root / "knowngood-files/scratch/mine/keep").exists()


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_new_file_is_never_written_over_another(tmp_path, monkeypatch, has_hard_links):
    def refuse(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    write_new(tmp_path / "file", b"first")
    with pytest.raises(FileExistsError):
        write_new(tmp_path / "file", b"second")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"first"}

import itertools
import json
import os
from pathlib import Path

import pytest

from knowngood.core.errors import HostError, InputError
from knowngood.publish.folder import MANIFEST, replace_site
from publish.samples import snapshot

OLD = {"index.html": b"old", "table.json": b"old", "cells/a/Dockerfile": b"a", "cells/b/Dockerfile": b"b"}
NEW = {"index.html": b"new", "table.json": b"new", "cells/b/Dockerfile": b"B", "badge.svg": b"new"}
THEIRS = {
    "CNAME": b"example.org",
    ".git/HEAD": b"ref",
    "cells/notes.txt": b"mine",
    "cells/b/.hidden": b"mine",
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path / "cache"))
    out = tmp_path / "deep" / "site"
    replace_site(out, OLD)
    for name, data in THEIRS.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(data)
    return out


def files(folder):
    return {name: data for name, data in snapshot(folder).items() if data is not None and name != MANIFEST}


def test_replaces_its_own_files_and_keeps_all_others(site):
    inode = site.stat().st_ino
    replace_site(site, NEW)
    assert files(site) == NEW | THEIRS
    assert not (site / "cells/a").exists()
    assert site.stat().st_ino == inode


def test_a_site_with_no_cells_still_keeps_what_others_put_there(site):
    replace_site(site, {"index.html": b"new"})
    assert files(site) == {"index.html": b"new"} | THEIRS


@pytest.mark.parametrize("name", ["badge.svg", "badge.svg/inner"])
def test_refuses_to_overwrite_what_it_did_not_write(site, name):
    (site / name).parent.mkdir(exist_ok=True)
    (site / name).write_text("mine")
    before = snapshot(site)
    with pytest.raises(InputError, match=r"badge\.svg"):
        replace_site(site, NEW)
    assert snapshot(site) == before


def test_refuses_a_file_and_a_linked_folder(site, tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        replace_site(site / "CNAME", NEW)
    (site / "cells").rename(tmp_path / "elsewhere")
    (site / "cells").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="needs a folder"):
        replace_site(site, NEW)


def test_a_manifest_cannot_reach_outside(site):
    outside = site.parent / "precious"
    outside.write_text("mine")
    (site / MANIFEST).write_text(json.dumps({"files": [*OLD, "../precious", str(outside), "", "."]}))
    replace_site(site, NEW)
    assert outside.read_text() == "mine"
    assert files(site) == NEW | THEIRS


@pytest.mark.parametrize(("owner", "step"), [(os, "replace"), (Path, "write_bytes")])
@pytest.mark.parametrize(
    ("fault", "seen"), [(OSError(28, "full"), HostError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_fault_at_any_step_leaves_the_earlier_site(site, monkeypatch, owner, step, fault, seen):
    before, real = snapshot(site), getattr(owner, step)
    for failing in itertools.count():
        calls = itertools.count()

        def faulty(*arguments, calls=calls, failing=failing):
            if next(calls) == failing:
                raise fault
            return real(*arguments)

        monkeypatch.setattr(owner, step, faulty)
        try:
            replace_site(site, NEW)
            break
        except seen:
            assert snapshot(site) == before
    assert failing >= len(NEW)
    assert files(site) == NEW | THEIRS


def test_the_next_publish_mends_a_kill_between_any_two_renames(site):
    for renames in range(9):
        replace_site(site, OLD)
        child = os.fork()
        if child == 0:
            calls, real = itertools.count(), os.replace
            os.replace = lambda *paths: os._exit(9) if next(calls) == renames else real(*paths)  # noqa: B023
            try:
                replace_site(site, NEW)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        replace_site(site, NEW)
        assert files(site) == NEW | THEIRS

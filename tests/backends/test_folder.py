"""What is particular to folders, with the engine out of reach."""

import functools
import http.server
import json
import shlex
import subprocess
import sys
import threading
import time

import pytest

from backends.images.test_mmcv import offer_mmcv, with_build_tools
from backends.places import SUITE, place  # noqa: F401 (a fixture)
from backends.test_projects import CHECK, with_extension, write
from indexes import wheel
from knowngood.backends.folder import uv_cache
from knowngood.backends.folder.install import check_host
from knowngood.core.errors import NotRunnable
from knowngood.core.files import cache_dir
from knowngood.recipe.lock.model import Lock, Pin


def torch_file(result):
    return next((cache_dir("folders") / result.content[:24]).glob("lib/*/site-packages/torch/__init__.py"))


def test_an_edit_stays_in_its_folder_which_is_made_again(tiny_without_docker):
    tiny = tiny_without_docker
    for version in ("1.0", "2.0"):
        tiny.index.add("pypi/small/", *wheel("small", version, {"small.py": ""}))
    tiny.matrix(tiny.release(files=SUITE), more='packages = { small = ["1.0", "2.0"] }')
    tiny.run("run", "--backend=folder")
    one, two = map(torch_file, tiny.results("build"))

    # What a package writes beside its code as it is imported is no edit.
    (one.parent / "seed.txt").write_text("1")
    before = tiny.results()
    tiny.run("run", "--backend=folder")
    assert tiny.results() == before

    original = one.read_text()
    one.write_text(original + "edited = True\n")
    assert two.read_text() == installed_torch(tiny, "first").read_text() == original
    next(tiny.folder.glob("first/lib/*/site-packages/torch/__init__.py")).write_text("edited = True\n")
    assert installed_torch(tiny, "second").read_text() == original
    tiny.run("run", "--backend=folder", "--jobs=1")
    assert one.read_text() == two.read_text() == original


def installed_torch(tiny, into):
    tiny.run("install", min(tiny.folder.glob("dockerfiles/py*")), "--into", into)
    return next((tiny.folder / into).glob("lib/*/site-packages/torch/__init__.py"))


def test_an_edit_in_the_cache_is_undone(tiny_without_docker, tmp_path):
    """As one that was made in a folder of knowngood 0.2, whose files are hard links into uv's cache."""
    tiny, cache = tiny_without_docker, tmp_path / "cache"
    tiny.env["KNOWNGOOD_CACHE_DIR"] = str(cache)
    tiny.matrix(tiny.release(files=SUITE))
    tiny.run("run", "--backend=folder")
    (cached,) = cache.glob("**/archive-v*/*/torch/__init__.py")
    (shared,) = cache.glob("**/prefixes/*/lib/python3.10/this.py")
    originals = cached.read_text(), shared.read_text()
    cached.write_text("edited = True\n")
    shared.write_text("edited = True\n")

    assert installed_torch(tiny, "venv").read_text() == originals[0]
    assert not cached.exists()
    tiny.run("run", "--backend=folder")
    assert shared.read_text() == originals[1]


LIBRARY = "x" * 2**20


def torch_with_library(tiny, version="1.0"):
    files = {"nvidia/libbig.so.1": LIBRARY, "nvidia/big.py": f"# {LIBRARY}"}
    made = wheel("nvidia-big", version, files, tag="py3-none-manylinux1_x86_64", with_hashes=True)
    tiny.index.add("pypi/nvidia-big/", *made)
    return tiny.release(files=SUITE, requires=[f"nvidia-big=={version}"])


def test_folders_share_large_libraries_and_an_edit_of_one_is_undone(tiny_without_docker):
    tiny = tiny_without_docker
    torches = [torch_with_library(tiny, version := f"1.{time.time_ns()}"), torch_with_library(tiny, version)]
    tiny.matrix(*torches)
    tiny.run("run", "--backend=folder")
    one, two = (torch_file(each).parents[1] / "nvidia/libbig.so.1" for each in tiny.results("build"))
    assert one.samefile(two)
    assert one.with_name("big.py").stat().st_nlink == 1
    assert (installed_torch(tiny, "own").parents[1] / "nvidia/libbig.so.1").stat().st_nlink == 1

    with one.open("r+") as stream:
        stream.write("edited")
    tiny.run("run", "--backend=folder")
    assert one.read_text() == two.read_text() == LIBRARY


def test_the_wheels_of_a_folder_are_downloaded_at_once(tiny_without_docker):
    tiny, version = tiny_without_docker, f"1.{time.time_ns()}"
    tiny.index.add("pypi/small/", *wheel("small", version))
    tiny.matrix(torch_with_library(tiny, version), more=f'packages = {{ small = "{version}" }}')
    tiny.run("render")
    all_asked, waiting = threading.Barrier(3, timeout=60), {"torch", "nvidia_big", "small"}

    def wait_for_the_others(path):
        if (name := path.removeprefix("/files/").partition("-")[0]) in waiting:
            waiting.remove(name)
            all_asked.wait()

    tiny.index.mishap = wait_for_the_others
    tiny.run("run", "--backend=folder")
    assert not waiting and not all_asked.broken


def test_dropping_a_folder_frees_its_wheels_and_spares_other_releases(tiny_without_docker):
    tiny, kept, dropped = tiny_without_docker, f"1.{time.time_ns()}", f"2.{time.time_ns()}"
    tiny.matrix(torch_with_library(tiny, kept))
    tiny.run("run", "--backend=folder")
    tiny.matrix(torch_with_library(tiny, dropped))
    tiny.run("run", "--backend=folder", "--drop")
    cached = {info.stem for info in uv_cache.unpacked()}
    assert f"nvidia_big-{kept}" in cached and f"nvidia_big-{dropped}" not in cached
    tiny.run("run", "--backend=folder", "--retest")
    assert (torch_file(tiny.results("build")[-1]).parents[1] / "nvidia/libbig.so.1").read_text() == LIBRARY


def test_a_wheel_that_was_compiled_here_installs_again_after_a_drop(tiny_without_docker):
    mirror = with_build_tools(tiny_without_docker)
    mirror.env["KNOWNGOOD_CACHE_DIR"] = str(mirror.folder / "cache")
    mirror.matrix(mirror.release(files=SUITE), more='mmcv = "2.1.0"\nmmcv_ops = "cpu"')
    offer_mmcv(mirror)
    mirror.run("run", "--backend=folder", "--require-level=cpu", "--drop")
    mirror.run("run", "--backend=folder", "--require-level=cpu", "--retest")
    assert [row["status"] for row in mirror.rows()] == ["passed"]


def test_a_folder_of_the_last_release_is_made_again(tiny_without_docker):
    tiny = tiny_without_docker
    tiny.matrix(tiny.release(files=SUITE))
    tiny.run("run", "--backend=folder")
    (seal,) = (cache_dir("folders") / tiny.results("build")[0].content[:24]).glob("knowngood-seal")
    new = seal.read_text()
    seal.write_text(new.split()[-1])
    tiny.run("run", "--backend=folder")
    assert seal.read_text().split()[0] == "copied" and seal.read_text() != new


def test_install_works_under_paths_that_need_quotes(tiny_without_docker, tmp_path):
    tiny = tiny_without_docker
    tiny.env["KNOWNGOOD_CACHE_DIR"] = str(tmp_path / "Ann's cache")
    with_extension(tiny)
    write(tiny, '[package.mine]\npath = "ops"', smoke=CHECK)
    tiny.run("run", "--backend=folder", "--require-level=cpu")
    words = json.loads(tiny.run("pick", "--install", "--json").stdout)["install"]
    tiny.run(*words[words.index("install") :], "--into", "Ann's venv")
    code = "import mine, os, sysconfig; assert os.path.isdir(sysconfig.get_config_var('LIBDIR'))"
    script = '. "$0/bin/activate" && pip --version && python -c "$1"'
    said = subprocess.check_output(["bash", "-c", script, "Ann's venv", code], cwd=tiny.folder, text=True)
    assert f"{tiny.folder}/Ann's venv/lib" in said


def test_a_failed_install_removes_only_what_it_made(tiny_without_docker):
    tiny = tiny_without_docker
    tiny.matrix(tiny.release())
    tiny.run("render")
    (recipe,) = tiny.folder.glob("dockerfiles/py*")
    (mine := tiny.folder / "mine").mkdir()
    (tiny.folder / "link").symlink_to("mine")

    def refuse(_):
        (mine / "notes.txt").write_text("written meanwhile")
        return 404

    tiny.index.mishap = refuse
    tiny.run("install", recipe, "--into", "link", status=3)
    assert [path.name for path in (tiny.folder / "link").iterdir()] == ["notes.txt"]
    tiny.run("install", recipe, "--into", "mine/new/venv", status=3)
    assert [path.name for path in mine.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "options", ["--install", "--backend folder", "--install --nonesuch", "--install -f nonesuch.toml"]
)
def test_eval_of_pick_fails_when_pick_does_and_the_shell_lives_on(options, tmp_path):
    (tmp_path / "matrix.toml").write_text('[matrix]\ntorch = "2.1.2"\n')
    script = f'eval "$("$0" -m knowngood pick {options})"; echo "status $?"'
    done = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "status 1\n" and "error" in done.stderr.lower()


def test_mmcv_is_compiled_with_no_program_of_the_system(tiny_without_docker, tmp_path):
    mirror = with_build_tools(tiny_without_docker)
    mirror.matrix(mirror.release(files=SUITE), more='mmcv = "2.1.0"\nmmcv_ops = "cpu"')
    offer_mmcv(mirror)
    mirror.env |= {"PATH": str(tmp_path / "nothing")}
    mirror.run("run", "--backend=folder", "--require-level=cpu")
    python = cache_dir("folders") / mirror.results("build")[0].content[:24] / "bin/python"
    assert subprocess.check_output([python, "-c", "import mmcv._ext as e; print(e.value)"]) == b"10021\n"

    offer_mmcv(mirror, two="long two() { return nonesuch; }")
    mirror.run("run", "--backend=folder", "--relock")
    (row,) = mirror.rows()
    assert row["status"] == "failed" and "nonesuch" in row["reason"]


def test_a_published_site_gives_the_command_that_installs_the_proven_lock(place):  # noqa: F811
    here = place("folder")
    tiny = here.tiny
    here.write()
    here.run()
    tiny.run("publish", "--out=site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tiny.folder / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}/"
        assert "--install" in tiny.run("pick", "--from", site, status=1).stderr
        words = shlex.split(tiny.run("pick", "--install", "--from", site).stdout)
        arguments = words[words.index("install") :]
        python = tiny.run(*arguments).stdout.strip()
        said = subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"], text=True)
        assert said.strip() == here.version
        assert "exists" in tiny.run(*arguments, status=2).stderr

        (file,) = (tiny.folder / "site/cells").glob("*/lock.json")
        lock = json.loads(file.read_text())
        lock["pins"][-1]["sha256"] = "0" * 64
        file.write_text(json.dumps(lock))
        assert "no longer the one that was proven" in tiny.run(*arguments, status=2).stderr
        server.shutdown()


def test_a_named_host_keeps_its_identity(place):  # noqa: F811
    here = place("folder")
    here.write()
    for hostname in ("pod-1", "pod-2"):
        here.tiny.as_user = ["unshare", "--uts", "sh", "-c", f'hostname {hostname} && exec "$@"', "sh"]
        here.run("--host=my-pod")
    assert len(here.tiny.results("smoke")) == 1
    here.run()
    assert len({result.host.id for result in here.tiny.results("smoke")}) == 2


def test_a_wheel_for_a_newer_glibc_is_named():
    pin = Pin("packages", "new", "1", "pypi", "new-1-cp310-cp310-manylinux_2_99_x86_64.whl", "0")
    with pytest.raises(NotRunnable, match=r"needs glibc 2\.99"):
        check_host(Lock(inputs="", date=None, cuda=None, pins=(pin,)))

"""Which files are the project's."""

import os
import shutil

import pytest

from knowngood.core.errors import HostError, InputError
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import UserCheck
from knowngood.importer.repository.layout import list_files
from knowngood.importer.survey import Survey
from knowngood.project import files
from knowngood.project.tree import read_tree
from knowngood.publish.folder import replace_site
from project.checkouts import commit, fill, git

PACKAGE = ["lib/__init__.py", "setup.py"]
SECRETS = [".env", "id_rsa", "lib/.env", "lib/id_rsa", "lib/credentials.json", "lib/prod.pem"]
OUTPUTS = [
    *("before.json", "table.md", "requirements-frozen.txt", "train.log", "outputs/1/metrics.json"),
    *("lib/__pycache__/a.pyc", "build/lib/lib/a.py", "wandb/run-20250101_1-a/files/code/train.py"),
]
CELL = "py3.10-torch2.1.2-cpu"


def source(folder, exclude=()):
    return sorted(files.of_source(folder, exclude, folder / "matrix.toml").files)


def check(folder, *entries, **more):
    listings = files.of_check(UserCheck("mine", files=entries, **more), folder).values()
    return sorted(name for listing in listings for name in listing.files)


def survey(folder):
    return sorted(list_files(Survey(folder)))


every_use = pytest.mark.parametrize("chosen", [source, lambda folder: check(folder, "."), survey])


@every_use
def test_no_tracked_file_is_dropped_for_its_name_or_size(tmp_path, chosen):
    names = ["lib/wandb/__init__.py", "lib/a.log", "lib/template/.gitignore", "lib/key.pem", "build/lib/a.py"]
    names += ["site/__init__.py", "results/__init__.py", "dockerfiles/gpu/Dockerfile", "images/a.png"]
    fill(tmp_path, [*PACKAGE, *names])
    commit(tmp_path, {"lib/vocab.txt.gz": "0" * 21 * 10**6})
    assert chosen(tmp_path) == sorted([*PACKAGE, *names, "lib/vocab.txt.gz"])


@every_use
def test_of_untracked_files_only_code_counts(tmp_path, chosen):
    commit(tmp_path, PACKAGE)
    code = ["lib/new.py", "csrc/a.cu", "csrc/a.h", "csrc/a.cpp", "csrc/CMakeLists.txt", "pyproject.toml"]
    fill(tmp_path, [*code, *SECRETS, *OUTPUTS, "lib/notes.txt", "local/a.py"])
    fill(tmp_path, {".gitignore": "local/"})
    assert chosen(tmp_path) == sorted([*PACKAGE, *code])


@every_use
def test_knowngoods_files_and_environments_never_count_even_if_tracked(tmp_path, chosen):
    fill(tmp_path, [*PACKAGE, "docs/conf.py", "results/paper.csv", "matrix.toml"])
    fill(
        tmp_path, ["results/image-net/top1.csv", "results/image-team-train/20260101T000000000000Z-cpu-a.json"]
    )
    replace_site(tmp_path / "docs", {"index.html": b"", f"cells/{CELL}/install.py": b""})
    own = [f"results/{CELL}/a.json", "results/recipes/ab.recipe", f"results/logs/{CELL}/a.txt"]
    own += [f"dockerfiles/{CELL}/lock.json", "dockerfiles/_shared/0123456789ab/a.py"]
    own += ["env/pyvenv.cfg", "env/bin/a.py", "conda/conda-meta/a", "conda/a.py"]
    commit(tmp_path, [*own, f"carry/{OUTPUT_MARK}", "carry/setup.py"])
    assert chosen(tmp_path) == sorted(
        [*PACKAGE, "docs/conf.py", "results/paper.csv", "results/image-net/top1.csv"]
    )


def test_a_matrix_file_of_any_name_stays_out(tmp_path):
    commit(tmp_path, [*PACKAGE, "gpu.toml"])
    assert check(tmp_path, ".", matrix_file="gpu.toml") == PACKAGE
    assert list(read_tree(tmp_path, (), tmp_path / "gpu.toml").files) == PACKAGE


@every_use
def test_submodules_and_nested_repositories_follow_the_same_rule(tmp_path, chosen):
    commit(tmp_path / "ops", ["data.bin"])
    commit(home := tmp_path / "home", PACKAGE)
    git(home, "submodule", "add", tmp_path / "ops", "ops")
    commit(home / "clone", ["table.csv"])
    fill(home, ["ops/new.cu", "ops/.env", "clone/new.py", "clone/id_rsa"])
    expected = [*PACKAGE, "ops/data.bin", "ops/new.cu", "clone/table.csv", "clone/new.py"]
    assert [name for name in chosen(home) if name != ".gitmodules"] == sorted(expected)


@pytest.mark.skipif(os.geteuid() != 0, reason="giving files away takes root")
def test_another_users_checkout_is_read_and_its_programs_are_not_run(tmp_path):
    home = tmp_path / "home"
    commit(home, {"lib/__init__.py": "", "lib/vocab.txt": "", ".gitignore": "local.py"})
    fill(home, ["lib/local.py", "lib/.env"])
    git(home, "config", "core.fsmonitor", f"touch {tmp_path}/ran;")
    for path in (home, *home.rglob("*")):
        os.lchown(path, 12345, 12345)
    assert source(home) == check(home, "lib") == ["lib/__init__.py", "lib/vocab.txt"]
    assert not (tmp_path / "ran").exists()


def test_a_checkout_that_git_cannot_read_is_refused(tmp_path, monkeypatch):
    commit(tmp_path, PACKAGE)
    (tmp_path / ".git/index").write_text("damaged")
    for chosen in (source, survey, lambda folder: check(folder, "lib")):
        with pytest.raises(InputError, match=r"git cannot list .*index"):
            chosen(tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(HostError, match="needs git"):
        source(tmp_path)


def test_a_deleted_file_is_gone_and_no_link_brings_in_another(tmp_path):
    home = tmp_path / "home"
    fill(tmp_path, ["elsewhere/a.txt", "home/lib/secret.txt"])
    fill(home, {".gitignore": "secret.txt"})
    for name, target in {
        "out": "../../elsewhere/a.txt",
        "ignored": "secret.txt",
        "in": "../setup.py",
    }.items():
        (home / "lib" / name).symlink_to(target)
    commit(home, [*PACKAGE, "lib/gone.py", "data/a.txt"])
    (home / "lib/gone.py").unlink()
    shutil.rmtree(home / "data")
    (home / "data").symlink_to(tmp_path / "elsewhere")

    # A source holds a link as a link, and a check gets the file that it leads to.
    assert source(home) == ["lib/__init__.py", "lib/ignored", "lib/in", "setup.py"]
    assert "links that lead out of the project's files: data, lib/out" in read_tree(home).note("lib")
    assert check(home, "lib") == ["lib/__init__.py", "lib/in"]


def test_a_file_that_the_matrix_names_counts(tmp_path):
    commit(tmp_path, {"conf/a.py": "", ".gitignore": "*.pth\n.env"})
    fill(tmp_path, ["conf/w.pth", "conf/.env", "conf/new.yaml"])
    assert check(tmp_path, "conf") == ["conf/a.py"]
    assert check(tmp_path, "conf", "conf/w.pth") == ["conf/a.py", "conf/w.pth"]
    assert check(tmp_path, "conf", args=("--config=conf/new.yaml",)) == ["conf/a.py", "conf/new.yaml"]


def test_a_folder_that_git_ignores_stays_out_of_a_check_and_is_named(tmp_path):
    commit(tmp_path, {".gitignore": "local/"})
    fill(tmp_path, ["local/deep/a.py", "local/deep/hosts.yaml"])
    assert check(tmp_path, "local", "local/deep") == []
    assert (
        "git does not track them: local;"
        in files.of_check(UserCheck("a", files=("local",)), tmp_path)["local"].note()
    )


def test_a_project_that_the_checkout_around_it_ignores_is_outside_git(tmp_path):
    commit(tmp_path, {".gitignore": "/downloads"})
    fill(home := tmp_path / "downloads/project", [*PACKAGE, *SECRETS, "conf/a.yaml"])
    assert source(home) == PACKAGE
    assert check(home, "conf") == ["conf/a.yaml"]


@pytest.mark.parametrize("has_git", [True, False])
def test_outside_git_a_source_is_its_code_and_its_packages_data(tmp_path, monkeypatch, has_git):
    fill(tmp_path, [*PACKAGE, *SECRETS, *OUTPUTS, "lib/ckpt/9.pth", "lib/model.pt", "reqs/base.txt"])
    fill(tmp_path, {"setup.py": 'open("reqs/base.txt"); setup(package_data={"lib": ["*.pt"]})'})
    fill(tmp_path, {"lib/data/vocab.json": '{"password": 123456, "secret": 7}'})
    fill(tmp_path, {"lib/a.json": "-----BEGIN PRIVATE KEY-----", "lib/b.yaml": "api_key: made-up"})
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert source(tmp_path) == sorted([*PACKAGE, "lib/data/vocab.json", "lib/model.pt", "reqs/base.txt"])
    note = read_tree(tmp_path).note("lib")
    assert "lib/b.yaml, lib/ckpt/9.pth" in note and "`git init` and `git add`" in note


def test_outside_git_a_check_gets_the_data_of_a_folder_that_it_names(tmp_path):
    fill(tmp_path, [*PACKAGE, *SECRETS, *OUTPUTS, "lib/tokenizer.json", "lib/local.yaml"])
    fill(tmp_path, {".gitignore": "lib/local.yaml"})
    assert check(tmp_path, "lib") == ["lib/__init__.py", "lib/tokenizer.json"]
    fill(tmp_path, ["conf/a.yaml", "conf/secrets.yaml"])
    assert check(tmp_path, "conf") == ["conf/a.yaml"]
    assert check(tmp_path, ".") == sorted([*PACKAGE, "lib/tokenizer.json"])


def test_a_cache_within_the_project_stays_out(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path / "cache"))
    fill(tmp_path, [*PACKAGE, "cache/uv/torch/__init__.py"])
    assert source(tmp_path) == PACKAGE


def test_past_the_limit_the_largest_files_are_named(tmp_path):
    commit(tmp_path, [*PACKAGE, "data/a.bin", "data/b.bin"])
    os.truncate(tmp_path / "data/a.bin", 10**8)
    os.truncate(tmp_path / "data/b.bin", 10**10)
    for chosen in (source, lambda folder: check(folder, ".")):
        with pytest.raises(InputError, match=r"largest are data/b.bin \(10,000.0 MB\), data/a.bin"):
            chosen(tmp_path)
    assert source(tmp_path, ["data"]) == PACKAGE


def test_a_checks_data_is_never_one_of_its_files(tmp_path):
    for name in ("train.py", "data/tiny/make.py", "data/tiny2.py", "corpus/a.py", "dockerfiles/models.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    check = UserCheck("c", command=("python", "corpus/a.py"), files=(".",), data=(("data/tiny", "corpus"),))
    listing = files.of_check(check, tmp_path)["."]
    assert (sorted(listing.files), listing.data) == (["data/tiny2.py", "train.py"], [])

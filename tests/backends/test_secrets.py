"""A secret of [package] env reaches the package's build, and nothing else."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile

from msgspec.structs import replace

from backends.images.test_mmcv import with_build_tools
from backends.places import SUITE, each_of, place  # noqa: F401 (a fixture)
from backends.test_projects import fill, last_log, lock_of, write
from indexes import wheel
from knowngood.evidence import store
from knowngood.evidence.archive import kept_recipe
from knowngood.evidence.record import Problem, Result
from knowngood.matrix.plan import load_plan
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import read_lock, recipe_hash

TOKEN = "opal 'quilt' $7"
SETUP = """
import hashlib, os, setuptools
print("the token is", os.environ["API_TOKEN"])
seen = hashlib.sha256((os.environ["API_TOKEN"] + os.environ["PLAIN"]).encode()).hexdigest()
open("mine.py", "w").write(f"seen = {seen!r}")
setuptools.setup(name="mine", version="1", py_modules=["mine"])
"""


def write_project(tiny, token=TOKEN):
    """Its check passes only if the build had the token. The source is named by its whole path."""
    fill(tiny.folder, {"ops/setup.py": f"# {tiny.versions[0]}{SETUP}"})
    seen = hashlib.sha256(f"{token}visible".encode()).hexdigest()
    command = json.dumps(["python", "-c", f"import mine; assert mine.seen == {seen!r}"])
    package = (
        f'[package.mine]\npath = "{tiny.folder}/ops"\nenv = {{ API_TOKEN = "{token}", PLAIN = "visible" }}'
    )
    write(tiny, package, smoke=f'[[smoke.check]]\nname = "mine"\ncommand = {command}')


def start(tiny):
    version = with_build_tools(tiny).release("cpu", files=SUITE)
    tiny.index.add("pypi/torch/", *wheel("torch", version))
    write_project(tiny)


def holding(word, *folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if word.encode() in path.read_bytes()]


@each_of("docker", "podman", "folder")
def test_a_token_reaches_the_build_and_nothing_else(name, place, tmp_path_factory):  # noqa: F811
    here = place(name)
    tiny, site = here.tiny, tmp_path_factory.mktemp("site")
    start(tiny)
    done = here.run("--require-level=cpu")
    assert "the token is [redacted]" in last_log(tiny)
    assert dict(lock_of(tiny)["own"]["builds"][0]["env"])["PLAIN"] == "visible"
    tiny.run("publish", "--out", str(site))
    assert "opal" not in done.stdout + done.stderr + tiny.run("plan", "--json").stdout
    assert holding("opal", site, tiny.folder / "dockerfiles", tiny.folder / "results") == []
    assert holding(str(tiny.folder), site) == [] and list(site.glob("cells/*/Dockerfile"))

    if name == "folder":
        # The published lock has neither the token nor the path, and the matrix file gives both.
        lock, content = next(site.glob("cells/*/lock.json")), tiny.results("build")[-1].content
        install = ["install", str(lock), "--expect", content, "--into", str(site / "venv")]
        assert "needs the value of API_TOKEN" in tiny.run(*install, status=2).stderr
        tiny.run(*install, "-f", "matrix.toml")
        write_project(tiny, "another")
        assert here.row()["status"] == "stale"
        here.run("--require-level=cpu")
    else:
        command = [name, "save", here.row()["image"]]
        saved = subprocess.run(command, env=tiny.environment(), capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(saved)) as archive:
            parts = [archive.extractfile(each).read() for each in archive if each.isfile()]
        parts = [gzip.decompress(part) if part.startswith(b"\x1f\x8b") else part for part in parts]
        assert any(b"mine-1.dist-info" in part for part in parts)
        assert not any(TOKEN.encode() in part for part in parts)


def test_a_lock_that_holds_a_token_is_never_copied_and_loses_it(tiny_without_docker, tmp_path_factory):
    tiny, site = tiny_without_docker, tmp_path_factory.mktemp("site")
    start(tiny)
    tiny.run("run", "--backend=folder")
    plan, present = load_plan(tiny.folder / "matrix.toml"), lock_of(tiny)
    # As version 0.2.0 wrote it, with a record of an image that was built from it.
    cell = replace(plan.cells[0], project_without_secrets=None)
    lock = read_lock(plan.recipes_dir, plan.cells[0])
    builds = (replace(lock.builds[0], env=cell.project.options[0][1].env),)
    old = replace(lock, inputs=cell.inputs(), own=replace(lock.own, asked=cell.asked(), builds=builds))
    files = render(cell, old)
    write_recipe(plan.recipes_dir / cell.id, files)
    store.save(plan.results_dir, replace(tiny.results("build")[-1], id="old", recipe=recipe_hash(files)))
    assert len(holding("opal", plan.recipes_dir)) == 2

    tiny.run("publish", "--out", str(site))
    assert holding("opal", site) == holding(cell.asked(), site) == [] and list(site.glob("cells/*/lock.json"))
    tiny.run("render")
    assert lock_of(tiny) == present and kept_recipe(plan.results_dir, recipe_hash(files)) is None
    assert holding("opal", plan.recipes_dir, plan.results_dir) == []


def test_a_token_in_the_path_of_a_wheel_stays_out_of_the_lock(tiny_without_docker, tmp_path_factory):
    tiny, site, token = tiny_without_docker, tmp_path_factory.mktemp("site"), "opalAAAAbbbb2222cccc"
    tiny.index.add("pypi/torch/", *wheel("torch", tiny.release("cpu", files=SUITE)))
    name, data = wheel("far", "1.0", {"far.py": f"# {tiny.versions[0]}"})
    tiny.index.files[f"/{token}/{name}"] = data
    write(tiny, f'[package.far]\nurl = "{tiny.index.url(token).replace("://", "://al:opal-fern@")}/{name}"')
    tiny.run("run", "--backend=folder", "--require-level=cpu")
    tiny.run("publish", "--out", str(site))
    assert holding("opal", site, tiny.folder / "dockerfiles", tiny.folder / "results") == []


def test_a_token_that_an_older_build_printed_is_in_no_table(knowngood, tmp_path):
    matrix = f'[package.mine]\nenv = {{ API_TOKEN = "{TOKEN}" }}\n[[matrix]]\ntorch = "2.1.2"'
    (tmp_path / "matrix.toml").write_text(matrix)
    (cell,) = load_plan(tmp_path / "matrix.toml").cells
    problem = Problem("failed", "mine does not build", f"it is {TOKEN} in /data/al/setup.py")
    result = Result(cell=cell.id, inputs=cell.inputs(), recipe=None, stage="lock", problem=problem)
    store.save(tmp_path / "results", result)
    assert "it is [redacted] in /data/al" in knowngood("table", "--format", "json").stdout
    knowngood("publish", "--out", "site")
    assert holding("opal", tmp_path / "site") == holding("/data/al", tmp_path / "site") == []
    assert holding("it is [redacted] in .../setup.py", tmp_path / "site")

"""What a later knowngood does to today's evidence. The later one is an edited copy of this one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import knowngood
from evidence.lab import Lab
from indexes import wheel
from knowngood.core.release import VERSION
from knowngood.evidence import withdrawn
from knowngood.evidence.withdrawn import Withdrawal
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock.model import VERBS
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import read_lock

DEFAULT = load_plan(Path(__file__).parents[2] / "matrix.toml")
MMCV_CELL = '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\ncuda = "12.1"\nmmcv = "2.1.0"\n'


class Later:
    def __init__(self, folder):
        self.package = folder / "knowngood"
        shutil.copytree(Path(knowngood.__file__).parent, self.package, ignore=shutil.ignore_patterns("*.pyc"))
        self.env = {"PYTHONPATH": str(folder)}

    def edit(self, name, change):
        path = self.package / name
        before = path.read_text()
        path.write_text(change(before))
        assert path.read_text() != before

    def run(self, folder, *arguments):
        command = [sys.executable, "-m", "knowngood", *arguments]
        done = subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def later(tmp_path_factory):
    return Later(tmp_path_factory.mktemp("later"))


def test_another_template_redoes_nothing_and_a_rebuild_only_adds(tiny, later):
    tiny.matrix(tiny.release())
    tiny.run("run")
    before, (row,) = tiny.results(), tiny.rows()
    assert {result.knowngood for result in before} == {VERSION}
    dockerfile = tiny.folder / "dockerfiles" / row["id"] / "Dockerfile"
    built = dockerfile.read_text()

    later.edit("recipe/render/stages.py", lambda text: text.replace('{"LANG":', '{"NEW": "1", "LANG":'))
    later.edit(
        "recipe/lock/model.py",
        lambda text: text.replace("    pins: tuple", "    new: int = 0\n    pins: tuple"),
    )
    tiny.env |= later.env
    tiny.run("run")
    assert dockerfile.read_text() != built
    assert (tiny.results(), tiny.rows()) == (before, [row])
    tiny.run("publish", "--out", "site")
    assert (tiny.folder / "site/cells" / row["id"] / "Dockerfile").read_text() == built

    tiny.run("run", "--rebuild")
    first, second = (result.image.content for result in tiny.results("build"))
    assert first != second
    assert [item["content"] for item in tiny.rows()[0]["evidence"]] == [first, second]

    entry = f'[[withdrawn]]\nbuilder = "=={VERSION}"\nreason = "it was faulty"\n'
    later.edit("evidence/withdrawn.toml", lambda text: text + entry)
    later.edit(
        "core/release.py", lambda text: text.replace('importlib.metadata.version("knowngood")', '"99"')
    )
    (row,) = tiny.rows()
    assert (row["status"], row["image"]) == ("stale", None) and "it was faulty" in row["reason"]
    tiny.run("build")
    assert [result.image.builder for result in tiny.results("build")] == [VERSION, VERSION, "99"]


def test_a_failed_lock_is_tried_again_by_another_knowngood_and_not_by_the_same(tiny, later):
    tiny.matrix(tiny.release(requires=["late"]))
    tiny.run("render")
    tiny.index.add("pypi/late/", *wheel("late", "1.0"))
    assert tiny.run("render").stdout == ""
    assert [result.problem.status for result in tiny.results()] == ["failed"]
    later.edit("facts/packages/torch/package.toml", lambda text: text + "# mended\n")
    tiny.env |= later.env
    assert tiny.run("render").stdout
    assert tiny.rows()[0]["status"] == "not-run"


@pytest.mark.parametrize(
    ("facts", "change"),
    [
        ("data/torch_releases", lambda text: text.replace(",0.16.2,", ",0.16.9,")),
        (
            "packages/mmcv/wheels",
            lambda text: "".join(line for line in text.splitlines(True) if "121" not in line),
        ),
    ],
)
def test_a_corrected_fact_keeps_the_lock_and_the_evidence(tmp_path, later, facts, change):
    lab = Lab(tmp_path, f'gpus = ["A100"]\n{MMCV_CELL}')
    before = lab.add(lab.build(), lab.smoke("gpu"))
    plan = later.run(tmp_path, "plan", "--json")
    later.edit(f"facts/{facts}.csv", change)
    assert later.run(tmp_path, "plan", "--json") != plan
    (row,) = json.loads(later.run(tmp_path, "table", "--format", "json"))["cells"]
    assert (row["status"], row["torchvision"], row["environment"]) == ("passed", "0.16.2", before.environment)


def test_a_torch_that_the_data_has_since_learned_of_keeps_its_evidence_under_its_new_id(tmp_path):
    lab = Lab(tmp_path, '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\n')
    unknown = replace(lab.cell, id="py3.10-torch2.1.2-pypi", former_id=None)
    (lab.plan.recipes_dir / lab.cell.id).rename(lab.plan.recipes_dir / unknown.id)
    assert lab.add(lab.smoke("gpu", cell=unknown)).status == "passed"


@pytest.mark.parametrize(
    ("gpus", "asked", "is_kept"),
    [
        ('["A100", "V100"]', "", True),
        ('["A100"]', "", True),
        ('["A100", "H100"]', "", False),
        ("[]", "", False),
        ('["A100"]', 'mmcv_ops = "prebuilt"', False),
        ('["A100"]', 'torchvision = "0.16.1"', False),
        ('["A100"]', 'resolve_as_of = "2024-06-01"', False),
    ],
)
def test_a_lock_is_kept_while_it_gives_what_is_asked(tmp_path, gpus, asked, is_kept):
    (real,) = (cell for cell in DEFAULT.cells if cell.id == "py3.10-torch2.1.2-cu121-mmcv2.1.0-cpuops")
    archs = ("7.0", "8.0")
    lock = replace(read_lock(DEFAULT.recipes_dir, real), mmcv_ops="source", archs=archs, archs_asked=archs)
    (tmp_path / "matrix.toml").write_text(f"{'' if gpus == '[]' else f'gpus = {gpus}'}\n{MMCV_CELL}{asked}\n")
    (cell,) = load_plan(tmp_path / "matrix.toml").cells
    write_recipe(tmp_path / cell.id, render(cell, lock))
    assert read_lock(tmp_path, cell) == (lock if is_kept else None)


def test_the_environment_is_what_the_image_holds_and_not_how_it_was_written_down():
    (cell,) = (cell for cell in DEFAULT.cells if cell.id == "py3.10-torch2.1.2-cu121-mmcv2.1.0-cpuops")
    lock = read_lock(DEFAULT.recipes_dir, cell)

    def with_pin(layer):
        pin = lock.layer(layer)[0]
        return replace(lock, pins=tuple(replace(it, sha256="0") if it is pin else it for it in lock.pins))

    same = [replace(lock, notes=("a note",), date="2030-01-01", inputs=""), with_pin("build")]
    other = [with_pin(layer) for layer in ("python", "nvidia", "torch", "packages", "mmcv")]
    other += [replace(lock, archs=("8.0",)), replace(lock, mmcv_ops="source"), replace(lock, apt=("ffmpeg",))]
    (stored,) = {each.environment(cell) for each in (lock, *same)}
    hashes = [each.environment(cell) for each in other] + [
        lock.environment(replace(cell, base_image="ubuntu"))
    ]
    assert len({stored, *hashes}) == 1 + len(hashes)


def test_the_environments_hash_is_the_one_that_stored_results_hold():
    cells = [cell for cell in DEFAULT.cells if cell.status == "possible" and not cell.mmcv]
    assert len(cells) == 3
    for cell in cells:
        lock = read_lock(DEFAULT.recipes_dir, cell)
        first = replace(lock, apt=tuple(name for name in lock.apt if name not in VERBS))
        assert [first.environment(cell)] == [*lock.former_recipes.values()]


def test_only_the_listed_builders_images_are_withdrawn(tmp_path, monkeypatch):
    assert isinstance(withdrawn.withdrawals(), list)
    lab = Lab(tmp_path, MMCV_CELL)
    lab.add(lab.build(), lab.smoke("gpu"))
    for builder, when, status in [
        ("<0.2", {"mmcv": ">=2"}, "stale"),
        ("<0.2", {"mmcv": "<2"}, "passed"),
        ("<0.2", {"mmdet": ">=0"}, "passed"),
        (">=0.2", {}, "passed"),
    ]:
        entry = Withdrawal(builder=builder, reason="why", when=when)
        monkeypatch.setattr(withdrawn, "withdrawals", lambda entry=entry: [entry])
        assert lab.add().status == status

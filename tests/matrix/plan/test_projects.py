"""Requirements, ranges and sources, as far as the plan takes them."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from knowngood.core.model import SmokeSettings, Source, UserCheck
from knowngood.matrix.parse import keys, parse_spec
from knowngood.matrix.plan import plan_text
from knowngood.matrix.plan.expand import expand
from matrices import cell, cells, refusal

BLOCK = '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\n'
PLAIN = "py3.10-torch2.1.2-cu121"


@pytest.fixture
def plan(tmp_path):
    def made(lines, more="", encoding="utf-8"):
        (tmp_path / "r.txt").write_bytes(lines.encode(encoding))
        return plan_text(f'requirements = "r.txt"\n{BLOCK}{more}', tmp_path / "matrix.toml").cells

    return made


def needs(one):
    return sorted(map(str, one.project.needs))


def test_a_range_of_torch_is_the_newest_patch_of_each_minor():
    assert [each.torch for each in cells('torch = [">=2.1,<2.4", "2.1.2"]')] == ["2.1.2", "2.2.2", "2.3.1"]


def test_ranges_and_extras_leave_the_id_alone():
    one = cell(
        'python = "3.10"; torch = "2.1.2"; packages = { numpy = "<2", "Ray[Tune]" = "*", a = "===1.2" }'
    )
    assert (one.id, one.packages, needs(one)) == (PLAIN, (), ["a==1.2", "numpy<2", "ray[tune]"])


def test_cells_that_differ_only_in_a_range_are_told_apart():
    first, second = cells('python = "3.10"; torch = "2.1.2"; packages = { numpy = ["<2", ">=2"] }')
    assert first.id == PLAIN and second.id.startswith(f"{PLAIN}-with.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_pip_reads_it(plan, tmp_path, encoding):
    (tmp_path / "more.txt").write_text("six\n")
    (tmp_path / "limits.txt").write_text("scipy<1.11\n")
    lines = [
        *("-r more.txt", "-c limits.txt", "timm[all] >= 0.9  # new", 'old; python_version < "3.8"'),
        *(
            f"einops==0.7 \\\r\n --hash=sha256:{'a' * 64}",
            "-e git+https://example.org/a/CLIP.git@v1#egg=clip",
        ),
        "--extra-index-url https://example.org/simple/",
    ]
    (one,) = plan("\r\n".join(lines), encoding=encoding)
    assert (one.id, needs(one)) == (PLAIN, ["clip", "einops==0.7", "six", "timm[all]>=0.9"])
    by_name = {need.name: need for need in one.project.needs}
    assert by_name["clip"].source == Source(git="https://example.org/a/CLIP.git", rev="v1")
    assert by_name["einops"].hashes == ("a" * 64,)
    assert [*map(str, one.project.constraints), *one.project.indexes] == [
        "scipy<1.11",
        "https://example.org/simple",
    ]


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("torch==1.9.0+cu111", []),
        ("numpy==2.0.1", []),
        ("timm==0.4", []),
        ("torchaudio==0.9.0", ["torchaudio"]),
        ("nvidia-cudnn-cu11==8.5.0.96", []),
        ("certifi @ file:///croot/certifi_1/work", []),
        ("pkg-resources==0.0.0", []),
        ("-f https://download.pytorch.org/whl/torch_stable.html", []),
    ],
)
def test_what_gives_way_to_the_cell_gets_a_note(plan, line, left):
    (one,) = plan(line, 'packages = { numpy = "<2", timm = "none" }')
    assert needs(one) == ["numpy<2", *left] and not one.project.find_links
    assert [note for note in one.notes if note.startswith("r.txt:1: ")]


@pytest.mark.parametrize(
    ("lines", "mmcv"),
    [("mmcv-full", "1.7.2"), ("mmcv>=2,<2.1", "2.0.1"), ("mmdet==3.3.0", "2.1.0"), ("mmcv-lite", None)],
)
def test_requirements_give_a_cell_its_mmcv(plan, lines, mmcv):
    (one,) = plan(lines)
    assert (one.id, one.mmcv) == (PLAIN, mmcv)


def test_ops_is_mmcv_ops_for_every_package():
    assert cell('torch = "2.1.2"; mmcv = "2.1.0"; ops = "cpu"').id.endswith("-mmcv2.1.0-cpuops")
    both = cell('torch = "2.1.2"; mmcv = "2.1.0"; ops = "cpu"; mmcv_ops = "source"')
    assert (both.mmcv_ops, both.ops) == ("source", "cpu") and not both.id.endswith("-cpuops")
    without = cell('torch = "2.1.2"; ops = "cpu"; packages = { flash-attn = "2.5.6" }')
    assert without.reason == "flash-attn has only CUDA ops"


def test_an_edit_of_a_source_changes_the_inputs_and_not_the_id(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/setup.py").write_text("from setuptools import setup\nsetup(name='My_Ops')\n")
    text = f'[package.ops]\npath = "ops"\n{BLOCK}'
    (before,) = plan_text(text, tmp_path / "matrix.toml").cells
    (tmp_path / "ops/new.py").touch()
    (after,) = plan_text(text, tmp_path / "matrix.toml").cells
    assert (after.id, needs(after), after.asked()) == (PLAIN, ["my-ops"], before.asked())
    assert after.inputs() != before.inputs()
    (without,) = plan_text(text + 'packages = { ops = "none" }', tmp_path / "matrix.toml").cells
    assert (needs(without), without.trees) == ([], ())


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ('requirements = "nonesuch.txt"', "nonesuch.txt does not exist"),
        (
            'requirements = "conda.txt"',
            "conda.txt:2: pip cannot read 'numpy=1.24=py310'. That is conda's form",
        ),
        ('requirements = "loop.txt"', "includes itself"),
        ('apt = "git; rm -rf /"', "not the name of a Debian package"),
        ('[package.a]\npath = "empty"', "git submodule update"),
        ('[package.a]\npath = "empty"\ngit = "https://example.org/a"', "both path and git"),
        ('[package.a]\ngit = "--upload-pack=x"', "not a URL"),
        ('[package.a]\nrev = "main"', "rev needs git"),
        ('[package.a]\nimports = "a; b"', "not the name of a module"),
    ],
)
def test_a_mistake_is_named(tmp_path, top, said):
    (tmp_path / "conda.txt").write_text("six\nnumpy=1.24=py310\n")
    (tmp_path / "loop.txt").write_text("-r loop.txt\n")
    (tmp_path / "empty").mkdir()
    assert said in refusal(f"{top}\n{BLOCK}", tmp_path / "matrix.toml")


def test_the_manual_names_every_key_and_its_example_plans(tmp_path):
    page = (Path(__file__).parents[3] / "docs/projects.md").read_text()
    assert [key for key in keys.PACKAGE if f"`{key}`" not in page] == []
    (tmp_path / "ops").mkdir()
    for name in ("requirements.txt", "ops/setup.py"):
        (tmp_path / name).touch()
    planned = plan_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1], tmp_path / "matrix.toml").cells
    assert [each.status for each in planned] == ["possible"] * 4


@pytest.mark.parametrize(
    ("lines", "block", "expected"),
    [
        (None, "", ["pytest"]),
        ("six", "", ["pytest", "six"]),
        ("pytest<8", "", ["pytest<8"]),
        ('pytest<8; python_version < "3"', "", ["pytest"]),
        ("six", 'packages = { pytest = "7.4.0" }', ["six"]),
        ("six", 'packages = { pytest = "none" }', ["six"]),
    ],
)
def test_a_pytest_check_adds_pytest_unless_the_project_decides_it(tmp_path, lines, block, expected):
    (tmp_path / "r.txt").write_text(lines or "")
    top = 'requirements = "r.txt"\n' if lines else ""
    spec = parse_spec(f"{top}{BLOCK}{block}", tmp_path / "matrix.toml")
    (plain,), (other,), (tested,) = (
        expand(replace(spec, smoke=SmokeSettings(checks=checks)))
        for checks in ((), (UserCheck("a", script="a.py"),), (UserCheck("unit", pytest=()),))
    )
    assert (needs(tested), tested.id, other.inputs()) == (expected, plain.id, plain.inputs())

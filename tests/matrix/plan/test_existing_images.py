"""`image` in a block."""

import json

import pytest
from click.testing import CliRunner

from knowngood.cli import cli
from knowngood.core.errors import InputError
from knowngood.matrix.plan import load_plan
from knowngood.search.space import SearchSpace

MIXED = """
[[matrix]]
image = ["team/train:2025", "team/train:2026", "team-train:2025", "docker://Team/train:2025", "sif/a.sif"]
[[matrix]]
torch = "2.1.2"
[[exclude]]
torchvision = "none"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "matrix.toml").write_text(MIXED)
    return tmp_path / "matrix.toml"


def test_each_is_one_cell_with_an_id_of_its_own_and_no_versions(file):
    cells = json.loads(CliRunner().invoke(cli, ["plan", "--json", "-f", str(file)]).stdout)["cells"]
    assert [(cell["id"].partition("-with.")[0], cell["image"], cell["torch"]) for cell in cells] == [
        ("image-team-train-2025", "team/train:2025", None),
        ("image-team-train-2026", "team/train:2026", None),
        ("image-team-train-2025", "team-train:2025", None),
        ("image-a.sif", "sif/a.sif", None),
        ("py3.11-torch2.1.2-cu121", None, "2.1.2"),
    ]
    assert len({cell["id"] for cell in cells}) == 5


def test_only_takes_its_name(file):
    assert [cell.id for cell in load_plan(file, ["team/*:2026"]).cells] == ["image-team-train-2026"]


def test_a_search_takes_the_other_blocks(file):
    space = SearchSpace(file)
    (start,) = space.of_matrix([])
    assert space.spec.blocks.index(start.origin) == 1


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ('image = "a"\ntorch = "2.1.2"', "torch cannot be set beside image"),
        ('image = "a"\nrequirements = "r.txt"', "nothing is installed"),
        ('image = "a"\npython = "/opt/venv/bin/python"', "set interpreter"),
        ('image = "a"\ninterpreter = "-c"', "not a program"),
        ('image = "--privileged"', "not an image reference"),
        ('images = ["a"]', "Did you mean 'image'"),
        ('torch = "2.4.0"\nrocm = "6.1"', "ROCm are not supported"),
        ("image = []", "empty list"),
        ('torch = "2.1.2"\ninterpreter = "python"', "for a block with `image`"),
    ],
)
def test_mistakes(file, block, said):
    file.write_text(f"[[matrix]]\n{block}\n")
    with pytest.raises(InputError, match=said):
        load_plan(file)

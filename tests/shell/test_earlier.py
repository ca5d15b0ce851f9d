"""Which environment `shell` opens after an edit. The results are made up."""

import pytest

from evidence.lab import CORE, Lab
from knowngood.pick.choose import Want, choose
from knowngood.pick.earlier import earlier_tables

MATRIX = """
[[matrix]]
python = "3.10"
torch = ["2.0.1", "2.1.2"]
[[smoke.check]]
name = "train"
script = "train.py"
levels = ["cpu"]
"""


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "train.py").write_text("# first")
    lab = Lab(tmp_path, MATRIX)
    lab.add(*(lab.smoke(cell=cell) for cell in lab.plan.cells))
    return lab


def edit(lab, text, matrix=MATRIX):
    (lab.folder / "train.py").write_text(text)
    lab.write(matrix)


def last_passed(lab):
    assert choose(lab.table(), Want())[0] == []
    picks = (choice for table, _ in earlier_tables(lab.plan) for choice in choose(table, Want())[0])
    return next((choice.row.torch for choice in picks), None)


def test_it_is_what_pick_gave_before_the_edit_even_if_the_edit_has_failed(lab):
    edit(lab, "# second")
    assert last_passed(lab) == "2.1.2"
    lab.add(*(lab.smoke(cell=cell, fail=["train"]) for cell in lab.plan.cells))
    assert last_passed(lab) == "2.1.2"


def test_the_latest_code_that_passed_anywhere_decides(lab):
    edit(lab, "# second")
    lab.add(lab.smoke(cell=lab.find("2.0.1")), lab.smoke(cell=lab.find("2.1.2"), fail=["train"]))
    edit(lab, "# third")
    assert last_passed(lab) == "2.0.1"


def test_an_environment_that_has_itself_failed_since_is_not_opened(lab):
    edit(lab, "# second")
    lab.add(lab.smoke(cell=lab.find("2.1.2"), fail=[CORE, "train"]))
    assert last_passed(lab) == "2.0.1"


def test_a_failure_with_the_same_code_is_not_taken_back(lab):
    lab.add(*(lab.smoke(cell=cell, fail=["train"]) for cell in lab.plan.cells))
    assert last_passed(lab) is None


def test_a_change_of_the_requirements_is_no_edit_of_the_code(lab):
    edit(lab, "# first", MATRIX.replace("[[smoke", 'packages = { timm = ">=0.9" }\n[[smoke'))
    assert last_passed(lab) is None

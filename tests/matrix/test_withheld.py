"""A matrix file without its secrets plans the same cells, with the same hashes."""

import pytest

from knowngood.core import redact
from knowngood.core.errors import InputError
from knowngood.core.redact.shapes import secrets_in
from knowngood.evidence.criteria import PassCriteria
from knowngood.matrix import withheld
from knowngood.matrix.plan import load_plan

MATRIX = """\
requirements = "needs.txt"
indexes.conda = "https://al:opal1@mirror.example/t/opal2/conda"
# HF_TOKEN = "opal3"

[package.mine]
git = "https://al:opal4@git.example/mine.git@main"
env = { PLAIN = "yes please", "API_KEY" = 'opal5 "x"', PIN_KEY = 471147 }

[package.other]
url = "https://files.example/opal6AAAAbbbb2222cccc/other-1-py3-none-any.whl"

[[matrix]]
torch = "2.1.2"

[[matrix]]
torch = "2.1.2"
wheel_indexes = ["https://opal7@wheels.example/all"]

[smoke.env]
NCCL_DEBUG = "INFO"
DB_PASSWORD = \"""
opal8 and\\u0020more\"""

[[smoke.check]]
name = "mine"
command = "python -m mine --max_tokens 409600 --token opal9-quilt"
"""
NEEDS = "far @ https://al:opalA@files.example/far-1.tar.gz?sig=opalBBBBB  # password: opalC\n"


@pytest.fixture
def both(tmp_path):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    here, there = tmp_path / "here/matrix.toml", tmp_path / "there/matrix.toml"
    here.write_text(MATRIX)
    here.with_name("needs.txt").write_text(NEEDS)
    there.write_text(withheld.matrix_text(here))
    there.with_name("needs.txt").write_text(withheld.without_url_secrets(NEEDS))
    return here, there


def hashes(file):
    plan = load_plan(file)
    criteria = PassCriteria.of(plan.smoke, plan.folder)
    return (
        [(it.id, it.inputs(), it.asked()) for it in plan.cells],
        criteria.settings,
        criteria.revisions,
    )


def test_the_copy_has_no_secret_and_the_same_hashes(both, monkeypatch):
    here, there = both
    text = there.read_text() + there.with_name("needs.txt").read_text()
    assert "opal" not in text and "471147" not in text
    assert 'PLAIN = "yes please"' in text and "--max_tokens 409600" in text and "mine.git@main" in text
    assert len(hashes(here)[0]) == 2 and hashes(there)[:2] == hashes(here)[:2]

    needed = withheld.needed_variables(load_plan(here).smoke)
    assert [each.split()[0] for each in needed] == ["DB_PASSWORD", "KNOWNGOOD_SECRET_1"]
    with pytest.raises(InputError, match="need DB_PASSWORD, KNOWNGOOD_SECRET_1,"):
        withheld.refuse_missing(load_plan(there).smoke)
    monkeypatch.setenv("DB_PASSWORD", "opal8 and more")
    monkeypatch.setenv("KNOWNGOOD_SECRET_1", "opal9-quilt")
    assert load_plan(there).smoke == load_plan(here).smoke and hashes(there) == hashes(here)


def test_another_value_on_the_other_host_is_recorded_as_another(both, monkeypatch, capsys):
    here, there = both
    monkeypatch.setenv("DB_PASSWORD", "something else")
    assert hashes(there)[1] != hashes(here)[1]
    assert "DB_PASSWORD is not what the original" in capsys.readouterr().err


@pytest.mark.parametrize(("old", "is_same"), [("opal4", True), ("opal5", False), ("opal6", False)])
def test_a_new_secret_is_a_new_cell_unless_it_is_a_login(both, old, is_same):
    here, before = both[0], hashes(both[0])
    here.write_text(MATRIX.replace(old, "beryl"))
    assert (hashes(here) == before) is is_same


def test_planning_tells_the_redactor_of_each_secret(both):
    load_plan(both[0])
    assert "opal" not in redact.hide(
        'opal4 opal5 "x" opal6AAAAbbbb2222cccc opal7 opal9-quilt opalA opalBBBBB'
    )


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("curl -H Authorization: Bearer abcdef.123456 x", "abcdef.123456"),
        ("train --wandb-key=0a1b2c3d --password hunter22", "0a1b2c3d hunter22"),
        ("login(token='zebra-quilt') https://al:fern@host/x", "zebra-quilt fern"),
        ("--token-file a.txt --tokenizer bert-base max_tokens=409600 f(token=args.token) --token $TOKEN", ""),
    ],
)
def test_the_secrets_of_a_command(command, found):
    assert secrets_in(command.split()) == set(found.split())

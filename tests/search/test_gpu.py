"""Where ``fix --gpu`` and ``find --gpu`` start from. These only plan, with the real data on torch."""

import pytest

from indexes import Index, wheel
from knowngood.search.choices import Candidates
from knowngood.search.moves import Moves
from knowngood.search.space import SearchSpace


@pytest.fixture
def space(tmp_path, monkeypatch):
    index = Index()
    monkeypatch.setenv("KNOWNGOOD_PYPI_INDEX", index.url("pypi"))
    for version, python in (("1.0", 38), ("1.1", 38), ("1.2", 39), ("1.3", 39)):
        index.add("pypi/lens/", *wheel("lens", version, tag=f"cp{python}-cp{python}-manylinux1_x86_64"))
    for version in ("1.0", "2.0", "3.0", "5.0"):
        index.add("pypi/plain/", *wheel("plain", version))

    def make(keys):
        packages = 'packages = { lens = "===1.0", plain = "2.0" }'
        (tmp_path / "matrix.toml").write_text(f'[[matrix]]\npython = "3.8"\n{keys}\n{packages}\n')
        return SearchSpace(tmp_path / "matrix.toml")

    yield make
    index.close()


@pytest.mark.parametrize(
    ("keys", "gpu", "expected"),
    [
        ('torch = "1.7.0"', "5090", {"torch": "2.8.0", "python": "3.9"}),
        ('torch = "1.7.0+cu110"', "5090", {"torch": "2.7.0", "cuda": "12.8", "python": "3.9"}),
        ('torch = "1.12.1"\ncuda = "10.2"', "A100", {"torch": "1.13.0", "cuda": "11.7"}),
        ('torch = "1.12.1"', "V100", {}),
    ],
)
def test_only_what_must_move_with_the_oldest_torch_for_the_gpu(space, keys, gpu, expected):
    space = space(keys)
    moves = Moves(space, space.of_matrix(())[0], gpu)
    assert {edit.key[0]: edit.after for edit in moves.to_runtime(moves.for_gpu(gpu))} == expected


def test_find_follows_the_gpu_with_the_least_change_first_and_varies_a_pin_both_ways(space):
    found = [
        it.cell for it in Candidates(space('torch = ["1.7.0", "2.9.0"]'), (), ["plain"], "5090").in_order()
    ]
    assert [dict(cell.packages)["plain"] for cell in found[:4]] == ["2.0", "3.0", "1.0", "5.0"]
    assert (found[0].torch, found[0].python, dict(found[0].packages)["lens"]) == ("2.8.0", "3.9", "1.2")
    assert found[4].torch == "2.9.0"


def test_without_a_gpu_a_pin_goes_down_first_and_then_up(space):
    found = Candidates(space('torch = "1.7.0"'), (), ["plain"], None).in_order()
    assert [dict(it.cell.packages)["plain"] for it in found] == ["2.0", "1.0", "3.0", "5.0"]

import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from knowngood.core.model import Cell, Plan
from knowngood.flow.shards import Shard, cost, take
from properties import examples
from tiny import tiny  # noqa: F401


def grid(torches, pythons, **more):
    return [
        Cell(f"py3.{python}-torch2.{torch}", f"3.{python}", f"2.{torch}", cuda="12.1", **more)
        for python in pythons
        for torch in torches
    ]


def shards(cells, count):
    plan = Plan(Path("matrix.toml"), tuple(cells))
    return [take(plan, Shard(number, count)).cells for number in range(1, count + 1)]


@pytest.mark.parametrize(("torches", "count"), [(2, 2), (3, 2), (3, 3), (8, 3), (12, 4)])
def test_cells_of_one_torch_stay_together(torches, count):
    held = [{cell.torch for cell in part} for part in shards(grid(range(torches), range(8, 12)), count)]
    assert sum(map(len, held)) == torches
    assert max(map(len, held)) - min(map(len, held)) <= 1


@pytest.mark.parametrize(("torches", "count"), [(1, 2), (1, 3), (1, 6), (2, 4), (2, 6)])
def test_a_torch_is_parted_so_that_no_shard_idles(torches, count):
    parts = shards(grid(range(torches), range(8, 14)), count)
    assert [len(part) for part in parts] == [6 * torches // count] * count
    assert all(len({cell.torch for cell in part}) == 1 for part in parts)


def test_a_compile_weighs_more_than_a_download():
    parts = shards(grid([0], [10], mmcv="2.1.0", mmcv_ops="source") + grid(range(1, 7), [10]), 2)
    assert sorted(map(len, parts)) == [1, 6]


def test_hosts_with_no_gpu_are_balanced_too():
    heavy = grid([9], [10], mmcv="2.1.0", mmcv_ops="source", needs_gpu=True)
    parts = shards(heavy + grid(range(4), [10]), 2)
    assert [sum(not cell.needs_gpu for cell in part) for part in parts] == [2, 2]


@settings(derandomize=True, deadline=None, max_examples=examples(150))
@given(st.integers(0, 10**6), st.integers(0, 40), st.integers(1, 12))
def test_every_cell_is_in_one_shard_whatever_the_order(seed, size, count):
    chance = random.Random(seed)
    cells = [
        replace(
            cell,
            mmcv_ops=chance.choice([None, "prebuilt", "cpu", "source"]),
            needs_gpu=chance.random() < 0.2,
            status="impossible" if chance.random() < 0.1 else "possible",
        )
        for cell in chance.sample(grid(range(7), range(7, 14)), size)
    ]
    parts = shards(cells, count)
    assert sorted(cell.id for part in parts for cell in part) == sorted(cell.id for cell in cells)
    assert [set(part) for part in shards(cells[::-1], count)] == [set(part) for part in parts]

    work = [[cell for cell in part if cell.status == "possible"] for part in parts]
    assert sum(map(bool, work)) == min(count, sum(map(len, work)))
    heaviest = max((cost([cell]) for cell in cells), default=0)
    share = sum(map(cost, work)) / count
    assert max(map(cost, work)) <= share + max(1.5 * share, heaviest)


def knowngood(folder, *arguments, code="from knowngood.cli import main; main()"):
    (folder / "matrix.toml").write_text('[matrix]\ntorch = "2.1.2"\n')
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--shard", "0/2"], "from 1 to N"),
        (["run", "--shard", "3/2"], "from 1 to N"),
        (["build", "--shard", "2"], "such as 2/4"),
        (["run", "--ray", "auto"], "--ray needs --registry"),
        (["run", "--ray", "local", "--registry", "127.0.0.1:1/images"], "HOST:PORT"),
    ],
)
def test_bad_usage_is_named(tmp_path, arguments, said):
    done = knowngood(tmp_path, *arguments)
    assert done.returncode == 2 and said in done.stderr


def test_an_empty_shard_is_no_failure_and_ray_stays_unimported(tmp_path):
    code = "import sys; sys.modules['ray'] = None; from knowngood.cli import main; main()"
    done = knowngood(tmp_path, "run", "--shard", "2/2", "--require-level", "cpu", code=code)
    assert done.returncode == 0 and "has 0 of the 1 cells" in done.stderr, done.stderr
    done = knowngood(tmp_path, "run", "--ray", "auto", "--registry", "127.0.0.1:1/images", code=code)
    assert done.returncode == 3 and "knowngood[ray]" in done.stderr


def test_shards_do_their_own_cells_and_no_others(tiny):  # noqa: F811
    tiny.matrix(tiny.release(), tiny.release())
    (tag,) = tiny.run("build", "--shard", "1/2").stdout.split()
    tiny.run("run", "--shard", "2/2")
    (tested,) = tiny.results("smoke")
    built = sorted(f"knowngood:{result.cell}" for result in tiny.results("build"))
    assert built == sorted({tag, f"knowngood:{tested.cell}"}) and len(built) == 2

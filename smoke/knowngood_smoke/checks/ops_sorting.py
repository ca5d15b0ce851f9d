"""The operator sweep: sorting, top-k and scans. The references order the values in plain Python."""

import heapq
from typing import List

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Input, Sizes, Source, case, signed
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import EXACT, MANY

_TOP = 8


def _peaked(rows: int, width: int) -> Case:
    """Rows whose largest values all differ, even in bfloat16, so that a top-k has one right answer."""

    def draw(source: Source) -> Tensor:
        values = source.signed((rows, width))
        for row in values:
            peaks = [1 + step / 128 for step in source.random.sample(range(128), _TOP)]
            row[source.random.sample(range(width), _TOP)] = torch.tensor(peaks, dtype=torch.float64)
        return values

    return case(1, Input((rows, width), draw))


def _rows(rows: int, width: int) -> Case:
    return case(width, signed(rows, width))


def _sorted(x: Tensor) -> Tensor:
    return x.gather(1, torch.tensor([sorted(range(len(row)), key=row.__getitem__) for row in x.tolist()]))


def _sort(x: Tensor) -> List[Tensor]:
    """Ties may come in any order, so indices are judged by the values that they point to."""
    values, order = torch.sort(x, 1)
    return [values, x.detach().gather(1, order)]


def _sorted_twice(x: Tensor) -> List[Tensor]:
    values = _sorted(x)
    return [values, values.detach()]


def _argsort(x: Tensor) -> Tensor:
    return x.gather(1, torch.argsort(x, 1, descending=True))


def _largest(x: Tensor, count: int = 1) -> List[Tensor]:
    places = torch.tensor([heapq.nlargest(count, range(len(row)), row.__getitem__) for row in x.tolist()])
    return [x.gather(1, places), places.double()]


def _argmax(x: Tensor) -> List[Tensor]:
    places = torch.argmax(x, 1, keepdim=True)
    return [x.gather(1, places), places]


def _distinct(x: Tensor) -> Tensor:
    return torch.tensor(sorted(set(x.reshape(-1).tolist())), dtype=torch.float64)


def _running_sum(x: Tensor) -> Tensor:
    shift = 1
    while shift < x.shape[1]:
        x, shift = x + F.pad(x[:, :-shift], [shift, 0]), 2 * shift
    return x


# On a GPU, short rows, long rows and one very long row each take another kernel.
LONG = Sizes(_rows(6, 13), _rows(1, 100_000), _rows(64, 8192))
ROWS = Sizes(_rows(6, 13), _rows(16, 1024))
PEAKED = Sizes(_peaked(6, 13), _peaked(1, 100_000), _peaked(64, 8192))
PEAKED_ROWS = PEAKED._replace(large=_peaked(16, 2048))

TABLE = [
    Op("sort", LONG, _sort, _sorted_twice, EXACT, ties=True),
    Op("sort (rows)", ROWS, _sort, _sorted_twice, EXACT, ties=True),
    Op("argsort", LONG, _argsort, lambda x: -_sorted(-x), EXACT, ties=True),
    Op("topk", PEAKED, lambda x: tuple(torch.topk(x, _TOP)), lambda x: _largest(x, _TOP), EXACT),
    Op("max", PEAKED_ROWS, lambda x: tuple(torch.max(x, 1, keepdim=True)), _largest, EXACT),
    Op("argmax", PEAKED_ROWS, _argmax, _largest, EXACT),
    Op("unique", ROWS, lambda x: torch.unique(x.detach()), _distinct, EXACT),
    Op("cumsum", ROWS, lambda x: torch.cumsum(x, 1), _running_sum, MANY),
]

register_sweep("ops-sorting", TABLE)

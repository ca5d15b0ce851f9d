"""The operator sweep: embeddings, indexing and scatter. Each reference takes another way to the values."""

import itertools
from typing import Any

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Sizes, case, indices, mask, signed
from knowngood_smoke.sweep.support import cpu_halves_since, since
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import EXACT, SEVERAL

# No case has more than two indices for each row, so fewer than 16 values meet in any one place.
_MEETING = 16
_BAG = 4


def _lookup(rows: int, width: int, count: int) -> Case:
    return case(_MEETING, signed(rows, width), indices(rows, count))


def _row_update(rows: int, width: int, count: int) -> Case:
    return case(_MEETING, signed(rows, width), indices(rows, count), signed(count, width))


def _elements(rows: int, width: int) -> Case:
    return case(_MEETING, signed(rows, width), indices(width, rows, width))


def _element_update(rows: int, width: int) -> Case:
    return case(_MEETING, signed(rows, width), indices(width, rows, width), signed(rows, width))


def _masked(rows: int, width: int) -> Case:
    return case(1, signed(rows, width), mask(rows, width), signed(rows, width))


def _rows_of(x: Tensor) -> Tensor:
    return torch.arange(len(x))[:, None].expand(x.shape)


def _bags(table: Tensor, index: Tensor) -> Tensor:
    return F.embedding_bag(index.reshape(-1, _BAG), table, mode="mean")


def _add_rows(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return x.index_put((index,), values, accumulate=True)


def _add_elements(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return x.index_put((_rows_of(x), index), values, accumulate=True)


def _mean_of_elements(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    ones = torch.ones_like(x)
    return _add_elements(x, index, values) / _add_elements(ones, index, ones)


def _scatter_backwards(x: Tensor, _: Tensor, values: Tensor) -> Tensor:
    """With no index twice, since it is not defined which value would win."""
    backwards = torch.arange(x.shape[1] - 1, 0, -1, device=x.device)
    return x.scatter(1, backwards.repeat(len(x), 1), values[:, 1:])


def _blend(x: Tensor, chosen: Tensor, other: Any) -> Tensor:
    return x * chosen.double() + other * (1 - chosen.double())


def _select(x: Tensor, chosen: Tensor, _: Tensor) -> Tensor:
    places = [place for place, taken in enumerate(chosen.reshape(-1).tolist()) if taken]
    return x.reshape(-1).index_select(0, torch.tensor(places))


def _mean_of_rows(table: Tensor, index: Tensor) -> Tensor:
    return table[index.reshape(-1, _BAG)].mean(1)


def _flipped(x: Tensor, _: Tensor, values: Tensor) -> Tensor:
    return torch.cat([x[:, :1], values[:, 1:].flip(1)], 1)


def _scatter_mean(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return x.scatter_reduce(1, index, values, "mean")


def _side_by_side(x: Tensor, _: Tensor, y: Tensor) -> Tensor:
    return torch.stack([x, y], 1).flatten(1)


# On a GPU, the gradient of an embedding takes another kernel above 3,072 indices.
LOOKUP = Sizes(_lookup(11, 6, 12), _lookup(2048, 16, 4096), _lookup(32_000, 128, 16_384))
ROW_UPDATE = Sizes(_row_update(11, 6, 12), _row_update(2048, 16, 4096), _row_update(8192, 128, 16_384))
_SHAPES = [(6, 13), (33, 1024), (256, 4096)]
ELEMENTS = Sizes(*itertools.starmap(_elements, _SHAPES))
UPDATE = Sizes(*itertools.starmap(_element_update, _SHAPES))
MASKED = Sizes(*itertools.starmap(_masked, _SHAPES))

TABLE = [
    Op("embedding", LOOKUP, lambda x, i: F.embedding(i, x), lambda x, i: x[i], SEVERAL),
    Op("embedding_bag", LOOKUP, _bags, _mean_of_rows, SEVERAL, cpu_halves_since("2.0")),
    Op("index_select", LOOKUP, lambda x, i: torch.index_select(x, 0, i), lambda x, i: x[i], SEVERAL),
    Op("x[indices]", LOOKUP, lambda x, i: x[i], lambda x, i: x.index_select(0, i), SEVERAL),
    Op("index_add", ROW_UPDATE, lambda x, i, v: x.index_add(0, i, v), _add_rows, SEVERAL),
    Op("index_put", ROW_UPDATE, _add_rows, lambda x, i, v: x.index_add(0, i, v), SEVERAL),
    Op("gather", ELEMENTS, lambda x, i: torch.gather(x, 1, i), lambda x, i: x[_rows_of(x), i], SEVERAL),
    Op("scatter", UPDATE, _scatter_backwards, _flipped, EXACT),
    Op("scatter_add", UPDATE, lambda x, i, v: x.scatter_add(1, i, v), _add_elements, SEVERAL),
    Op("scatter_reduce", UPDATE, _scatter_mean, _mean_of_elements, SEVERAL, since("1.13")),
    Op("where", MASKED, lambda x, m, y: torch.where(m, x, y), _blend, EXACT),
    Op("masked_fill", MASKED, lambda x, m, _: x.masked_fill(~m, 2), lambda x, m, _: _blend(x, m, 2), EXACT),
    Op("x[mask]", MASKED, lambda x, m, _: x[m], _select, EXACT),
    Op("cat", MASKED, lambda x, _, y: torch.cat([x, y], 1), _side_by_side, EXACT),
]

register_sweep("ops-indexing", TABLE)

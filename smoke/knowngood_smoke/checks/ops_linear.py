"""The operator sweep: linear layers, matrix products and convolutions."""

import functools
import itertools
from typing import Callable

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Sizes, case, signed
from knowngood_smoke.sweep.product import linear, product
from knowngood_smoke.sweep.support import both, since, uses_onednn
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import MAGNIFIED, SEVERAL


def _layer(rows: int, width: int, outputs: int) -> Case:
    return case(max(rows, width, outputs), signed(rows, width), signed(outputs, width), signed(outputs))


def _pair(*batch: int, rows: int, width: int, columns: int) -> Case:
    return case(max(rows, width, columns), signed(*batch, rows, width), signed(*batch, width, columns))


def _filters(batch: int, channels: int, *space: int, groups: int = 1) -> Case:
    """Images, and as many filters as they have channels, three wide in each direction."""
    terms = max(channels * 3 ** len(space), batch * space[0] ** len(space))
    return case(
        terms, signed(batch, channels, *space), signed(channels, channels // groups, *[3] * len(space))
    )


def _convolve(x: Tensor, weight: Tensor, stride: int = 1, padding: int = 0) -> Tensor:
    """In any number of dimensions, as a product of the filters with shifted copies of the input."""
    x = F.pad(x, [padding] * 2 * (x.dim() - 2)) if padding else x
    shifts = [[slice(start, size - 2 + start, stride) for start in range(3)] for size in x.shape[2:]]
    copies = torch.stack([x[(..., *shift)] for shift in itertools.product(*shifts)], 2)
    groups, terms = x.shape[1] // weight.shape[1], weight[0].numel()
    result = product(weight.reshape(groups, -1, terms), copies.reshape(len(x), groups, terms, -1))
    return result.reshape(len(x), -1, *copies.shape[3:])


def _transposed(x: Tensor, weight: Tensor) -> Tensor:
    return _convolve(x, weight.transpose(0, 1).flip(2, 3), padding=2)


def _channels_last(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(*(each.contiguous(memory_format=torch.channels_last) for each in (x, weight)))


def _convolution(name: str, sizes: Sizes, call: Callable[..., Tensor], **options: int) -> Op:
    return Op(name, sizes, call, functools.partial(_convolve, **options), MAGNIFIED, uses_onednn)


def _conv_transpose2d(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv_transpose2d(x, weight)


LAYER = Sizes(_layer(5, 13, 9), _layer(4, 1024, 1024), _layer(1024, 1024, 1024))
NARROW_LAYER = LAYER._replace(large=_layer(16, 1024, 32))
PAIR = Sizes(
    _pair(rows=5, width=13, columns=9),
    _pair(rows=16, width=1024, columns=32),
    _pair(rows=1024, width=2048, columns=1024),
)
BATCH = Sizes(
    _pair(3, rows=5, width=13, columns=9),
    _pair(2, rows=8, width=1024, columns=16),
    _pair(2, rows=256, width=1024, columns=1024),
)
SIGNALS = Sizes(_filters(2, 3, 7), _filters(1, 16, 1024))
IMAGES = Sizes(_filters(2, 3, 5, 5), _filters(1, 32, 12, 12), _filters(4, 128, 28, 28))
PLANES = Sizes(
    _filters(2, 3, 5, 5, groups=3), _filters(1, 16, 24, 24, groups=16), _filters(8, 64, 28, 28, groups=64)
)
VOLUMES = Sizes(_filters(2, 2, 4, 4, 4), _filters(2, 8, 8, 8, 8), _filters(2, 32, 16, 16, 16))
HAS_CHANNELS_LAST = both(since("1.5"), uses_onednn)

TABLE = [
    Op("linear", LAYER, lambda x, w, b: F.linear(x, w, b), linear, SEVERAL),
    Op("addmm", NARROW_LAYER, lambda x, w, b: torch.addmm(b, x, w.t()), linear, SEVERAL),
    Op("mm", PAIR, lambda a, b: torch.mm(a, b), product, SEVERAL),
    Op("matmul", PAIR, lambda a, b: torch.matmul(a, b), product, SEVERAL),
    Op("a @ b", PAIR, lambda a, b: a @ b, product, SEVERAL),
    Op("bmm", BATCH, lambda a, b: torch.bmm(a, b), product, SEVERAL),
    Op("einsum", BATCH, lambda a, b: torch.einsum("bij,bjk->bik", a, b), product, SEVERAL),
    _convolution("conv1d", SIGNALS, lambda x, w: F.conv1d(x, w)),
    _convolution("conv2d", IMAGES, lambda x, w: F.conv2d(x, w, padding=1), padding=1),
    _convolution("conv2d (strided)", IMAGES, lambda x, w: F.conv2d(x, w, stride=2), stride=2),
    _convolution("conv2d (depthwise)", PLANES, lambda x, w: F.conv2d(x, w, groups=x.shape[1])),
    _convolution("conv3d", VOLUMES, lambda x, w: F.conv3d(x, w)),
    Op("conv2d (channels last)", IMAGES, _channels_last, _convolve, MAGNIFIED, HAS_CHANNELS_LAST),
    Op("conv_transpose2d", IMAGES, _conv_transpose2d, _transposed, MAGNIFIED, uses_onednn),
]

register_sweep("ops-linear", TABLE)

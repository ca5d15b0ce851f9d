"""The operator sweep: normalisations, and the sums and moments that they rest on."""

from typing import List

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Sizes, case, constant, float32, positive, signed
from knowngood_smoke.sweep.product import product
from knowngood_smoke.sweep.support import cpu_halves_since, since
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import SEVERAL

_EPS = 1e-5
_GROUPS = 2


def _rows(rows: int, width: int) -> Case:
    return case(max(rows, width), signed(rows, width, scale=4))


def _tokens(rows: int, width: int) -> Case:
    return case(max(rows, width), signed(rows, width), signed(width), signed(width))


def _images(batch: int, channels: int, size: int) -> Case:
    terms = max(batch, channels) * size * size
    return case(terms, positive(batch, channels, size, size), signed(channels), signed(channels))


def _tracked(batch: int, channels: int, size: int) -> Case:
    """As under autocast: the weight, the bias, and the running mean and variance stay in float32."""
    terms, (images, weight, bias) = _images(batch, channels, size)
    running = constant(signed(channels)), constant(positive(channels))
    return case(terms, images, *map(float32, (weight, bias, *running)))


def _variance(x: Tensor, *dims: int) -> Tensor:
    return (x - x.mean(dims, keepdim=True)).pow(2).mean(dims, keepdim=True)


def _standardize(x: Tensor, *dims: int) -> Tensor:
    return (x - x.mean(dims, keepdim=True)) / (_variance(x, *dims) + _EPS).sqrt()


def _by_channel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * weight[:, None, None] + bias[:, None, None]


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> List[Tensor]:
    return [F.batch_norm(x, mean, variance, weight, bias, training=True, momentum=0.5), mean, variance]


def _by_batch(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> List[Tensor]:
    count = x[:, 0].numel()
    unbiased = _variance(x.detach(), 0, 2, 3).reshape(-1) * count / (count - 1)
    running = (mean + x.detach().mean((0, 2, 3))) / 2, (variance + unbiased) / 2
    return [_by_channel(_standardize(x, 0, 2, 3), weight, bias), *running]


def _frozen_batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias)


def _by_running(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return _by_channel(x - mean[:, None, None], weight / (variance + _EPS).sqrt(), bias)


def _by_group(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _by_channel(_standardize(x.reshape(len(x), _GROUPS, -1), 2).reshape(x.shape), weight, bias)


def _by_instance(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _by_channel(_standardize(x, 2, 3), weight, bias)


def _by_token(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _standardize(x, 1) * weight + bias


def _by_root_mean_square(x: Tensor, weight: Tensor, _: Tensor) -> Tensor:
    return x / ((x * x).mean(1, keepdim=True) + _EPS).sqrt() * weight


def _total(x: Tensor) -> Tensor:
    """The sum of each row, as a column. It is formed by a product, since ``sum`` is under test here."""
    return product(x, torch.ones(x.shape[1], 1, dtype=torch.float64))


def _rms_norm(x: Tensor, weight: Tensor, _: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, _EPS)


ROWS = Sizes(_rows(6, 13), _rows(12, 2048), _rows(64, 8192))
TOKENS = Sizes(_tokens(6, 13), _tokens(16, 2048), _tokens(1024, 1024))
IMAGES = Sizes(_images(2, 6, 3), _images(2, 16, 32), _images(8, 32, 56))
TRACKED = Sizes(_tracked(2, 6, 3), _tracked(2, 16, 32), _tracked(8, 32, 56))
# Older CPU kernels want the input and the parameters in one type.
MIXED = cpu_halves_since("2.0")

TABLE = [
    Op("layer_norm", TOKENS, lambda x, w, b: F.layer_norm(x, w.shape, w, b), _by_token, SEVERAL),
    Op("rms_norm", TOKENS, _rms_norm, _by_root_mean_square, SEVERAL, since("2.4")),
    Op("batch_norm", TRACKED, _batch_norm, _by_batch, SEVERAL, MIXED),
    Op("batch_norm (frozen)", TRACKED, _frozen_batch_norm, _by_running, SEVERAL, MIXED),
    Op("group_norm", IMAGES, lambda x, w, b: F.group_norm(x, _GROUPS, w, b), _by_group, SEVERAL),
    Op("instance_norm", IMAGES, lambda x, w, b: F.instance_norm(x, None, None, w, b), _by_instance, SEVERAL),
    Op("normalize", ROWS, lambda x: F.normalize(x), lambda x: x / _total(x * x).sqrt(), SEVERAL),
    Op("softmax", ROWS, lambda x: F.softmax(x, 1), lambda x: x.exp() / _total(x.exp()), SEVERAL),
    Op("log_softmax", ROWS, lambda x: F.log_softmax(x, 1), lambda x: x - _total(x.exp()).log(), SEVERAL),
    Op("sum", ROWS, lambda x: torch.sum(x, 1, True), _total, SEVERAL),
    Op("mean", ROWS, lambda x: torch.mean(x, 1, True), lambda x: _total(x) / x.shape[1], SEVERAL),
    Op("var", ROWS, lambda x: torch.var(x, 1, False, True), lambda x: _variance(x, 1), SEVERAL),
]

register_sweep("ops-norms", TABLE)

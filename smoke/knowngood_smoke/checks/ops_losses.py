"""The operator sweep: losses."""

from typing import Any, Callable

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Input, Sizes, case, constant, indices, positive, signed
from knowngood_smoke.sweep.support import only_float32, since
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import EXACT, MAGNIFIED, SEVERAL

_SMOOTHING = 0.25


def _scores(rows: int, classes: int) -> Case:
    return case(classes, signed(rows, classes, scale=4), indices(classes, rows))


def _pairs(values: Input, targets: Input) -> Case:
    return case(values.shape[-1], values, constant(targets))


def _speech(steps: int, batch: int, letters: int) -> Case:
    return case(steps, signed(steps, batch, letters, scale=2), indices(letters - 1, batch, steps // 4))


def _unreduced(name: str, **options: Any) -> Callable[..., Tensor]:
    """A loss for each element: in a mean one wrong value would vanish, and a sum overflows float16."""
    return lambda x, target: getattr(F, name)(x, target, reduction="none", **options)


def _surprise(scores: Tensor) -> Tensor:
    return scores.exp().sum(1, keepdim=True).log() - scores


def _at(values: Tensor, labels: Tensor) -> Tensor:
    return values[torch.arange(len(labels)), labels]


def _smoothed(scores: Tensor, labels: Tensor) -> Tensor:
    surprise = _surprise(scores)
    return (1 - _SMOOTHING) * _at(surprise, labels) + _SMOOTHING * surprise.mean(1)


def _binary(chance: Tensor, target: Tensor) -> Tensor:
    return -target * chance.log() - (1 - target) * (1 - chance).log()


def _binary_of_logits(x: Tensor, target: Tensor) -> Tensor:
    return (1 + x.exp()).log() - x * target


def _huber(x: Tensor, target: Tensor) -> Tensor:
    distance = (x - target).abs()
    return torch.where(distance < 1, distance * distance / 2, distance - 0.5)


def _cosine(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(1) / ((x * x).sum(1) * (y * y).sum(1)).sqrt()


def _ctc(scores: Tensor, labels: Tensor) -> Tensor:
    steps, batch, _ = scores.shape
    lengths = [steps] * batch, [labels.shape[1]] * batch
    return F.ctc_loss(F.log_softmax(scores, 2), labels + 1, *lengths, reduction="none")  # 0 is the blank.


def _mean_surprise(scores: Tensor, labels: Tensor) -> Tensor:
    return _at(_surprise(scores), labels).mean()


def _smoothed_cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(scores, labels, reduction="none", label_smoothing=_SMOOTHING)


_SHAPES = [(6, 13), (33, 1024)]
SCORES = Sizes(_scores(6, 13), _scores(16, 2048), _scores(32, 32_000))
# Label smoothing adds up the logarithms of all classes, which in a whole vocabulary overflows float16.
FEW_SCORES = SCORES._replace(gpu_only=None)
VALUES = Sizes(*(_pairs(signed(*shape, scale=4), positive(*shape)) for shape in _SHAPES))
CHANCES = Sizes(*(_pairs(positive(*shape), positive(*shape)) for shape in _SHAPES))
# Old releases multiply the two squared lengths, which for wider vectors overflows float16.
VECTORS = Sizes(*(case(width, *[positive(rows, width)] * 2) for rows, width in [(6, 13), (260, 128)]))
SPEECH = Sizes(_speech(8, 2, 5), _speech(48, 4, 32))
_BCE = "binary_cross_entropy"

TABLE = [
    Op("cross_entropy", SCORES, lambda x, y: F.cross_entropy(x, y), _mean_surprise, SEVERAL),
    Op("cross_entropy (smoothed)", FEW_SCORES, _smoothed_cross_entropy, _smoothed, SEVERAL, since("1.10")),
    Op("nll_loss", SCORES, _unreduced("nll_loss"), lambda x, y: -_at(x, y), EXACT),
    Op(_BCE, CHANCES, _unreduced(_BCE), _binary, SEVERAL),
    Op(f"{_BCE}_with_logits", VALUES, _unreduced(f"{_BCE}_with_logits"), _binary_of_logits, SEVERAL),
    Op("mse_loss", VALUES, _unreduced("mse_loss"), lambda x, y: (x - y) * (x - y)),
    Op("l1_loss", VALUES, _unreduced("l1_loss"), lambda x, y: (x - y).abs()),
    Op("smooth_l1_loss", VALUES, _unreduced("smooth_l1_loss"), _huber),
    Op("kl_div", VALUES, _unreduced("kl_div"), lambda x, y: y * (y.log() - x)),
    Op("cosine_similarity", VECTORS, lambda x, y: F.cosine_similarity(x, y), _cosine, SEVERAL),
    Op("ctc_loss", SPEECH, _ctc, None, MAGNIFIED, only_float32),
]

register_sweep("ops-losses", TABLE)

"""The operator sweep: pooling and resampling."""

import itertools
from typing import Callable

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.lazy import functional as F
from knowngood_smoke.sweep.inputs import Case, Input, Sizes, Source, case, signed
from knowngood_smoke.sweep.product import product
from knowngood_smoke.sweep.support import cpu_halves_since, no_cpu_halves
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import EXACT, MANY, SEVERAL
from knowngood_smoke.versions import release


def _images(batch: int, channels: int, size: int) -> Case:
    return case(64, signed(batch, channels, size, size))


def _untied(batch: int, channels: int, size: int) -> Case:
    """Images with no two equal values in any 3 x 3 window, so that a maximum has one place."""
    shape = (batch, channels, size, size)

    def draw(source: Source) -> Tensor:
        phase = (torch.arange(size) % 3).double()
        return (source.below(28, shape) * 9 + phase[:, None] * 3 + phase - 126) / 128

    return case(4, Input(shape, draw))


def _with_grid(batch: int, channels: int, size: int) -> Case:
    """Points a quarter of a pixel off the centres, where the gradient jumps. Exact up to a size of 32."""
    shape = (batch, size, size, 2)
    grid = Input(shape, lambda source: (source.below(2 * size, shape) + 0.5) / size - 1)
    return case(64, signed(batch, channels, size, size), grid)


def _windows(x: Tensor, size: int, stride: int) -> Tensor:
    """[batch, channel, place in the window, y, x], with no padding."""
    shifts = [slice(start, x.shape[2] - size + 1 + start, stride) for start in range(size)]
    return torch.stack([x[:, :, down, across] for down in shifts for across in shifts], 2)


def _maxima(size: int) -> Callable[[Tensor], Tensor]:
    return lambda x: _windows(x, size, 2).max(2)[0]


def _means(size: int) -> Callable[[Tensor], Tensor]:
    return lambda x: _windows(x, size, 2).mean(2)


def _halved_by_maximum(x: Tensor) -> Tensor:
    return F.adaptive_max_pool2d(x, x.shape[2] // 2)


def _doubled(mode: str) -> Callable[[Tensor], Tensor]:
    corners = None if mode == "nearest" else False
    return lambda x: F.interpolate(x, scale_factor=2, mode=mode, align_corners=corners)


def _doubled_by(weight_at: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Doubles square images, given the weight of a pixel by its distance. Edges repeat outwards."""

    def double(x: Tensor) -> Tensor:
        size = x.shape[2]
        pixels, centres = torch.arange(-2, size + 2), torch.arange(2 * size).double() / 2 - 0.25
        matrix = weight_at((pixels.double()[:, None] - centres).abs())
        matrix = torch.zeros(size, 2 * size).double().index_add(0, pixels.clamp(0, size - 1), matrix)
        return product(matrix.t(), product(x, matrix))

    return double


def _cubic(distance: Tensor) -> Tensor:
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return torch.where(distance < 1, near, far) * (distance < 2).double()


def _grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    if release(torch.__version__) < (1, 3):
        return F.grid_sample(x, grid)  # It has no align_corners yet.
    return F.grid_sample(x, grid, align_corners=False)


def _shuffled(x: Tensor) -> Tensor:
    batch, _, size, _ = x.shape
    return (
        x.reshape(batch, -1, 2, 2, size, size)
        .permute(0, 1, 4, 2, 5, 3)
        .reshape(batch, -1, 2 * size, 2 * size)
    )


def _reflected(x: Tensor) -> Tensor:
    order = [1, *range(x.shape[2]), x.shape[2] - 2]
    return x[:, :, order][:, :, :, order]


def _tent(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _columns(x: Tensor) -> Tensor:
    return _windows(x, 3, 2).flatten(3).flatten(1, 2)


_SHAPES = [(2, 4, 6), (2, 4, 48), (4, 32, 64)]
IMAGES = Sizes(*itertools.starmap(_images, _SHAPES))
UNTIED = Sizes(*itertools.starmap(_untied, _SHAPES))
GRID = Sizes(_with_grid(2, 3, 4), _with_grid(2, 8, 32))

TABLE = [
    Op("max_pool2d", UNTIED, lambda x: F.max_pool2d(x, 3, 2), _maxima(3)),
    # On a CPU, torch 2.4 and 2.7 send some half gradients to the wrong pixels. 2.13 is right.
    Op("adaptive_max_pool2d", UNTIED, _halved_by_maximum, _maxima(2), EXACT, cpu_halves_since("2.13")),
    Op("avg_pool2d", IMAGES, lambda x: F.avg_pool2d(x, 3, 2), _means(3), SEVERAL),
    Op("adaptive_avg_pool2d", IMAGES, lambda x: F.adaptive_avg_pool2d(x, x.shape[2] // 2), _means(2)),
    Op("interpolate (nearest)", IMAGES, _doubled("nearest"), _doubled_by(lambda d: (d < 0.5).double())),
    Op("interpolate (bilinear)", IMAGES, _doubled("bilinear"), _doubled_by(_tent), SEVERAL),
    Op("interpolate (bicubic)", IMAGES, _doubled("bicubic"), _doubled_by(_cubic), MANY),
    Op("grid_sample", GRID, _grid_sample, None, MANY, no_cpu_halves),
    Op("pixel_shuffle", IMAGES, lambda x: F.pixel_shuffle(x, 2), _shuffled, EXACT),
    Op("unfold", IMAGES, lambda x: F.unfold(x, 3, stride=2), _columns),
    Op("pad (reflect)", IMAGES, lambda x: F.pad(x, [1] * 4, mode="reflect"), _reflected),
]

register_sweep("ops-resampling", TABLE)

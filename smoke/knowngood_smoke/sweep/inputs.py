"""The inputs of an operator: described without torch, and drawn when it runs.

They are drawn in float64 with so few significant bits that the type under test holds them exactly.
"""

import functools
from typing import Callable, NamedTuple, Optional, Tuple

from knowngood_smoke.context import Run, require
from knowngood_smoke.lazy import Tensor, torch

Shape = Tuple[int, ...]


@functools.lru_cache(maxsize=None)
def _noise() -> Tensor:
    """Random values in [0, 1). Slicing these is much faster than drawing new ones for every input."""
    generator = torch.Generator()
    generator.manual_seed(0)
    noise = torch.rand((1 << 20) + 4099, generator=generator, dtype=torch.float32)
    require(len(set(noise[:1000].tolist())) > 990, "torch.rand repeats itself on the CPU")
    return noise


class Source:
    """Seeded random values with at most ``bits`` significant bits."""

    def __init__(self, run: Run, bits: int) -> None:
        self.random, self.bits = run.random, bits

    def below(self, limit: int, shape: Shape) -> Tensor:
        """Whole numbers from 0 to ``limit`` - 1, in float64."""
        count, noise = torch.Size(shape).numel(), _noise()
        if count > len(noise):
            noise = noise.repeat(count // len(noise) + 1)
        start = self.random.randint(0, len(noise) - count)
        return noise[start : start + count].double().mul_(limit).floor_().reshape(shape)

    def positive(self, shape: Shape) -> Tensor:
        return self.below(2 ** (self.bits - 1), shape).add_(0.5).mul_(2.0 ** (1 - self.bits))

    def signed(self, shape: Shape) -> Tensor:
        """Odd multiples of 2 ** -bits in (-1, 1): never 0, where relu and its like have no gradient."""
        return self.below(2**self.bits, shape).add_(0.5 - 2 ** (self.bits - 1)).mul_(2.0 ** (1 - self.bits))


class Input(NamedTuple):
    shape: Shape
    draw: Callable[[Source], Tensor]
    gradient: bool = True
    always_float32: bool = False


class Case(NamedTuple):
    """Inputs, and the number of terms in the longest sum that an operator forms of them."""

    terms: int
    inputs: Tuple[Input, ...]


class Sizes(NamedTuple):
    small: Case
    large: Case
    # For kernels that only a size too slow for the CPU levels reaches.
    gpu_only: Optional[Case] = None


def case(terms: int, *inputs: Input) -> Case:
    return Case(terms, inputs)


def signed(*shape: int, scale: float = 1.0) -> Input:
    """Values between -scale and scale. A scale must be a power of two, so that they stay exact."""
    return Input(shape, lambda source: source.signed(shape).mul_(scale))


def positive(*shape: int) -> Input:
    """Values between 0 and 1."""
    return Input(shape, lambda source: source.positive(shape))


def weights(*shape: int) -> Input:
    """Values of about 1 / sqrt(width), so that a layer's outputs are of the size of its inputs."""
    return signed(*shape, scale=2.0 ** (1 - shape[-1].bit_length() // 2))


def indices(limit: int, *shape: int) -> Input:
    return Input(shape, lambda source: source.below(limit, shape).long(), gradient=False)


def mask(*shape: int) -> Input:
    """True in three places of four."""
    return Input(shape, lambda source: source.below(4, shape) > 0, gradient=False)


def constant(values: Input) -> Input:
    return values._replace(gradient=False)


def float32(values: Input) -> Input:
    """An input that stays in float32 beside half ones, as parameters do under autocast."""
    return values._replace(always_float32=True)

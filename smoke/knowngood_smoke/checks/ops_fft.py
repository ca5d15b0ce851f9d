"""The operator sweep: Fourier transforms. A complex value is a last dimension of two."""

import math
from typing import Callable, Tuple

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.sweep.inputs import Sizes, case, signed
from knowngood_smoke.sweep.support import capability
from knowngood_smoke.sweep.table import Op, register_sweep
from knowngood_smoke.sweep.tolerance import MANY

_WINDOW = 16


def _transform(z: Tensor) -> Tensor:
    """The DFT of [row, n, 2], by Cooley and Tukey's halving down to an odd length."""
    n = z.shape[1]
    angles = torch.arange(n).double() * (-2 * math.pi / n)
    if n % 2:
        return _turned(z[:, None], angles[:, None] * torch.arange(n).double()).sum(2)
    even, odd = _transform(torch.cat([z[:, ::2], z[:, 1::2]])).chunk(2)
    odd = _turned(odd, angles[: n // 2])
    return torch.cat([even + odd, even - odd], 1)


def _turned(z: Tensor, angles: Tensor) -> Tensor:
    (real, imaginary), cos, sin = z.unbind(-1), angles.cos(), angles.sin()
    return torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


def _of_real(x: Tensor) -> Tensor:
    return _transform(torch.stack([x, torch.zeros_like(x)], 2))[:, : x.shape[1] // 2 + 1]


def _inverse(z: Tensor) -> Tensor:
    return _transform(z.flip(2)).flip(2) / z.shape[1]


def _of_image(x: Tensor) -> Tensor:
    return _transform(_of_real(x).transpose(0, 1)).transpose(0, 1)


def _of_frames(x: Tensor) -> Tensor:
    frames = x.unfold(1, _WINDOW, _WINDOW // 2)
    return _of_real(frames.reshape(-1, _WINDOW)).reshape(*frames.shape[:2], -1, 2).transpose(1, 2)


def _complex(name: str) -> Callable[[Tensor], Tensor]:
    return lambda z: torch.view_as_real(getattr(torch.fft, name)(torch.view_as_complex(z)))


def _real(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.view_as_real(getattr(torch.fft, name)(x))


def _stft(x: Tensor) -> Tensor:
    window = torch.ones(_WINDOW, device=x.device)
    frames = torch.stft(x, _WINDOW, _WINDOW // 2, window=window, center=False, return_complex=True)
    return torch.view_as_real(frames)


def _has_fft(run: Run, dtype: str) -> bool:
    # Before torch 1.10, a build without MKL, as for Arm, has no FFT on the CPU.
    return dtype == "float32" and (run.on_gpu or run.has("torch>=1.10") or torch.backends.mkl.is_available())


def _has_old(run: Run, dtype: str) -> bool:
    """torch 1.8 replaced these functions by the module ``torch.fft``."""
    return _has_fft(run, dtype) and not run.has("torch>=1.8")


def _has_new(run: Run, dtype: str) -> bool:
    return _has_fft(run, dtype) and run.has("torch>=1.8")


def _has_half_too(run: Run, dtype: str) -> bool:
    """Only cuFFT has a half type, and only for lengths that are powers of two."""
    if dtype == "float16":
        return run.on_gpu and run.has("torch>=2.0") and capability(run) >= (5, 3)
    return _has_new(run, dtype)


def _sizes(*shapes: Tuple[int, ...]) -> Sizes:
    return Sizes(*(case(shape[1], signed(*shape)) for shape in shapes))


REAL = _sizes((4, 32), (4, 4096), (8, 65_536))
# Lengths with odd factors take other kernels than powers of two.
COMPLEX = _sizes((3, 14, 2), (4, 1536, 2), (8, 20_480, 2))
IMAGE = _sizes((6, 12), (96, 128), (512, 512))

TABLE = [
    Op("fft.rfft", REAL, _real("rfft"), _of_real, MANY, _has_half_too),
    Op("fft.irfft", REAL, lambda x: torch.fft.irfft(torch.fft.rfft(x)), lambda x: x * 1, MANY, _has_new),
    Op("fft.fft", COMPLEX, _complex("fft"), _transform, MANY, _has_new),
    Op("fft.ifft", COMPLEX, _complex("ifft"), _inverse, MANY, _has_new),
    Op("fft.rfft2", IMAGE, _real("rfft2"), _of_image, MANY, _has_new),
    Op("stft", REAL, _stft, _of_frames, MANY, _has_new),
    Op("rfft", REAL, lambda x: torch.rfft(x, 1), _of_real, MANY, _has_old),
    Op("fft", COMPLEX, lambda z: torch.fft(z, 1), _transform, MANY, _has_old),
    Op("ifft", COMPLEX, lambda z: torch.ifft(z, 1), _inverse, MANY, _has_old),
]

register_sweep("ops-fft", TABLE)

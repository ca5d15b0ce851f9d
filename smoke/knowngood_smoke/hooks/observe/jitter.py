"""Disturbs tensors a little more than rounding does, so that the host learns what rounding can grow into."""

import contextlib
import sys
from typing import Any

_SIZES = {"torch.float64": 1e-13, "torch.float32": 5e-6, "torch.float16": 5e-4, "torch.bfloat16": 4e-3}
"""The largest relative error. In 16 bits it moves some values to their neighbour, and leaves the rest."""


class Jitter:
    def __init__(self, seed: int) -> None:
        self._torch = sys.modules["torch"]
        self._generator = self._torch.Generator()  # The script's own stream stays as it is.
        self._generator.manual_seed(seed)

    def disturb(self, value: Any, share: float = 1.0) -> None:
        """In place, and unseen by autograd."""
        torch, size = self._torch, _SIZES.get(str(getattr(value, "dtype", None)))
        if size:
            with contextlib.suppress(
                RuntimeError, TypeError
            ):  # Such as a tensor whose elements share memory.
                data = value.data
                noise = torch.empty(data.shape, dtype=torch.float32, device="cpu")
                torch.Tensor.__base__.uniform_(noise, -1, 1, generator=self._generator)
                data.copy_(data.double() * (1 + size * share * noise.to(data.device).double()))

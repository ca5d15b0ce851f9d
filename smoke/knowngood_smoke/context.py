"""What a check is given: its device and rank, seeded inputs, and ways to compare values."""

import random
import reprlib
from pathlib import Path
from typing import Any, Callable, Mapping, Optional

from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.versions import satisfies

# Relative to the largest expected value. Integers must be exact.
TOLERANCES = {"torch.float64": 1e-9, "torch.float32": 1e-4, "torch.float16": 1e-2, "torch.bfloat16": 4e-2}


class Wrong(Exception):
    """The environment gave a wrong answer."""


class Skip(Exception):
    """This version or device lacks the capability. In a core check it counts as a failure."""


def require(condition: object, complaint: str) -> None:
    """``assert``, except that PYTHONOPTIMIZE cannot turn it off."""
    if not condition:
        raise Wrong(complaint)


class Run:
    def __init__(
        self, device: Any, rank: int, world_size: int, versions: Mapping[str, str], folder: Path
    ) -> None:
        self.device = device
        self.rank = rank
        self.world_size = world_size
        self.versions = versions
        self.folder = folder
        # The same inputs on every rank, device and torch version.
        self.random = random.Random(0)

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type == "cuda")

    def has(self, need: str) -> bool:
        return satisfies(self.versions, need)

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def uniform(self, *shape: int, low: float = -1.0, high: float = 1.0) -> Tensor:
        """Random float64 values on the CPU that float32 holds exactly."""
        values = [self.random.uniform(low, high) for _ in range(torch.Size(shape).numel())]
        return torch.tensor(values, dtype=torch.float32).double().reshape(shape)

    def put(self, values: Any, dtype: Any = None) -> Tensor:
        """A copy of a tensor or a list on the device, in float32 unless told otherwise."""
        return torch.as_tensor(values, dtype=dtype or torch.float32).detach().clone().to(self.device)

    def equal(self, what: str, got: object, expected: object) -> None:
        """Compare plain Python values."""
        require(got == expected, f"{what}: got {_brief(got)}, expected {_brief(expected)}")

    def close(self, what: str, got: Tensor, expected: Any, tolerance: Optional[float] = None) -> None:
        """Require a tensor to be on the device and to hold the expected values."""
        self.synchronize()
        require(got.device == self.device, f"{what} is on {got.device}, not on {self.device}")
        expected = torch.as_tensor(expected, dtype=torch.float64)
        self.equal(f"shape of {what}", tuple(got.shape), tuple(expected.shape))
        if tolerance is None:
            tolerance = TOLERANCES.get(str(got.dtype), 0.0)
        # Python does the comparing: torch's own arithmetic is under test.
        actual, wanted = (each.detach().cpu().double().reshape(-1).tolist() for each in (got, expected))
        allowed = tolerance * max(map(abs, wanted), default=0.0)
        wrong = [i for i in range(len(wanted)) if not abs(actual[i] - wanted[i]) <= allowed]
        if wrong:
            raise Wrong(
                f"{what}: {len(wrong)} of {len(wanted)} values are wrong; "
                f"element {wrong[0]} is {actual[wrong[0]]:.7g}, expected {wanted[wrong[0]]:.7g}"
            )

    def compare(
        self,
        what: str,
        function: Callable[..., Tensor],
        reference: Callable[..., Tensor],
        *inputs: Tensor,
        dtype: Any = None,
        tolerance: Optional[float] = None,
    ) -> Tensor:
        """Compare a function's output and gradients on the device with those of a float64 reference."""
        ours = [self.put(each, dtype).requires_grad_() for each in inputs]
        exact = [each.detach().cpu().double().clone().requires_grad_() for each in ours]
        got, expected = function(*ours), reference(*exact)
        self.close(what, got, expected, tolerance)
        upstream = self.put(self.uniform(*expected.shape), got.dtype)
        expected.backward(upstream.cpu().double().clone())
        got.backward(upstream)
        for index, tensor in enumerate(ours):
            require(tensor.grad is not None, f"{what} gave input {index} no gradient")
            self.close(f"gradient {index} of {what}", tensor.grad, exact[index].grad, tolerance)
        return got


def _brief(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = shortener.maxtuple = 12
    return shortener.repr(value)

"""Applies ``[[exclude]]`` at a cost that does not grow with cells times exclusions."""

from collections.abc import Sequence
from functools import cache

from knowngood.matrix.parse.exclusions import matches
from knowngood.matrix.parse.model import Exclusion
from knowngood.matrix.plan.runtime import Runtime
from knowngood.matrix.plan.stack import Stack


class Excluder:
    """Each method gives one bit per exclusion that its part of a cell is consistent with.

    A cell is excluded when all three parts share a bit.
    """

    def __init__(self, exclusions: Sequence[Exclusion]) -> None:
        self._all: int = (1 << len(exclusions)) - 1
        self._patterns: dict[str, dict[str, int]] = {}
        self._silent: dict[str, int] = {}
        for index, exclusion in enumerate(exclusions):
            for key, patterns in exclusion.items():
                self._silent[key] = self._silent.get(key, self._all) & ~(1 << index)
                bits = self._patterns.setdefault(key, {})
                for pattern in patterns:
                    bits[pattern] = bits.get(pattern, 0) | 1 << index
        self._upper = [key for key in self._patterns if key not in (*Runtime._fields, "mmcv_ops")]
        self._bits = cache(self._match)

    def _match(self, key: str, value: str | None, cuda: str | None = None) -> int:
        found = self._silent.get(key, self._all)
        for pattern, bits in self._patterns.get(key, {}).items():
            if matches(pattern, value, cuda):
                found |= bits
        return found

    def runtime(self, runtime: Runtime) -> int:
        python, torch, torchvision, cuda = runtime
        if not self._all:
            return 0
        return (
            self._bits("python", python)
            & self._bits("cuda", cuda)
            & self._bits("torch", torch, cuda)
            & self._bits("torchvision", torchvision, cuda)
        )

    def stack(self, stack: Stack) -> int:
        found = self._all
        if self._upper:
            versions = {**dict(stack.packages), "mmcv": stack.mmcv}
            for key in self._upper:
                found &= self._bits(key, versions.get(key))
        return found

    def ops(self, kind: str | None) -> int:
        return self._bits("mmcv_ops", kind)

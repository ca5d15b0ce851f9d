"""Turns blocks into cells.

A cell is a runtime and a stack. No rule spans the two, so each is judged once, however many cells share it.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import Cell
from knowngood.facts.gpus import find_gpu
from knowngood.facts.tables import minor
from knowngood.matrix.parse.model import AUTO, NONE, Block, Spec
from knowngood.matrix.plan import ids, ops, runtime, runtime_rules, stack
from knowngood.matrix.plan.excluder import Excluder
from knowngood.matrix.plan.ops import Ops
from knowngood.matrix.plan.runtime import Runtime
from knowngood.matrix.plan.stack import Stack

H = TypeVar("H", Runtime, Stack)


class _Judged(Struct, Generic[H], frozen=True, gc=False):
    value: H
    id: str
    reason: str
    notes: tuple[str, ...]
    nearest: H
    nearest_id: str
    excluded_by: int
    former_id: str | None = None


def expand(spec: Spec) -> list[Cell]:
    """In the file's order. A cell that several blocks hold needs a GPU only if all of them say so."""
    planner = _Planner(spec)
    cells: dict[str, Cell] = {}
    for block in spec.blocks:
        for cell in planner.cells(block):
            first = cells.setdefault(cell.id, cell)
            if first is not cell:
                notes = tuple(dict.fromkeys(first.notes + cell.notes))
                derived = tuple(name for name in first.derived if name in cell.derived)
                needs_gpu = first.needs_gpu and cell.needs_gpu
                cells[cell.id] = replace(first, needs_gpu=needs_gpu, derived=derived, notes=notes)
    return list(cells.values())


def _builds(block: Block) -> Iterator[tuple[str, str, str, str]]:
    """Python, torch, torchvision and CUDA as asked for. A label such as ``+cu121`` fixes the CUDA."""
    for torch, torchvision in product(block.torch, block.torchvision):
        labels = {build.cuda for build in (torch, torchvision) if build.cuda}
        if len(labels) < 2:
            for cuda, python in product(labels or block.cuda, block.python):
                yield python, torch.version, torchvision.version, cuda


def _stacks(block: Block) -> Iterator[Stack]:
    axes = [[(name, version) for version in versions] for name, versions in block.packages]
    for mmcv, pins in product(block.mmcv, product(*axes)):
        yield stack.resolve(mmcv, tuple(pin for pin in pins if pin[1] != NONE))


@cache
def _derived(torchvision: str, mmcv_ops: str, devel_image: str | None) -> tuple[str, ...]:
    asked = {"torchvision": torchvision, "mmcv_ops": mmcv_ops, "devel_image": devel_image or AUTO}
    return tuple(name for name, value in asked.items() if value == AUTO)


class _Planner:
    def __init__(self, spec: Spec) -> None:
        self.gpus = tuple(map(find_gpu, spec.gpus))
        self.excluder = Excluder(spec.exclusions)
        self.judge_runtime: Callable[[Runtime], _Judged[Runtime]] = cache(self._judge_runtime)
        self.resolve_runtime = cache(runtime.resolve)

    def _judge_runtime(self, value: Runtime) -> _Judged[Runtime]:
        reason = "; ".join(runtime_rules.objections(value, self.gpus))
        nearest = runtime_rules.nearest(value, self.gpus) if reason else value
        notes = () if reason else tuple(runtime_rules.notes(value, self.gpus))
        name, excluded_by = ids.of_runtime(value), self.excluder.runtime(value)
        return _Judged(
            value, name, reason, notes, nearest, ids.of_runtime(nearest), excluded_by, ids.former(value)
        )

    def _judge_stack(self, value: Stack) -> _Judged[Stack]:
        name, reason = ids.of_stack(value), "; ".join(stack.objections(value))
        nearest = stack.nearest(value) if reason else value
        nearest_id = ids.of_stack(nearest) if reason else name
        notes = tuple(stack.notes(value))
        return _Judged(value, name, reason, notes, nearest, nearest_id, self.excluder.stack(value))

    def cells(self, block: Block) -> Iterator[Cell]:
        stacks = [self._judge_stack(value) for value in _stacks(block)]
        tail = ids.of_settings(block.settings)
        for python, torch, torchvision, cuda in _builds(block):
            patch = python not in (AUTO, minor(python))
            notes = (f"Python {python} is taken as {minor(python)}: the lock picks the patch",) * patch
            for upper in stacks:
                value = self.resolve_runtime(python, torch, torchvision, cuda, upper.value.mmcv is not None)
                lower = self.judge_runtime(value)
                for asked in block.mmcv_ops:
                    how = self._ops(asked, value, upper.value, block)
                    excluded_by = lower.excluded_by & upper.excluded_by
                    if not (excluded_by and excluded_by & self.excluder.ops(how.kind)):
                        derived = _derived(torchvision, asked, how.devel_image and block.settings.devel_image)
                        yield self._cell(block, lower, upper, asked, how, tail, notes, derived)

    def _ops(self, asked: str, lower: Runtime, upper: Stack, block: Block) -> Ops:
        if upper.mmcv is None:
            return ops.NO_OPS
        return ops.choose(asked, upper.mmcv, lower.torch, lower.cuda, self.gpus, block.settings.devel_image)

    def _cell(
        self,
        block: Block,
        lower: _Judged[Runtime],
        upper: _Judged[Stack],
        asked: str,
        how: Ops,
        tail: str,
        notes: tuple[str, ...],
        derived: tuple[str, ...],
    ) -> Cell:
        python, torch, torchvision, cuda = lower.value
        reason = "; ".join(filter(None, (lower.reason, upper.reason))) or None
        nearest = None
        if reason:
            nearest_ops = self._ops(asked, lower.nearest, upper.nearest, block)
            nearest = ids.finish(lower.nearest_id + upper.nearest_id + tail, nearest_ops)
        return Cell(
            id=ids.finish(lower.id + upper.id + tail, how),
            python=python,
            torch=torch,
            torchvision=torchvision,
            cuda=cuda,
            mmcv=upper.value.mmcv,
            packages=upper.value.packages,
            torch_source=runtime.torch_source(torch, cuda),
            mmcv_ops=how.kind,
            mmcv_fallback=how.fallback,
            archs=how.archs,
            base_image=block.settings.base_image,
            devel_image=how.devel_image,
            resolve_as_of=block.settings.resolve_as_of,
            derived=derived,
            former_id=lower.former_id and ids.finish(lower.former_id + upper.id + tail, how),
            needs_gpu=block.needs_gpu,
            status="impossible" if reason else "possible",
            reason=reason,
            nearest=nearest,
            notes=() if reason else notes + lower.notes + upper.notes + how.notes,
        )

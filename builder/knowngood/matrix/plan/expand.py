"""Turns blocks into cells. A cell is a runtime, a stack of packages on it, and the ops of its mmcv."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple, cast

from msgspec.structs import replace

from knowngood import facts
from knowngood.core.model import Cell, OpsKind, Pairs, Project
from knowngood.core.redact.sources import project_without_secrets
from knowngood.facts import packages
from knowngood.facts.gpus import Gpu, compile_targets, find_gpu
from knowngood.facts.packages.mmcv import ops
from knowngood.facts.tables import minor
from knowngood.matrix.parse.exclusions import not_excluded
from knowngood.matrix.parse.model import AUTO, NONE, Block, Spec, is_range
from knowngood.matrix.plan import ids, platform, runtime, runtime_rules, stack
from knowngood.matrix.plan.project import Asked
from knowngood.matrix.plan.runtime import Runtime
from knowngood.matrix.plan.stack import Stack
from knowngood.project.overrule import exact

_DECIDED_BY_THE_CELL = ("torch", "torchvision", "torchaudio", stack.BASE)


class _Upper(NamedTuple):
    """What a block puts on top of each of its runtimes."""

    stack: Stack
    named: Stack
    """Without an mmcv that only a range or the requirements call for. The id shows this one."""
    asked: Asked
    pins: Pairs
    """The stack's, and those that the requirements make."""


def expand(spec: Spec) -> list[Cell]:
    """The cells in the file's order. One that several blocks hold needs a GPU only if all of them say so."""
    return list(Planner(spec).cells.values())


class Planner:
    """Holds the cells of a matrix by id, so that a further cell gets an id that none of them has."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._gpus = spec, tuple(map(find_gpu, spec.gpus))
        self._is_kept = not_excluded(spec.exclusions)
        self.cells: dict[str, Cell] = {}
        for block in (*spec.blocks, *spec.visited):
            self.add(block)

    def add(self, block: Block) -> None:
        for cell, declared in self._expand(block):
            _add(self.cells, cell, declared)

    def preview(self, block: Block) -> Cell | None:
        """The first cell that ``add`` would make of the block. ``None`` if all are excluded."""
        found = (_add(ChainMap({}, self.cells), *each) for each in self._expand(block))
        return next(found, None)

    def _expand(self, block: Block) -> Iterator[tuple[Cell, str]]:
        uppers = [(each, stack.newest_python(each.stack)) for each in _uppers(self._spec, block)]
        for request, (upper, newest), *asked_ops in product(
            requests(block), uppers, block.mmcv_ops, block.ops
        ):
            lower = runtime.resolve(request, newest)
            cell = _cell(block, request, lower, upper, tuple(asked_ops), self._gpus)
            if self._is_kept(cell):
                yield cell, upper.asked.declared


def _add(cells: MutableMapping[str, Cell], cell: Cell, declared: str) -> Cell:
    first = cells.setdefault(cell.id, cell)
    if first is cell:
        return cell
    if (first.project, first.mmcv) != (cell.project, cell.mmcv):
        name = ids.told_apart(cell.id, f"{declared} {cell.mmcv}")
        return _add(cells, replace(cell, id=name, former_id=None), declared)
    notes = tuple(dict.fromkeys(first.notes + cell.notes))
    derived = tuple(name for name in first.derived if name in cell.derived)
    needs_gpu = first.needs_gpu and cell.needs_gpu
    cells[cell.id] = replace(first, needs_gpu=needs_gpu, derived=derived, notes=notes)
    return cells[cell.id]


def requests(block: Block) -> Iterator[runtime.Request]:
    """Each runtime as it is asked for. A label such as ``+cu121`` fixes the CUDA."""
    for torch, torchvision in product(block.torch, block.torchvision):
        labels = {build.cuda for build in (torch, torchvision) if build.cuda}
        if len(labels) < 2:
            for cuda, python in product(labels or block.cuda, block.python):
                yield runtime.Request(python, torch.version, torchvision.version, cuda)


def _uppers(spec: Spec, block: Block) -> Iterator[_Upper]:
    axes = [[(name, version) for version in versions] for name, versions in block.packages]
    for base, chosen in product(block.mmcv, product(*axes)):
        pins = tuple(pin for pin in chosen if pin[1] != NONE and not is_range(pin[1]))
        asked = Asked(spec, block, chosen)
        needs = asked.needs()
        named = upper = stack.resolve(NONE if is_range(base) else base, pins)
        if is_range(base) or (base == AUTO and needs and not named.mmcv):
            upper = stack.with_needs(base, pins, needs)
        own = {*dict(upper.pins()), *_DECIDED_BY_THE_CELL}
        required = {it.name: exact(it) for it in needs if packages.main_name(it.name) not in own}
        yield _Upper(
            upper, named, asked, (*upper.pins(), *((name, it) for name, it in required.items() if it))
        )


def _cell(
    block: Block,
    request: runtime.Request,
    lower: Runtime,
    above: _Upper,
    both_ops: tuple[str, ...],
    gpus: tuple[Gpu, ...],
) -> Cell:
    settings, upper, others = block.settings, above.stack, both_ops[1]
    asked_ops = others if both_ops[0] == AUTO else both_ops[0]

    def ops_of(lower: Runtime, upper: Stack) -> ops.Ops:
        return ops.choose(asked_ops, upper.mmcv, lower.torch, lower.cuda, gpus, settings.devel_image)

    def id_of(lower: Runtime, upper: Stack) -> str:
        named = upper if above.named is above.stack else Stack(None, upper.packages)
        return ids.cell_id(lower, named, settings, ops_of(lower, upper), others)

    assessed, how = runtime_rules.assess(lower, gpus), ops_of(lower, upper)
    unmet, doubts = platform.assess(above.pins, lower, gpus)
    if "cpu" in (others, lower.cuda):
        unmet += platform.without_cpu_ops(upper.packages)
    reason = "; ".join((*assessed.objections, *stack.objections(upper, lower), *unmet))
    taken = above.asked.take(lower, upper)
    nearest, notes = None, []
    if reason:
        near = stack.with_dropped(stack.nearest(upper, assessed.nearest), upper)
        if "cpu" in (others, lower.cuda):
            near = Stack(
                near.mmcv, tuple(pin for pin in near.packages if not platform.without_cpu_ops((pin,)))
            )
        other = platform.nearest(assessed.nearest, near, gpus)
        nearest = id_of(*other)
        notes += [f"in the nearest cell, {doubt}" for doubt in ops_of(*other).doubts]
    else:
        if request.python not in (AUTO, minor(request.python)):
            notes.append(f"Python {request.python} is taken as {lower.python}: the lock picks the patch")
        notes += [*assessed.notes, *stack.notes(upper), *doubts, *how.notes, *how.doubts, *taken.notes]
        notes += platform.outside_limits(above.pins, lower)
    is_derived = {
        "torchvision": request.torchvision == AUTO,
        "mmcv_ops": asked_ops == AUTO,
        "devel_image": not (how.devel_image and settings.devel_image),
    }
    former = ids.former_runtime(lower)
    return Cell(
        id=id_of(lower, upper),
        **lower._asdict(),
        **upper._asdict(),
        torch_source=runtime.torch_source(lower.torch, lower.cuda),
        mmcv_ops=how.kind,
        mmcv_fallback=how.fallback,
        archs=how.archs,
        base_image=settings.base_image,
        devel_image=how.devel_image,
        resolve_as_of=settings.resolve_as_of,
        project=taken.project,
        project_without_secrets=_without_secrets(taken.project),
        trees=taken.trees,
        ops=None if others == AUTO else cast("OpsKind", others),
        targets=() if lower.cuda == "cpu" else compile_targets(lower.torch, lower.cuda, gpus),
        nvcc_image=settings.devel_image or (facts.devel_image(lower.cuda) if lower.cuda else None),
        derived=tuple(name for name in is_derived if is_derived[name]),
        former_id=ids.cell_id(former, above.named, settings, how, others) if former else None,
        needs_gpu=block.needs_gpu,
        status="impossible" if reason else "possible",
        reason=reason or None,
        nearest=nearest,
        notes=tuple(notes),
    )


@lru_cache(maxsize=256)
def _without_secrets(project: Project | None) -> Project | None:
    """``None`` if it holds no secret."""
    cleaned = project and project_without_secrets(project)
    return cleaned if cleaned != project else None

"""Turns blocks into cells. A cell is a runtime, a stack of packages on it, and the ops of its mmcv."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from knowngood.core.model import Cell
from knowngood.facts.gpus import Gpu, find_gpu
from knowngood.facts.packages.mmcv import ops
from knowngood.facts.tables import minor
from knowngood.matrix.parse.exclusions import not_excluded
from knowngood.matrix.parse.model import AUTO, NONE, Block, Spec
from knowngood.matrix.plan import ids, runtime, runtime_rules, stack
from knowngood.matrix.plan.runtime import Runtime
from knowngood.matrix.plan.stack import Stack


def expand(spec: Spec) -> list[Cell]:
    """The cells in the file's order. One that several blocks hold needs a GPU only if all of them say so."""
    gpus = tuple(map(find_gpu, spec.gpus))
    cells: dict[str, Cell] = {}
    for cell in not_excluded(
        (each for block in spec.blocks for each in _cells(block, gpus)), spec.exclusions
    ):
        first = cells.setdefault(cell.id, cell)
        if first is not cell:
            notes = tuple(dict.fromkeys(first.notes + cell.notes))
            derived = tuple(name for name in first.derived if name in cell.derived)
            needs_gpu = first.needs_gpu and cell.needs_gpu
            cells[cell.id] = replace(first, needs_gpu=needs_gpu, derived=derived, notes=notes)
    return list(cells.values())


def _requests(block: Block) -> Iterator[runtime.Request]:
    """Each runtime as it is asked for. A label such as ``+cu121`` fixes the CUDA."""
    for torch, torchvision in product(block.torch, block.torchvision):
        labels = {build.cuda for build in (torch, torchvision) if build.cuda}
        if len(labels) < 2:
            for cuda, python in product(labels or block.cuda, block.python):
                yield runtime.Request(python, torch.version, torchvision.version, cuda)


def _stacks(block: Block) -> Iterator[Stack]:
    axes = [[(name, version) for version in versions] for name, versions in block.packages]
    for base, pins in product(block.mmcv, product(*axes)):
        yield stack.resolve(base, tuple(pin for pin in pins if pin[1] != NONE))


def _cells(block: Block, gpus: tuple[Gpu, ...]) -> Iterator[Cell]:
    stacks = [(each, stack.newest_python(each)) for each in _stacks(block)]
    for request, (upper, newest_python), asked_ops in product(_requests(block), stacks, block.mmcv_ops):
        yield _cell(block, request, runtime.resolve(request, newest_python), upper, asked_ops, gpus)


def _cell(
    block: Block,
    request: runtime.Request,
    lower: Runtime,
    upper: Stack,
    asked_ops: str,
    gpus: tuple[Gpu, ...],
) -> Cell:
    settings = block.settings

    def ops_of(lower: Runtime, upper: Stack) -> ops.Ops:
        return ops.choose(asked_ops, upper.mmcv, lower.torch, lower.cuda, gpus, settings.devel_image)

    assessed, how = runtime_rules.assess(lower, gpus), ops_of(lower, upper)
    reason = "; ".join((*assessed.objections, *stack.objections(upper, lower)))
    nearest, notes = None, []
    if reason:
        near = stack.nearest(upper, assessed.nearest)
        nearest = ids.cell_id(assessed.nearest, near, settings, ops_of(assessed.nearest, near))
    else:
        if request.python not in (AUTO, minor(request.python)):
            notes.append(f"Python {request.python} is taken as {lower.python}: the lock picks the patch")
        notes += [*assessed.notes, *stack.notes(upper), *how.notes]
    is_derived = {
        "torchvision": request.torchvision == AUTO,
        "mmcv_ops": asked_ops == AUTO,
        "devel_image": not (how.devel_image and settings.devel_image),
    }
    former = ids.former_runtime(lower)
    return Cell(
        id=ids.cell_id(lower, upper, settings, how),
        **lower._asdict(),
        **upper._asdict(),
        torch_source=runtime.torch_source(lower.torch, lower.cuda),
        mmcv_ops=how.kind,
        mmcv_fallback=how.fallback,
        archs=how.archs,
        base_image=settings.base_image,
        devel_image=how.devel_image,
        resolve_as_of=settings.resolve_as_of,
        derived=tuple(name for name in is_derived if is_derived[name]),
        former_id=ids.cell_id(former, upper, settings, how) if former else None,
        needs_gpu=block.needs_gpu,
        status="impossible" if reason else "possible",
        reason=reason or None,
        nearest=nearest,
        notes=tuple(notes),
    )

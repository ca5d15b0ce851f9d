"""Turns blocks into cells. A cell is a runtime, a stack of packages on it, and the ops of its mmcv."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple, cast

from msgspec.structs import replace

from knowngood import facts
from knowngood.core.model import UNKNOWN, Cell, OpsKind, Pairs, Project
from knowngood.core.redact.sources import project_without_secrets
from knowngood.facts import packages
from knowngood.facts.gpus import GpuModel, compile_targets, find_gpu
from knowngood.facts.packages.mmcv import ops
from knowngood.facts.tables import minor
from knowngood.matrix.parse.exclusions import not_excluded
from knowngood.matrix.parse.model import AUTO, NONE, Block, Spec, is_range
from knowngood.matrix.plan import ids, rules
from knowngood.matrix.plan.nearest import nearest_cell
from knowngood.matrix.plan.project import BlockRequirements
from knowngood.matrix.plan.runtime import BASE, Runtime, RuntimeRequest, Stack, resolve_runtime, torch_source
from knowngood.matrix.plan.stack import newest_python, resolve_stack, with_needs
from knowngood.project.overrule import exact

_DECIDED_BY_THE_CELL = ("torch", "torchvision", "torchaudio", BASE)


class _Selection(NamedTuple):
    """One choice of a block's packages, which is combined with each of its runtimes."""

    stack: Stack
    stack_in_id: Stack
    """The same, but without an mmcv that only a range or the requirements call for."""
    requirements: BlockRequirements
    pins: Pairs
    """The stack's pins, and those of the requirements."""
    compiled: Pairs
    """The known packages with CUDA ops that only the requirements name, each with its version or ``*``."""
    unknown_limits: tuple[str, ...]


def expand(spec: Spec) -> list[Cell]:
    """The cells in the file's order. A cell of several blocks needs a GPU only if all of them say so."""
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
        for image in block.images:
            _add(self.cells, _image_cell(self._spec, block, image), f"{image} {block.interpreter}")
        for cell, declared in self._expand(block):
            _add(self.cells, cell, declared)

    def preview(self, block: Block) -> Cell | None:
        """The first cell that ``add`` would make of the block. ``None`` if all are excluded."""
        found = (_add(ChainMap({}, self.cells), *each) for each in self._expand(block))
        return next(found, None)

    def _expand(self, block: Block) -> Iterator[tuple[Cell, str]]:
        selections = [(each, newest_python(each.stack)) for each in _selections(self._spec, block)]
        for request, (selection, newest), mmcv_ops, other_ops in product(
            requests(block), selections, block.mmcv_ops, block.ops
        ):
            runtime = resolve_runtime(request, newest)
            cell = _cell(block, request, runtime, selection, mmcv_ops, other_ops, self._gpus)
            if self._is_kept(cell):
                yield cell, selection.requirements.declared


def _add(cells: MutableMapping[str, Cell], cell: Cell, declared: str) -> Cell:
    first = cells.setdefault(cell.id, cell)
    if first is cell:
        return cell
    if (first.project, first.mmcv) != (cell.project, cell.mmcv) or (
        cell.image and first.inputs() != cell.inputs()
    ):
        name = ids.with_suffix(cell.id, f"{declared} {cell.mmcv}")
        return _add(cells, replace(cell, id=name, former_id=None), declared)
    # Any package but torch and mmcv may have to be compiled, and then by the nvcc of this image.
    if first.nvcc_image != cell.nvcc_image and (cell.project or cell.packages):
        name = ids.with_suffix(cell.id, f"{declared} {cell.nvcc_image}")
        return _add(cells, replace(cell, id=name, former_id=None), declared)
    notes = tuple(dict.fromkeys(first.notes + cell.notes))
    derived = tuple(name for name in first.derived if name in cell.derived)
    needs_gpu = first.needs_gpu and cell.needs_gpu
    cells[cell.id] = replace(first, needs_gpu=needs_gpu, derived=derived, notes=notes)
    return cells[cell.id]


def _image_cell(spec: Spec, block: Block, image: str) -> Cell:
    has_project = spec.packages or spec.project.requirements or spec.project.apt
    notes = ("the matrix's requirements and packages are not installed into it",) if has_project else ()
    return Cell(
        id=ids.image_id(image),
        python=UNKNOWN,
        torch=UNKNOWN,
        torch_source=None,
        image=image,
        interpreter=block.interpreter,
        needs_gpu=block.needs_gpu,
        notes=notes,
    )


def requests(block: Block) -> Iterator[RuntimeRequest]:
    """Each runtime as it is asked for. A label such as ``+cu121`` fixes the CUDA."""
    for torch, torchvision in product(block.torch, block.torchvision):
        labels = {build.cuda for build in (torch, torchvision) if build.cuda}
        if len(labels) < 2:
            for cuda, python in product(labels or block.cuda, block.python):
                yield RuntimeRequest(python, torch.version, torchvision.version, cuda)


def _selections(spec: Spec, block: Block) -> Iterator[_Selection]:
    axes = [[(name, version) for version in versions] for name, versions in block.packages]
    for mmcv, chosen in product(block.mmcv, product(*axes)):
        pins = tuple(pin for pin in chosen if pin[1] != NONE and not is_range(pin[1]))
        requirements = BlockRequirements(spec, block, chosen)
        needs = requirements.needs()
        stack_in_id = stack = resolve_stack(NONE if is_range(mmcv) else mmcv, pins)
        if is_range(mmcv) or (mmcv == AUTO and needs and not stack.mmcv):
            stack = with_needs(mmcv, pins, needs)
        own = {*dict(stack.pins()), *_DECIDED_BY_THE_CELL}
        required = {it.name: exact(it) for it in needs if packages.main_name(it.name) not in own}
        all_pins = (*stack.pins(), *((name, it) for name, it in required.items() if it))
        required |= dict.fromkeys(name for name in requirements.from_makers() if name not in own)
        compiled = tuple(
            (name, it or "*") for name, it in required.items() if packages.get(name).build.kernels == "built"
        )
        unknown = requirements.unknown_limits(all_pins)
        yield _Selection(stack, stack_in_id, requirements, all_pins, compiled, unknown)


def _cell(
    block: Block,
    request: RuntimeRequest,
    runtime: Runtime,
    selection: _Selection,
    mmcv_ops: str,
    other_ops: str,
    gpus: tuple[GpuModel, ...],
) -> Cell:
    settings, stack = block.settings, selection.stack
    asked_ops = other_ops if mmcv_ops == AUTO else mmcv_ops

    def ops_of(runtime: Runtime, stack: Stack) -> ops.Ops:
        return ops.choose(asked_ops, stack.mmcv, runtime.torch, runtime.cuda, gpus, settings.devel_image)

    def id_of(runtime: Runtime, stack: Stack) -> str:
        shown = stack if selection.stack_in_id is selection.stack else Stack(None, stack.packages)
        return ids.cell_id(runtime, shown, settings, ops_of(runtime, stack), other_ops)

    mmcv_build, has_cpu_ops = ops_of(runtime, stack), "cpu" in (other_ops, runtime.cuda)
    taken, (usable, unsupported) = selection.requirements.for_cell(runtime, stack), rules.split_gpus(gpus)
    compiled = () if has_cpu_ops else selection.compiled
    has_own_wheels = taken.project and (taken.project.find_links or taken.project.indexes)
    may_skip_nvcc = has_cpu_ops or other_ops == "prebuilt" or (has_own_wheels and other_ops == AUTO)
    pins = (*selection.pins, *compiled, *([rules.NO_NVCC] if may_skip_nvcc else ()))
    objections = rules.objections(runtime, stack, pins, usable)
    if has_cpu_ops:
        objections += rules.without_cpu_ops(stack.packages)
    nearest, notes = None, []
    if unsupported and not usable:
        objections = unsupported
    elif objections:
        near, others = nearest_cell(
            runtime, Stack(stack.mmcv, stack.packages + compiled), usable, has_cpu_ops
        )
        other = (near, Stack(others.mmcv, tuple(pin for pin in others.packages if pin not in compiled)))
        nearest = id_of(*other) if other != (runtime, stack) else None
        notes += [f"in the nearest cell, {doubt}" for doubt in ops_of(*other).doubts]
    else:
        if request.python not in (AUTO, minor(request.python)):
            notes.append(f"Python {request.python} is taken as {runtime.python}: the lock picks the patch")
        notes += [*unsupported, *rules.notes(runtime, stack, pins, usable)]
        notes += [*mmcv_build.notes, *mmcv_build.doubts, *taken.notes]
        notes += () if has_cpu_ops else selection.unknown_limits
        notes += rules.outside_limits(selection.pins, runtime)
    is_derived = {
        "torchvision": request.torchvision == AUTO,
        "mmcv_ops": asked_ops == AUTO,
        "devel_image": not (mmcv_build.devel_image and settings.devel_image),
    }
    former = ids.former_runtime(runtime)
    return Cell(
        id=id_of(runtime, stack),
        **runtime._asdict(),
        **stack._asdict(),
        torch_source=torch_source(runtime.torch, runtime.cuda),
        mmcv_ops=mmcv_build.kind,
        mmcv_fallback=mmcv_build.fallback,
        base_image=settings.base_image,
        resolve_as_of=settings.resolve_as_of,
        project=taken.project,
        project_without_secrets=_without_secrets(taken.project),
        trees=taken.trees,
        ops=None if other_ops == AUTO else cast("OpsKind", other_ops),
        targets=() if runtime.cuda == "cpu" else compile_targets(runtime.torch, runtime.cuda, gpus),
        nvcc_image=settings.devel_image or (facts.devel_image(runtime.cuda) if runtime.cuda else None),
        derived=tuple(name for name in is_derived if is_derived[name]),
        former_id=ids.cell_id(former, selection.stack_in_id, settings, mmcv_build, other_ops)
        if former
        else None,
        needs_gpu=block.needs_gpu,
        status="impossible" if objections else "possible",
        reason="; ".join(objections) or None,
        nearest=nearest,
        notes=tuple(notes),
    )


@lru_cache(maxsize=256)
def _without_secrets(project: Project | None) -> Project | None:
    """``None`` if it holds no secret."""
    cleaned = project and project_without_secrets(project)
    return cleaned if cleaned != project else None

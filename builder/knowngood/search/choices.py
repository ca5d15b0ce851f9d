"""The cells that ``find`` may try: the matrix's, with the varied packages' releases, and their remedies."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, product

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.core.versions import distance, nearest_first, parsed
from knowngood.facts import packages
from knowngood.facts.gpus import find_gpu, gpu_mismatches
from knowngood.facts.packages import is_in_range
from knowngood.matrix.parse.model import AUTO, NONE, is_range
from knowngood.project.overrule import exact
from knowngood.search import blocks
from knowngood.search.fixes import VersionFix
from knowngood.search.moves import Moves
from knowngood.search.space import Candidate, SearchSpace


def pins(cell: Cell) -> dict[str, str]:
    own = {name: getattr(cell, name) for name in blocks.OWN_KEYS}
    return {name: version for name, version in own.items() if version not in (None, AUTO)} | dict(
        cell.packages
    )


class Candidates:
    def __init__(self, space: SearchSpace, only: Sequence[str], vary: Sequence[str], gpu: str | None) -> None:
        self._space, self._vary = space, vary
        self._own = newest_first(space.of_matrix(only))
        moved = [_for_gpu(space, each, gpu) for each in self._own] if gpu else self._own
        self._least_change = moved != self._own
        """Whether some cells are too old for the GPU, so that the user wants the nearest that is not."""
        if self._least_change:
            self._own = sorted(moved, key=lambda each: parsed(each.cell.torch))
        for name in vary:
            if not any(self._axis(each, name) != [NONE] for each in self._own):
                raise InputError(f"--vary {name}: every cell sets it to none")

    def in_order(self) -> Iterator[Candidate]:
        """By torch, then by the varied packages in their order, then as ``pick`` orders cells."""
        for _, same_torch in groupby(self._own, key=lambda each: each.cell.torch):
            varied = [
                (versions, base)
                for base in same_torch
                for versions in product(*(self._ranked(base, name) for name in self._vary))
            ]
            for versions, base in sorted(varied, key=lambda each: [rank for rank, _ in each[0]]):
                block = base.block
                for name, (_, version) in zip(self._vary, versions, strict=True):
                    block = blocks.with_version(block, name, version)
                yield from filter(None, [self._space.candidate(block, base.origin)])

    def _ranked(self, base: Candidate, name: str) -> list[tuple[tuple[int, ...], str]]:
        """Each release with its sort key: newest first, but a pin comes first, and newer releases last."""
        pin, axis = self._pin(base, name), self._axis(base, name)
        if pin and self._least_change:
            return [(distance(pin, version), version) for version in axis]
        ranked = []
        for position, version in enumerate(axis):
            is_newer = bool(pin) and parsed(version) > parsed(pin)
            parts = (*parsed(version).release, 0, 0, 0)[:4]
            ranked.append(((is_newer, *(it if is_newer else -it for it in (*parts, position))), version))
        return ranked

    def _axis(self, base: Candidate, name: str) -> list[str]:
        """The releases in the package's range. A pin is no range."""
        (asked,) = blocks.values_of(base.block, name)
        if asked == NONE:
            return [NONE]
        allowed = self._allowed(base, name)
        listed = self._space.releases(name, base.cell)
        found = [it.version for it in listed if it.is_regular and is_in_range(it.version, allowed)]
        if not found:
            said = f"no release of {name} in {allowed}" if listed else f"no {name}"
            raise InputError(f"--vary {name}: the package index has {said}")
        return found

    def _pin(self, base: Candidate, name: str) -> str | None:
        (asked,) = blocks.values_of(base.block, name)
        if asked != AUTO and not is_range(asked):
            return asked
        needs = base.cell.project.needs if base.cell.project else ()
        return next(filter(None, (exact(need) for need in needs if need.name == name)), None)

    def _allowed(self, base: Candidate, name: str) -> str:
        """The range that the user has given, in the block or else in the requirements. A pin is none."""
        ranges = [each for each in blocks.values_of(base.origin, name) if is_range(each)]
        (own,) = blocks.values_of(base.block, name)
        if is_range(own) or len(ranges) == 1:
            stated = own if is_range(own) else ranges[0]
            return "" if stated == "*" or (stated.startswith("==") and "*" not in stated) else stated
        files = [file for _, file in base.block.project.requirements]
        lines = [need for file in files for _, need in (*file.needs, *file.constraints)]
        lines += [need for local in self._space.spec.locals.values() for need in local.needs]
        named = (
            it for it in lines if packages.main_name(it.name) == name and not it.marker and not exact(it)
        )
        return ",".join(need.versions for need in named) if own == AUTO else ""

    def remedied(self, candidate: Candidate, fixes: Sequence[VersionFix]) -> Candidate | None:
        """A remedy may replace a pin. It never leaves a range, and never moves Python, torch or CUDA."""
        block, cell = candidate.block, candidate.cell
        for name in dict.fromkeys(fix.name for fix in fixes):
            wanted = ",".join(fix.wanted for fix in fixes if fix.name == name)
            listed = [each for each in blocks.values_of(candidate.origin, name) if each[0].isdigit()]
            is_on_axis = name in self._vary or any(is_in_range(each, wanted) for each in listed)
            if name in blocks.RUNTIME or is_on_axis:
                return None
            allowed = f"{wanted},{self._allowed(candidate, name)}"
            usable = [
                each.version
                for each in self._space.releases(name, cell)
                if each.is_regular and is_in_range(each.version, allowed) and each.suits(cell.python)
            ]
            was = next(fix.found for fix in reversed(fixes) if fix.name == name)
            if not usable:
                return None
            block = blocks.with_version(block, name, nearest_first(was, usable)[0])
        return self._space.candidate(block, candidate.origin)


def refusals(cell: Cell) -> list[VersionFix]:
    """The ranges that the cell's packages demand of its other pins, as mmdet does of mmcv."""
    own, found = pins(cell), []
    for name, version in own.items():
        package = packages.get(name)
        for other in package.refused(version, own):
            wanted = package.bounds(version)[other]
            found.append(VersionFix(f"{name} {version} refuses it", other, wanted, own[other], cell.id))
    return found


def _for_gpu(space: SearchSpace, candidate: Candidate, gpu: str) -> Candidate:
    """The nearest cell whose torch serves the GPU, with the pins that its Python makes move."""
    cell, moves = candidate.cell, Moves(space, candidate, gpu)
    if not gpu_mismatches(cell.torch, cell.cuda, sm=find_gpu(gpu).sm) or not (runtime := moves.for_gpu(gpu)):
        return candidate
    block, edits = candidate.block, [*moves.to_runtime(runtime)]
    if runtime.python != cell.python:
        edits += [edit for change in moves.wheels_for(runtime.python) for edit in change.edits]
    for edit in edits:
        block = blocks.with_version(block, edit.key[-1], edit.after.removeprefix("==="))
    return space.candidate(block, candidate.origin) or candidate


def newest_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: _newness(each.cell), reverse=True)


def _newness(cell: Cell) -> tuple[object, ...]:
    versions = [parsed(getattr(cell, name)) for name in ("torch", "mmcv", "cuda", "python", "torchvision")]
    has_gpu_ops = "cpu" not in (cell.ops, cell.mmcv_ops)
    return versions, has_gpu_ops, [(name, parsed(version)) for name, version in cell.packages]

"""Tries one cell of the matrix with the changes that ``repair`` asks for, and writes the proven ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.core.errors import HostError, InputError
from knowngood.core.model import Cell, Plan
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.table import load_table
from knowngood.explain.missing import missing_in
from knowngood.facts.gpus import find_gpu, gpu_name
from knowngood.flow.prober import Prober
from knowngood.matrix.parse import parse_spec
from knowngood.matrix.parse.model import NONE, Block
from knowngood.matrix.plan import ids, plan_of, plan_text
from knowngood.matrix.plan.expand import Planner
from knowngood.recipe.render import render
from knowngood.recipe.stored import write_recipe
from knowngood.search import blocks
from knowngood.search.code import Code
from knowngood.search.descent import Failure
from knowngood.search.edits import Change, Edit, MatrixText
from knowngood.search.find import CellTester, Goal
from knowngood.search.fixes import Versions
from knowngood.search.moves import Moves
from knowngood.search.remedies import Remedies, signature
from knowngood.search.repair import Changes
from knowngood.search.space import Candidate, SearchSpace
from knowngood.trials.system import missing_packages


class NeedsInstall(Exception):
    """A folder takes its system libraries from the host, which lacks these Debian packages."""

    def __init__(self, changes: Changes, names: str) -> None:
        super().__init__(names)
        self.changes, self.names = changes, names


class _Edited(NamedTuple):
    text: str
    plan: Plan
    candidate: Candidate | None
    """``None`` if the matrix excludes it, or is not valid."""


class Fixer:
    def __init__(
        self,
        space: SearchSpace,
        prober: Prober,
        goal: Goal,
        matrix: MatrixText,
        start: Candidate,
        gpu: str | None,
    ) -> None:
        self._space, self._prober, self._goal, self._matrix = space, prober, goal, matrix
        self._start, self._gpu = start, gpu
        self._moves = Moves(space, start, gpu)
        self._position = space.spec.blocks.index(start.origin)
        self._tester, self._code = CellTester(space, prober, goal), Code(space.plan.file)
        self._edited: dict[str, _Edited] = {}
        self._locked: dict[str, Versions | Failure] = {}
        self._tested: dict[str, Failure | None] = {}
        self._last: Changes = ()
        self._checks_first = [check.name for check in space.plan.smoke.checks if check.required]

    def text(self, changes: Changes) -> str:
        net = self.net(changes)
        return self._matrix.edited(self._position, net) if net else self._matrix.text

    def net(self, changes: Changes) -> list[Change]:
        """One for each key, or each item that a list gains, from the user's own value to the last one."""
        found: dict[tuple[str, ...], Change] = {}
        for change in changes:
            for edit in change.edits:
                found[edit.place] = change._replace(edits=(self._from_start(edit),))
                if self._is_as_written(edit):
                    del found[edit.place]
        return [*found.values()]

    def _from_start(self, edit: Edit) -> Edit:
        if edit.key == ("resolve_as_of",):
            return edit._replace(before=self._start.cell.resolve_as_of)
        is_version = edit.is_in_block and not edit.adds_item
        return edit._replace(before=self._moves.edit(edit.key[-1], "*").before) if is_version else edit

    def _is_as_written(self, edit: Edit) -> bool:
        (own,) = blocks.values_of(self._start.block, edit.key[-1])
        has_label = edit.key == ("torch",) and any(build.cuda for build in self._start.origin.torch)
        return edit.is_in_block and blocks.typed(own) == edit.after and not has_label

    def cell(self, changes: Changes) -> Cell:
        return (self._edit(changes).candidate or self._start).cell

    def _edit(self, changes: Changes) -> _Edited:
        """The cell comes from the edited text, so what is tested is exactly what would be written."""
        if (text := self.text(changes)) not in self._edited:
            file, edits = self._matrix.file, [change.edits[0] for change in self.net(changes)]
            try:
                spec = parse_spec(_readable(text), file)
            except InputError:  # A name from a log may be none that a matrix can hold.
                return _Edited(text, self._space.plan, None)
            block = self._same_cell(spec.blocks[self._position], edits)
            found = self._space.candidate(block, spec.blocks[self._position])
            cell = Planner(replace(spec, blocks=())).preview(block)
            if found and cell and (outside := [edit for edit in edits if not edit.is_in_block]):
                name = ids.with_suffix(
                    found.cell.id, repr((outside, blocks.as_toml(block, self._space.spec)))
                )
                found = found._replace(cell=replace(cell, id=name, former_id=None), is_listed=False)
            self._edited[text] = _Edited(text, plan_of(spec, file, ()), found)
        return self._edited[text]

    def _same_cell(self, origin: Block, edits: Sequence[Edit]) -> Block:
        """Of the edited block's cells, the one with the edits' values, and otherwise the start's."""
        start = self._start.block
        wanted = {
            name: blocks.values_of(start, name)[0] for name in (*blocks.OWN_KEYS, *dict(start.packages))
        }
        wanted |= {edit.key[-1]: edit.after for edit in edits if edit.is_in_block}

        def likeness(block: Block) -> int:
            values = ((blocks.values_of(block, name)[0], it) for name, it in wanted.items())
            same_ops = (block.ops, block.mmcv_ops) == (start.ops, start.mmcv_ops)
            return same_ops + sum(it in (own, blocks.typed(own)) for own, it in values)

        return max(blocks.singles(origin), key=likeness)

    def for_gpu(self) -> Changes | None:
        """What has to change for the GPU before anything is tried. ``None`` if no torch serves it."""
        if self._gpu is None:
            return ()
        moves, model = self._moves, find_gpu(self._gpu)
        if (runtime := moves.for_gpu(self._gpu)) is None:
            return None
        name, changes = gpu_name(model.name, model.sm), []
        if edits := moves.to_runtime(runtime):
            reason = f"torch {runtime.torch} with CUDA {runtime.cuda} is the nearest with kernels for {name}"
            changes.append(Change(edits, reason, needed_with={}))
        if runtime.python != moves.cell.python:
            changes += moves.wheels_for(runtime.python)
        listed = self._space.spec.gpus
        if listed and model.sm not in (find_gpu(each).sm for each in listed):
            edit = Edit(("gpus",), None, self._gpu)
            changes.append(Change((edit,), f"what is compiled needs kernels for {name}", needed_with={}))
        return tuple(changes)

    def cpu_only_ops(self, changes: Changes) -> str | None:
        """Why the cell cannot run on a GPU, although its torch can."""
        cell = self.cell(changes)
        lock = self._tester.locks.get(cell.id)
        without = [name for name, archs in (lock.kernels() if lock else {}).items() if not archs]
        return cpu_ops_reason(cell) or (f"it has no CUDA ops of {', '.join(without)}" if without else None)

    def optional_failures(self, changes: Changes) -> list[str]:
        """The user's checks that fail in this cell, and need not pass."""
        (row,) = load_table(replace(self._edit(changes).plan, cells=(self.cell(changes),), found=())).cells
        return [*dict.fromkeys(it.name for it in row.checks if it.user and it.status == "failed")]

    def lock(self, changes: Changes) -> Versions | Failure:
        text, plan, candidate = self._edit(changes)
        if text not in self._locked:
            self._prober.use(plan)
            if candidate is None:
                self._locked[text] = Failure("the matrix excludes it, or cannot hold it")
            else:
                self._locked[text] = self._tester.objection(candidate) or self._tester.lock(candidate)
        return self._locked[text]

    def test(self, changes: Changes) -> Failure | None:
        if (text := self.text(changes)) not in self._tested:
            self._announce(changes)
            locked = self.lock(changes)
            failure = locked if isinstance(locked, Failure) else self._run(changes)
            self._tested[text] = failure and failure._replace(signature=signature(failure))
        return self._tested[text]

    def _announce(self, changes: Changes) -> None:
        def said(some: Changes, but: Changes) -> str:
            edits = (edit for change in some if change not in but for edit in change.edits)
            return ", ".join(f"{'.'.join(edit.key)} = {edit.after}" for edit in edits)

        added, dropped = said(changes, self._last), said(self._last, changes)
        parts = filter(None, (added and f"with {added}", dropped and f"without {dropped}"))
        self._prober.say(f"round {len(self._tested) + 1}: {'; '.join(parts) or 'the matrix as it is'}")
        self._last = changes

    def _run(self, changes: Changes) -> Failure | None:
        _, plan, candidate = self._edit(changes)
        assert candidate
        self._prober.use(plan)
        try:
            failure = self._tester.test(candidate, self._checks_first)
        except HostError as error:
            # In a folder a missing library is the host's fault, and the matrix should name it all the same.
            lacking = [each for each in missing_in(error.excerpt) if each.kind == "library"]
            if self._prober.backend.subject != "folder" or not lacking:
                raise
            for _ in self.remedies(changes, Failure(error.message, (), "check", lacking[0].line)):
                pass
            raise
        if failure is None:
            self._prober.keep(candidate.cell)
        elif failure.check:
            self._checks_first = [failure.check]
        return failure

    def reading(self, changes: Changes, failure: Failure) -> Remedies:
        _, plan, candidate = self._edit(changes)
        moves = Moves(self._space, candidate or self._start, self._gpu)
        lock = self._tester.locks.get(moves.cell.id) if failure.stage in ("build", "check") else None
        return Remedies(failure, moves, lock, self._space, self._code, plan.smoke)

    def remedies(self, changes: Changes, failure: Failure) -> Iterator[Sequence[Change]]:
        for remedy in self.reading(changes, failure):
            apt = [edit.after for change in remedy for edit in change.edits if edit.key == ("apt",)]
            if self._prober.backend.subject == "folder" and (names := missing_packages(apt)):
                project = self.cell(changes).project
                is_named = project and set(apt) <= set(project.apt)
                raise NeedsInstall(changes if is_named else (*changes, *remedy), names)
            if self.text((*changes, *remedy)) != self.text(changes):
                yield remedy

    def is_final(self, changes: Changes, failure: Failure) -> bool:
        reading = self.reading(changes, failure)
        # A package is dropped only if it cannot be installed, so it is no use to ask for it again.
        dropped = [edit.key[-1] for change in changes for edit in change.edits if edit.after == NONE]
        return reading.is_final or reading.unfound_package in dropped

    def write(self, changes: Changes) -> tuple[Cell, Failure | None]:
        """Writes the file, and proves its own cell with the lock that passed.

        That cell may have another id than the one which passed, and results are stored by id.
        """
        text, _, passed = self._edit(changes)
        assert passed
        self._matrix.write(text)
        plan = plan_text(_readable(text), self._matrix.file)
        cell = next(each for each in plan.cells if each.inputs() == passed.cell.inputs())
        if cell.id == passed.cell.id:
            return cell, None
        self._prober.say(f"wrote {self._matrix.file}; testing its cell {cell.id} with the same lock")
        write_recipe(plan.recipes_dir / cell.id, render(cell, self._tester.locks[passed.cell.id]))
        self._prober.use(plan)
        tester = CellTester(self._space, self._prober, self._goal._replace(max_builds=None))
        failure = tester.test(passed._replace(cell=cell, is_listed=False))
        self._prober.keep(cell)
        return cell, failure


def _readable(text: str) -> str:
    """As ``read_text`` gives it: a byte that is no UTF-8 becomes the replacement character."""
    return text.encode(errors="surrogateescape").decode(errors="replace")

"""From a plan and its results to the table."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

from msgspec.structs import replace

from knowngood.core.migration import FIRST_VERSION
from knowngood.core.model import FOUND, LEVELS, Cell, Level, Plan, Status, SubjectKind, is_gpu_level
from knowngood.core.redact import redactor
from knowngood.core.text import printable
from knowngood.core.versions import numbers
from knowngood.evidence import carry, early_stop
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.found import cell_of
from knowngood.evidence.gather import check_statuses, gather_evidence, logs_of_failures
from knowngood.evidence.hardware import why_no_gpu
from knowngood.evidence.history import History
from knowngood.evidence.model import WORKING, CellEvidence, Evidence, Row, Table
from knowngood.evidence.record import Result
from knowngood.evidence.redaction import without_secrets
from knowngood.evidence.store import Records, reader
from knowngood.evidence.verdict import NOT_YET, Query, Verdict, for_subject, required_lack, verdict
from knowngood.facts.gpus import find_gpu
from knowngood.recipe.lock.model import ProjectLock
from knowngood.recipe.stored import stored_recipe, why_no_recipe
from knowngood_smoke import catalogue


def load_table(
    plan: Plan,
    records_of: Callable[[Collection[str]], Records] | None = None,
    included: Iterable[Result] = (),
) -> Table:
    """The table of the results beside the matrix file, or of those that ``records_of`` gives for a cell.

    The ``found`` rows come last. ``included`` holds further results for those.
    """
    records_of = records_of or reader(plan.results_dir)
    criteria = PassCriteria.of(plan.smoke, plan.folder)
    rows = []
    for cell in plan.cells:
        if cell.status == "impossible":
            rows.append(_bare_row(cell, "impossible"))
            continue
        records = records_of(cell.ids)
        recipe = stored_recipe(plan.recipes_dir, cell)
        why = None if recipe else why_no_recipe(plan.recipes_dir, cell)
        history = History(cell, recipe, records, criteria, why)
        rows.append(_safe_to_show(row_of(plan, history), plan, records.results))

    further: dict[str, list[Result]] = {path.name: [] for path in plan.results_dir.glob(f"{FOUND}*")}
    for result in included:
        further.setdefault(result.cell, []).append(result)
    for name in sorted(name for name in further if any(fnmatchcase(name, glob) for glob in plan.found)):
        stored = records_of([name])
        if results := [*stored.results, *further[name]]:
            row = _found_row(plan, name, Records(results, stored.damaged), criteria)
            rows.append(_safe_to_show(row, plan, results))
    return Table(cells=rows)


def _found_row(plan: Plan, name: str, records: Records, criteria: PassCriteria) -> Row:
    """An environment that knowngood did not make. It may be gone, so it needs only the checks of its time."""
    release = max((result.knowngood or FIRST_VERSION for result in records.results), key=numbers)
    cell, first = cell_of(name, records.results), records.results[0]
    then = dataclasses.replace(criteria, release=release)
    row = row_of(replace(plan, gpus=()), History(cell, None, records, then))
    levels = {item.level for item in row.evidence if item.status == "passed"}
    later = {check for level in levels for check in criteria.expected(level, first.versions)}
    later -= {check for level in levels for check in then.expected(level, first.versions)}
    notes = [*row.notes, *([f"found in the image {first.image.tag}"] if first.image else [])]
    if later:
        notes.append(f"tested by knowngood {release}, which lacked these checks: {', '.join(sorted(later))}")
    return replace(row, subject="found", installed=first.installed, notes=notes)


def _safe_to_show(row: Row, plan: Plan, results: list[Result]) -> Row:
    """The row without digests of secrets, or the secrets and index URLs that older results hold."""
    env = {pair for result in results for pair in result.settings.env.items()}
    if not env and not any(result.problem and result.stage != "smoke" for result in results):
        return row
    return without_secrets(row, redactor(plan.indexes, env.union(plan.smoke.env)))


def _bare_row(cell: Cell, status: Status) -> Row:
    return Row(
        id=cell.id,
        python=cell.python,
        torch=cell.torch,
        torchvision=None if cell.torchvision == "auto" else cell.torchvision,
        cuda=cell.cuda,
        mmcv=cell.mmcv,
        packages=dict(cell.packages),
        status=status,
        reason=cell.reason,
        image=None,
        levels=dict.fromkeys(LEVELS, status),
        evidence=[],
        checks=[],
        mmcv_ops=cell.mmcv_ops,
        settings=_settings(cell),
        extras=_extras(cell),
        nearest=cell.nearest,
        notes=list(cell.notes),
        existing=cell.image,
    )


def _settings(cell: Cell) -> dict[str, str]:
    """The keys of the cell's block that are not left to the planner."""
    if cell.image:
        return {"interpreter": cell.interpreter} if cell.interpreter else {}
    keys = {"torchvision": None if cell.torchvision else "none", "mmcv_ops": cell.mmcv_ops, "ops": cell.ops}
    keys["resolve_as_of"] = None if cell.resolve_as_of == "era" else cell.resolve_as_of
    return {key: value for key, value in keys.items() if value and key not in cell.derived}


def _extras(cell: Cell) -> dict[str, list[str]]:
    if not cell.project:
        return {}
    named = {*cell.project.ranged, *dict(cell.packages)}
    needs = [need for need in cell.project.needs if need.name in named and not need.source]
    return {
        name: sorted({extra for need in needs if need.name == name for extra in need.extras})
        for name in sorted({*cell.project.ranged, *(need.name for need in needs if need.extras)})
    }


def row_of(plan: Plan, history: History) -> Row:
    """The row of one possible cell. A lock or build that left no image decides its status."""
    row = _without_evidence(history)
    held = early_stop.not_started(history.shown, plan.smoke.levels)
    untested = {level: held.get(level) or _untested(plan, history, row, level) for level in LEVELS}
    if unreached := early_stop.unreached(history.shown):
        row = replace(row, unreached=unreached, notes=[*row.notes, *early_stop.notes(unreached)])
    if carried := carry.by_level(history.shown):
        row = replace(row, carried=carried, notes=[*row.notes, carry.note(carried)])
    cell, tests = gather_evidence(
        [early_stop.saying_why(test, held) for test in history.shown] if held else history.shown,
        history.criteria,
        required=row.required,
        is_cpu_build=row.cuda == "cpu",
        untested=untested,
        reference=history.reference,
    )
    found = verdict(cell, Query())
    culprit = next(
        (test for item, test in zip(cell.tests, tests, strict=True) if item is found.culprit), None
    )
    excerpt, log = (culprit.conclusion.excerpt, culprit.result.log) if culprit else ("", None)
    if cell.required:
        cell = replace(cell, tests=[_without_unproven_image(cell, item) for item in cell.tests])
    row = showing(row, cell, found)
    stage = history.obstacle
    if stage and stage.problem and (stage.problem.status != "not-run" or row.status == "not-run"):
        row = replace(row, status=stage.problem.status, reason=stage.problem.reason)
        excerpt, log = stage.problem.excerpt, stage.log
    return replace(
        _with_limits(_with_image(row, history), plan),
        excerpt=printable(excerpt).strip("\n") or None,
        log=f"{plan.results_dir.name}/{log}" if log else None,
        checks=check_statuses(history.shown, history.criteria),
        check_logs={
            name: f"{plan.results_dir.name}/{path}" for name, path in logs_of_failures(history.shown).items()
        },
    )


def showing(row: Row, cell: CellEvidence, found: Verdict) -> Row:
    """The row with this evidence and this verdict on it."""
    return replace(
        row,
        status=found.status,
        reason=found.reason,
        evidence=cell.tests,
        levels=cell.levels,
        level_reasons=cell.level_reasons,
    )


def row_for_subject(row: Row, subject: SubjectKind) -> Row:
    """The row as it is if only this subject's passes count."""
    cell = for_subject(row.cell_evidence, subject)
    return row if len(cell.tests) == len(row.evidence) else showing(row, cell, verdict(cell, Query()))


def _without_evidence(history: History) -> Row:
    """The row without its evidence. Only the lock and the image know what the plan left open."""
    cell, recipe = history.cell, history.recipe
    lock = recipe.lock if recipe else None
    versions = next((result.versions for result in history.current if result.versions), {})
    static = next((result.static for result in history.current if result.static), None)
    ops = (lock and lock.mmcv_ops) or cell.mmcv_ops
    if static and "cpu" in static.ops.values():
        ops = "cpu"
    row = _bare_row(cell, "not-run")
    cuda = cell.cuda or versions.get("cuda")
    others = lock.other_ops() if lock else {}
    has_gpu_ops = cuda != "cpu" and "cpu" not in (ops, *others.values())
    empty = static.without_modules if static else []
    notes = [
        *cell.notes,
        *(lock.notes if lock and lock.own != ProjectLock() else ()),
        *_failed_builds(history),
    ]
    read = next((made for made in history.images.values() if made.interpreter), None)
    if read and read.interpreter:
        row = replace(row, interpreter=read.interpreter.path, installed=read.installed)
        notes += filter(None, [read.interpreter.remark])
    if empty:
        notes.append(f"installed, with no module to import: {', '.join(empty)}")
    return replace(
        row,
        installed=lock.packages() if lock else row.installed,
        ops=others,
        cuda=cuda,
        torchvision=cell.torchvision and versions.get("torchvision", row.torchvision),
        mmcv_ops=ops,
        required=history.criteria.required(versions, has_gpu_ops) if versions else {},
        only_imported=[name for name in catalogue.only_imported(versions) if name not in empty],
        environment=recipe.environment if recipe else None,
        recipe=recipe.hash if recipe else None,
        kernels=static.kernels if static else {},
        notes=notes,
    )


def _untested(plan: Plan, history: History, row: Row, level: Level) -> str:
    if is_gpu_level(level) and (reason := why_no_gpu(row if row.ops or row.existing else history.cell)):
        return reason
    if level not in plan.smoke.levels:
        return "left out of [smoke] levels"
    if history.obstacle:
        return "the image was not tested" if history.cell.image else "no image was built"
    return NOT_YET


def best_content(row: Row) -> str | None:
    """The content of the image that is best proven: on a GPU if any is, and else the newest."""
    passes = verdict(row.cell_evidence, Query(subject="image")).proof or [
        item for item in row.evidence if item.status == "passed" and item.subject == "image"
    ]
    best = max(passes, key=lambda item: (is_gpu_level(item.level), item.time), default=None)
    return best.content if best else None


def _with_image(row: Row, history: History) -> Row:
    """The row with the image that is best proven or, if none has passed, the one last built.

    If a status rests on a folder alone, the row names no image, since that has not earned the status.
    """
    if passes_of_lock_alone(row) or {item.subject for item in row.evidence} == {"folder"}:
        return replace(row, subject="folder")
    if row.status == "failed" and history.obstacle:
        return row
    built = (content for content, made in history.images.items() if made.subject == "image")
    made = history.images.get(best_content(row) or next(built, ""))
    if made is None or made.image is None:
        return row
    return replace(row, image=history.reference(made.image), size=made.image.size or None, recipe=made.recipe)


def _with_limits(row: Row, plan: Plan) -> Row:
    """The row with what its pass does not prove: packages only imported, fast links, and other GPUs."""
    if row.status in WORKING and (note := row.only_imported_note):
        row = replace(row, notes=[*row.notes, note])
    slow = dict.fromkeys(f"{item.level}: {item.slow_path}" for item in row.evidence if item.slow_path)
    row = replace(row, notes=[*row.notes, *slow])
    if row.status != "passed" or row.cuda == "cpu":
        return row
    unproven = [
        name for name in plan.gpus if not verdict(row.cell_evidence, Query(sm=find_gpu(name).sm)).works
    ]
    reason = f"not proven on {', '.join(unproven)}, which `gpus` names" if unproven else None
    return replace(row, unproven_gpus=unproven, reason=reason)


def _failed_builds(history: History) -> list[str]:
    """A note on a failed build that does not decide the status, since an image exists elsewhere."""
    failed = history.failed_stage
    if failed and failed.problem and history.obstacle is not failed:
        return [f"the pushed image stands, but a build failed on {failed.time[:10]}: {failed.problem.reason}"]
    newest_by_host: dict[str, Result] = {}
    for result in history.stages:
        if result.stage == "build" and (result.problem is None or result.problem.status == "failed"):
            newest_by_host.setdefault(result.host.id, result)
    for result in list(newest_by_host.values())[1:]:  # The newest of all has decided the status.
        if result.problem:
            return [f"the build failed on another host on {result.time[:10]}: {result.problem.reason}"]
    return []


def passes_of_lock_alone(row: Row) -> list[Evidence]:
    """The passes in a folder at whose level and GPU no image has passed."""
    passes = [item for item in row.evidence if item.status == "passed"]
    of_images = {(item.level, item.sm) for item in passes if item.subject == "image"}
    return [item for item in passes if item.subject == "folder" and (item.level, item.sm) not in of_images]


def _without_unproven_image(cell: CellEvidence, item: Evidence) -> Evidence:
    """Drops the image of a pass that lacks a required check."""
    if item.status == "passed" and required_lack(cell, Query(level=item.level, driver=item.driver), item):
        return replace(item, image=None)
    return item

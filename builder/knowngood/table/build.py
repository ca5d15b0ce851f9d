"""From a plan and its results to the table."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from knowngood.errors import InputError
from knowngood.model import LEVELS, Cell, Level, MmcvOps, Plan, Status, is_gpu_level
from knowngood.recipes import current_recipe, read_lock
from knowngood.redact import redactor
from knowngood.results.demands import Demands
from knowngood.results.record import Result, Settings
from knowngood.results.store import reader
from knowngood.results.text import printable
from knowngood.results.verdict import Verdict
from knowngood.table.checks import checks_of
from knowngood.table.history import DECISIVE, SUMMARY_ORDER, History, Judged, no_gpu_pass
from knowngood.table.model import Cause, Evidence, Row, Table
from knowngood.table.texts import without_secrets

_NO_SETTINGS = Settings()


def load_table(plan: Plan, *, causes: bool = True) -> Table:
    """The table of the results that lie beside the matrix file."""
    return _table(plan, reader(plan.results_dir), causes)


def build_table(plan: Plan, results: Sequence[Result], *, causes: bool = True) -> Table:
    """Reads the cells' recipes and the user's check files. The order of ``results`` does not matter."""
    by_cell: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_cell[result.cell].append(result)
    return _table(plan, by_cell.__getitem__, causes)


def _table(plan: Plan, results_of: Callable[[str], list[Result]], causes: bool) -> Table:
    demands = Demands.of(plan.smoke, plan.folder)
    recipes_dir = plan.recipes_dir
    rows = []
    for cell in plan.cells:
        if cell.status == "impossible":
            rows.append(_bare_row(cell, "impossible"))
            continue
        results = results_of(cell.id)
        history = History(cell, current_recipe(recipes_dir, cell), results, demands)
        row = _safe_to_show(_row(plan, history, demands), plan, results)
        if causes and row.status in ("failed", "flaky"):
            row = replace(row, cause=_cause(f"{row.excerpt or ''}\n{row.reason}"))
        rows.append(row)
    return Table(cells=rows)


def _safe_to_show(row: Row, plan: Plan, results: list[Result]) -> Row:
    """Results hold digests of secrets. Those of an older knowngood hold the secrets, and indexes' URLs."""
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
        nearest=cell.nearest,
        notes=list(cell.notes),
    )


def _row(plan: Plan, history: History, demands: Demands) -> Row:
    cell = history.cell
    bare = _bare_row(cell, "not-run")
    versions = next((result.versions for result in history.current if result.versions), {})
    cuda = cell.cuda or versions.get("cuda")
    counted = sorted(history.counted, key=_place)
    decisive = [judged for judged in counted if judged.verdict.status in DECISIVE]

    worst: dict[Level, Judged] = {}
    for judged in sorted(counted, key=lambda judged: SUMMARY_ORDER.index(judged.verdict.status)):
        worst.setdefault(judged.result.level or "cpu", judged)
    verdicts = {
        level: _on_gpu(worst[level]) if level in worst else _untested(plan, history, level)
        for level in LEVELS
    }
    summary, decider = _summary(verdicts, worst, history.obstacle, cuda)

    passed = [judged.result for judged in decisive if judged.verdict.status == "passed"]
    proven = max(passed, key=lambda result: (is_gpu_level(result.level or ""), result.time), default=None)
    image = proven.image if proven else next(iter(history.images.values()), None)
    if history.obstacle and history.obstacle.verdict.status == "failed":
        image = None
    static = next((result.static for result in (proven, *history.current) if result and result.static), None)
    log = decider.result.log if decider else None
    return replace(
        bare,
        cuda=cuda,
        torchvision=versions.get("torchvision") if cell.torchvision == "auto" else cell.torchvision,
        status=summary.status,
        reason=summary.reason,
        image=history.reference(image) if image else None,
        size=(image.size or None) if image else None,
        levels={level: verdict.status for level, verdict in verdicts.items()},
        level_reasons={level: verdict.reason for level, verdict in verdicts.items() if verdict.reason},
        evidence=_evidence(counted, history),
        checks=checks_of((judged.result for judged in decisive), demands),
        mmcv_ops="cpu" if static and static.mmcv_ops == "cpu" else _mmcv_ops(plan, history),
        notes=[*cell.notes, *_failed_elsewhere(history)],
        recipe=history.recipe,
        kernels=static.kernels if static else {},
        excerpt=(printable(decider.verdict.excerpt).strip("\n") or None) if decider else None,
        log=f"{plan.results_dir.name}/{log}" if log else None,
    )


def _place(judged: Judged) -> tuple[int, str, str, str, str]:
    result = judged.result
    level = LEVELS.index(result.level or "cpu")
    return level, (result.host.sm or "").zfill(4), result.host.gpu or "", result.time, result.id


def _on_gpu(judged: Judged) -> Verdict:
    """A level speaks for all its GPUs, so its reason names the one that it is about."""
    verdict, gpu = judged.verdict, judged.result.host.gpu
    if gpu and verdict.status in ("failed", "flaky", "error") and is_gpu_level(judged.result.level or ""):
        return replace(verdict, reason=f"on {gpu}: {verdict.reason}")
    return verdict


def _untested(plan: Plan, history: History, level: Level) -> Verdict:
    if is_gpu_level(level) and (reason := no_gpu_pass(history.cell)):
        return Verdict("not-run", reason)
    if level not in plan.smoke.levels:
        return Verdict("not-run", "left out of [smoke] levels")
    return Verdict("not-run", "no image was built" if history.obstacle else "not tested yet")


def _summary(
    verdicts: dict[Level, Verdict], worst: dict[Level, Judged], obstacle: Judged | None, cuda: str | None
) -> tuple[Verdict, Judged | None]:
    """The cell's own status, and the result to show for it if it is a bad one."""
    # Among levels that were not run, one with a record knows more than one without.
    level = min(LEVELS, key=lambda level: (SUMMARY_ORDER.index(verdicts[level].status), level not in worst))
    verdict = verdicts[level]
    if obstacle and SUMMARY_ORDER.index(obstacle.verdict.status) <= SUMMARY_ORDER.index(verdict.status):
        return obstacle.verdict, obstacle
    if verdict.status in ("failed", "flaky", "error"):
        return replace(verdict, reason=f"{level}: {verdict.reason}"), worst[level]
    on_gpu = any(found.status == "passed" for level, found in verdicts.items() if is_gpu_level(level))
    if verdict.status == "passed" and cuda != "cpu" and not on_gpu:
        return Verdict("cpu-only", f"passed on CPU, with no GPU evidence: {verdicts['gpu'].reason}"), None
    return verdict, None


def _evidence(counted: list[Judged], history: History) -> list[Evidence]:
    """Hosts that found the same thing about the same image share the newest entry."""
    entries: dict[object, Evidence] = {}
    for judged in counted:
        result, verdict, host = judged.result, judged.verdict, judged.result.host
        level = result.level or "cpu"
        gpu = is_gpu_level(level)
        if verdict.status == "not-run" and not (gpu and host.sm):
            continue
        entry = Evidence(
            level=level,
            gpu=host.gpu if gpu else None,
            sm=host.sm if gpu else None,
            gpu_count=host.gpu_count if gpu else 0,
            hosts=host.machines,
            simulated=host.machines < host.nodes,
            driver=host.driver if gpu else None,
            status=verdict.status,
            reason=verdict.reason,
            image=history.reference(result.image) if result.image else None,
            content=result.image.content if result.image else None,
            recipe=result.recipe,
            time=result.time,
            settings=None if result.settings == _NO_SETTINGS else result.settings,
        )
        hardware = (entry.gpu, entry.sm, entry.gpu_count, entry.hosts, entry.driver)
        entries[level, hardware, entry.status, entry.content] = entry
    return list(entries.values())


def _mmcv_ops(plan: Plan, history: History) -> MmcvOps | None:
    """Only the lock knows whether a prebuilt wheel gave way to a source build."""
    cell = history.cell
    try:
        lock = read_lock(plan.recipes_dir, cell) if cell.mmcv_fallback and history.recipe else None
    except InputError:
        lock = None
    return (lock and lock.mmcv_ops) or cell.mmcv_ops


def _failed_elsewhere(history: History) -> list[str]:
    """A later build shows that the recipe builds, but not that it does so on the host where it failed."""
    last: dict[str, Result] = {}
    for result in history.current:
        if result.stage == "build" and (result.problem is None or result.problem.status == "failed"):
            last.setdefault(result.host.id, result)
    return [
        f"the build failed on another host on {result.time[:10]}: {result.problem.reason}"
        for result in list(last.values())[1:]
        if result.problem
    ][:1]


@functools.lru_cache(maxsize=1024)
def _cause(text: str) -> Cause | None:
    from knowngood.explain import diagnose  # Only a table with a failure pays for the catalogue.

    for finding in diagnose(text):
        return Cause(cause=finding.cause, blame=finding.blame, fix=finding.fix)
    return None

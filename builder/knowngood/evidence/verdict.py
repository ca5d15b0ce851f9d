"""The one verdict. The table, ``pick``, the push, ``check`` and the page all call ``verdict``.

It reads only a cell's evidence. A row holds all of that, so a published table gives the same verdicts as
the results behind it.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import ALL_LEVELS, LEVELS, Level, Status, SubjectKind, is_gpu_level
from knowngood.core.versions import numbers
from knowngood.evidence.hardware import CPU_BUILD, is_same_driver
from knowngood.evidence.model import TROUBLE, WORKING, CellEvidence, Evidence

_ORDER: tuple[Status, ...] = (*TROUBLE, "passed", "cpu-only", "stale", "not-run", "impossible")
NOT_YET = "not tested yet"
OF_ANOTHER_SUBJECT = {
    "image": "tested only as an image, which proves nothing about a folder",
    "folder": "tested only in a folder, which proves the lock and no image",
    "found": "tested as found, which proves neither an image nor a lock",
}
_NEEDING_MORE_HARDWARE = ("multi-node-cpu", "multi-gpu", "multi-node-gpu")
"""A host may be unable to run these, so a required check's pass at another level can stand in."""


class Query(Struct, frozen=True, kw_only=True):
    """What a verdict is about. With nothing set, it is the whole cell on all that it was tested on."""

    level: Level | None = None
    """If set, trouble at other levels does not count."""
    sm: str | None = None
    cpu: bool = False
    """On a host with no GPU, so that nothing that happened on a GPU counts."""
    driver: str | None = None
    content: str | None = None
    """Only this image's passes count. Trouble counts from any image of the cell."""
    subject: SubjectKind | None = None
    """Only this subject's passes count. See ``for_subject``."""


class Verdict(Struct, frozen=True):
    """The status of a cell for one query."""

    status: Status
    reason: str | None = None
    proof: list[Evidence] = []
    """The passes that a working verdict rests on, newest first."""
    culprit: Evidence | None = None
    """The failure, error or doubt that decided it."""

    @property
    def works(self) -> bool:
        return self.status in WORKING


def verdict(cell: CellEvidence, query: Query) -> Verdict:
    """The cell's status for what is asked. Trouble is looked for first, and only then a pass."""
    if cell.obstacle:
        return Verdict(*cell.obstacle)
    if query.subject:
        cell = for_subject(cell, query.subject)
    if query.sm and cell.is_cpu_build:
        return Verdict("not-run", CPU_BUILD)
    if (worst := decisive_item(_against(query, cell.tests))) is not None:
        return Verdict(worst.status, f"{worst.level}: {described(worst)}", culprit=worst)

    if query.cpu or (query.level and not is_gpu_level(query.level)):
        return _on_cpu(cell, query)
    sms = [query.sm] if query.sm else dict.fromkeys(item.sm for item in cell.tests if item.sm)
    verdicts = [_on(cell, query, sm) for sm in sms]
    if proof := [item for each in verdicts for item in each.proof]:
        return Verdict("passed", proof=proof)

    # No GPU has a pass. What is left is to say why, or to fall back on the CPU.
    level = query.level or "gpu"
    untested = Verdict(cell.levels.get(level, "not-run"), cell.level_reasons.get(level))
    on_gpu = min(verdicts, key=lambda each: _ORDER.index(each.status), default=untested)
    if on_gpu.works:
        on_gpu = Verdict("not-run", "no evidence shows its pass")
    if query.sm or query.level:
        return on_gpu
    on_cpu = _on_cpu(cell, query)
    if on_cpu.status == "cpu-only":
        return Verdict("cpu-only", f"passed on CPU, with no GPU evidence: {on_gpu.reason}", on_cpu.proof)
    cpu_evidence = (item for item in cell.tests if not is_gpu_level(item.level))
    if on_cpu.status == "not-run" and not _has(cpu_evidence, "passed") and not cell.is_cpu_build:
        # The CPU was never tried, so what a host with a GPU reported is the more useful reason.
        return on_gpu if verdicts or on_gpu.status != "not-run" else on_cpu
    return on_cpu


def for_subject(cell: CellEvidence, subject: SubjectKind) -> CellEvidence:
    """The evidence without the passes and host errors of other subjects.

    Their failures and doubts stay: an image and a folder hold the same wheels, so a failure in one is a
    reason to hand out neither.
    """
    kept = [
        item
        for item in cell.tests
        if item.subject == subject or item.status in ("failed", "flaky") or item.in_doubt
    ]
    if len(kept) == len(cell.tests):
        return cell
    others = {item.level: OF_ANOTHER_SUBJECT[item.subject] for item in cell.tests if item.subject != subject}
    return with_tests(cell, kept, cell.level_reasons | others)


def with_tests(cell: CellEvidence, tests: list[Evidence], untested: Mapping[Level, str]) -> CellEvidence:
    """The evidence with these tests and the levels' statuses. ``untested`` says why a level has no test."""
    levels: dict[Level, Status] = {}
    reasons = {}
    for level in ALL_LEVELS:
        decisive = decisive_item(item for item in tests if item.level == level)
        if decisive or level in LEVELS:
            levels[level] = decisive.status if decisive else "not-run"
            if reason := described(decisive) if decisive else untested.get(level):
                reasons[level] = reason
    return replace(cell, tests=tests, levels=levels, level_reasons=reasons)


def precedence(item: Evidence) -> tuple[int, bool]:
    """A sort key for which evidence decides its level. A doubt comes just after an error, before a pass."""
    is_doubt = item.in_doubt and item.status == "stale"
    return _ORDER.index("error" if is_doubt else item.status), is_doubt


def decisive_item(evidence: Iterable[Evidence]) -> Evidence | None:
    return min(evidence, key=precedence, default=None)


def described(item: Evidence) -> str | None:
    """The item's reason, which for trouble on a GPU starts with that GPU's name."""
    return f"on {item.gpu}: {item.reason}" if item.gpu and item.status in TROUBLE else item.reason


def level_status(cell: CellEvidence, level: Level, sm: str | None) -> Verdict:
    """What the level's own tests found, whatever else the cell lacks."""
    at_level = [item for item in cell.tests if item.level == level]
    overall = cell.levels.get(level, "not-run")
    if not _has(at_level, overall):
        return Verdict("not-run" if overall in WORKING else overall, cell.level_reasons.get(level))
    item = decisive_item(item for item in at_level if item.sm == sm or not sm or not is_gpu_level(level))
    return Verdict(item.status, described(item)) if item else Verdict("not-run", "not tested on this GPU")


def _has(evidence: Iterable[Evidence], status: Status) -> bool:
    return any(item.status == status for item in evidence)


def _against(query: Query, evidence: list[Evidence]) -> list[Evidence]:
    """The failures, errors and doubts among ``evidence`` that bear on what is asked."""
    found = []
    for item in evidence:
        if item.status not in TROUBLE and not item.in_doubt:
            continue
        on_gpu = is_gpu_level(item.level)
        if on_gpu and (query.cpu or (query.sm and item.sm not in (query.sm, None))):
            continue
        if _passed_on_asked_driver(item, evidence, query.driver):
            continue
        # An image that is to be used on a GPU because it passed a CPU level must not have failed on that GPU.
        is_for_this_gpu = on_gpu and query.sm and query.level and not is_gpu_level(query.level)
        if query.level in (None, item.level) or (
            is_for_this_gpu and (item.status != "error" or item.in_doubt)
        ):
            found.append(item)
    return found


def _passed_on_asked_driver(item: Evidence, evidence: list[Evidence], driver: str | None) -> bool:
    """Whether the trouble was on another driver, and its level has passed on the one asked for."""
    # Trouble on an unknown or unreadable driver may have been on the one asked for.
    if driver is None or not numbers(item.driver or "") or is_same_driver(driver, item.driver or ""):
        return False
    return any(
        other.status == "passed"
        and (other.level, other.gpu, other.sm) == (item.level, item.gpu, item.sm)
        and is_same_driver(driver, other.driver or "")
        for other in evidence
    )


def _image_failed_elsewhere(cell: CellEvidence, query: Query, item: Evidence) -> bool:
    """Whether this pass's image failed on another driver, and only other images passed on the one asked."""
    if query.driver is None:
        return False
    return bool(_against(query, [other for other in cell.tests if other.content == item.content]))


def _on_cpu(cell: CellEvidence, query: Query) -> Verdict:
    """The verdict for the CPU, where a CUDA cell's pass is only ``cpu-only``."""
    found = _on(cell, query, None)
    return Verdict("cpu-only", proof=found.proof) if found.proof and not cell.is_cpu_build else found


def _on(cell: CellEvidence, query: Query, sm: str | None) -> Verdict:
    """The verdict for one kind of GPU, or for the CPU, once no trouble is in the way."""
    levels = [query.level] if query.level else [level for level in LEVELS if is_gpu_level(level) == bool(sm)]
    for level in levels:
        here = [item for item in cell.tests if item.level == level and (item.sm == sm or not sm)]
        passes = [item for item in here if item.status == "passed" and query.content in (None, item.content)]
        passes = [item for item in passes if not _image_failed_elsewhere(cell, query, item)]
        overall = cell.levels.get(level, "passed")
        # A published table is not trusted if it gives the level a status that none of its tests has.
        if passes and any(item.level == level and item.status == overall for item in cell.tests):
            lacks = [required_lack(cell, query, item) for item in passes]
            proof = [item for item, lack in zip(passes, lacks, strict=True) if lack is None]
            proof.sort(key=lambda item: item.time, reverse=True)
            return Verdict("passed", proof=proof) if proof else next(filter(None, lacks))
        # The simplest tested level decides, so a stale single-process test must be rerun even if others pass.
        if (found := level_status(cell, level, sm)).status not in ("not-run", "passed"):
            return found
    found = level_status(cell, levels[0], sm)
    return Verdict("not-run", "this image was not tested here") if found.works else found


def required_lack(cell: CellEvidence, query: Query, item: Evidence) -> Verdict | None:
    """Why a pass is not enough: a required check that its image has yet to pass, at another level."""
    on_gpu = is_gpu_level(item.level)
    for name, levels in cell.required.items():
        if not levels:
            return Verdict("failed", cannot_run(name))
        # A check that runs only on the other kind of hardware must have passed there.
        own = [level for level in levels if is_gpu_level(level) == on_gpu] or levels
        if query.level in own:
            continue
        beside = [
            other
            for other in cell.tests
            if other.level in own and (other.sm == item.sm or not on_gpu or not is_gpu_level(other.level))
        ]
        # The levels at which this image has passed and, on this hardware, no image has failed.
        passed = {
            other.level for other in beside if other.status == "passed" and other.content == item.content
        }
        if on_gpu == is_gpu_level(own[0]):
            passed -= {
                other.level
                for other in beside
                if other.status in ("failed", "flaky")
                and not _passed_on_asked_driver(other, cell.tests, query.driver)
            }
        for level in own:
            if level not in passed and not (passed and level in _NEEDING_MORE_HARDWARE):
                found = level_status(cell, level, item.sm)
                if found.works:
                    found = Verdict("not-run", "this image was not tested there")
                return Verdict(
                    found.status, f"the required check {name} has no pass at {level}: {found.reason}"
                )
    return None


def cannot_run(name: str) -> str:
    return f"the required check {name} cannot run with these versions, at any level that is tested"

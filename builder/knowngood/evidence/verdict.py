"""The one verdict. The table, ``pick``, the push, ``check`` and the page all ask ``verdict``.

It reads only a row of the table, so a published table gives the same answers as the results behind it.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from knowngood.core.model import LEVELS, Level, Status, is_gpu_level
from knowngood.evidence.findings import CPU_BUILD
from knowngood.evidence.model import Evidence, Row

TROUBLE: tuple[Status, ...] = ("failed", "flaky", "error")
WORKING: tuple[Status, ...] = ("passed", "cpu-only")
_ORDER: tuple[Status, ...] = (*TROUBLE, "passed", "cpu-only", "stale", "not-run", "impossible")
_NEEDING_MORE_HARDWARE = ("multi-node-cpu", "multi-gpu", "multi-node-gpu")


class Ask(Struct, frozen=True, kw_only=True):
    """What a verdict is about. With nothing set, it is the whole cell on all that it was tested on."""

    level: Level | None = None
    """With one, trouble at other levels does not count."""
    sm: str | None = None
    cpu: bool = False
    """On a host with no GPU, so that nothing that happened on a GPU counts."""
    driver: str | None = None
    content: str | None = None
    """Only this image's passes count. Trouble counts from any image of the cell."""


class Answer(Struct, frozen=True):
    status: Status
    reason: str | None = None
    proof: list[Evidence] = []
    """The passes that a working answer rests on, newest first."""
    culprit: Evidence | None = None

    @property
    def works(self) -> bool:
        return self.status in WORKING


def verdict(row: Row, ask: Ask) -> Answer:
    if row.status == "impossible" or (row.status in TROUBLE and not _has(row.evidence, row.status)):
        return Answer(row.status, row.reason)  # There is no image: the plan, the lock or the build says why.
    if ask.sm and row.cuda == "cpu":
        return Answer("not-run", CPU_BUILD)
    if (worst := most_telling(_against(ask, row.evidence))) is not None:
        return Answer(worst.status, f"{worst.level}: {described(worst)}", culprit=worst)

    if ask.cpu or (ask.level and not is_gpu_level(ask.level)):
        return _on_cpu(row, ask)
    sms = [ask.sm] if ask.sm else dict.fromkeys(item.sm for item in row.evidence if item.sm)
    answers = [_on(row, ask, sm) for sm in sms]
    if proof := [item for answer in answers for item in answer.proof]:
        return Answer("passed", proof=proof)
    first = ask.level or "gpu"
    untested = Answer(row.levels.get(first, "not-run"), row.level_reasons.get(first))
    on_gpu = min(answers, key=lambda answer: _ORDER.index(answer.status), default=untested)
    if on_gpu.works:
        on_gpu = Answer("not-run", "no evidence shows its pass")
    if ask.sm or ask.level:
        return on_gpu
    on_cpu = _on_cpu(row, ask)
    if on_cpu.status == "cpu-only":
        return Answer("cpu-only", f"passed on CPU, with no GPU evidence: {on_gpu.reason}", on_cpu.proof)
    if on_cpu.status == "not-run" and not _has(row.evidence, "passed", cpu_only=True) and row.cuda != "cpu":
        # A reason that a host gave says more than that the CPU was never tried.
        return on_gpu if answers or on_gpu.status != "not-run" else on_cpu
    return on_cpu


def rank(item: Evidence) -> int:
    """The lower, the more it says about its level. A doubt comes before a pass, and mere age after it."""
    return (
        2 * _ORDER.index("error") + 1
        if item.in_doubt and item.status == "stale"
        else 2 * _ORDER.index(item.status)
    )


def most_telling(evidence: Iterable[Evidence]) -> Evidence | None:
    return min(evidence, key=rank, default=None)


def described(item: Evidence) -> str | None:
    """Its reason, with the GPU named where the reason is that GPU's."""
    return f"on {item.gpu}: {item.reason}" if item.gpu and item.status in TROUBLE else item.reason


def level_status(row: Row, level: Level, sm: str | None) -> Answer:
    """What the level's own tests found, whatever else the cell lacks."""
    at_level = [item for item in row.evidence if item.level == level]
    overall = row.levels.get(level, "not-run")
    if not _has(at_level, overall):
        return Answer("not-run" if overall in WORKING else overall, row.level_reasons.get(level))
    item = most_telling(item for item in at_level if item.sm == sm or not sm or not is_gpu_level(level))
    return Answer(item.status, described(item)) if item else Answer("not-run", "not tested on this GPU")


def _has(evidence: Iterable[Evidence], status: Status, cpu_only: bool = False) -> bool:
    return any(item.status == status and not (cpu_only and is_gpu_level(item.level)) for item in evidence)


def _against(ask: Ask, evidence: list[Evidence]) -> list[Evidence]:
    """The failures, errors and doubts among ``evidence`` that bear on what is asked."""
    found = []
    for item in evidence:
        if item.status not in TROUBLE and not item.in_doubt:
            continue
        on_gpu = is_gpu_level(item.level)
        if on_gpu and (ask.cpu or (ask.sm and item.sm not in (ask.sm, None))):
            continue
        if _is_cured(item, evidence, ask.driver):
            continue
        # An image that is to be used on a GPU because it passed a CPU level must not have failed on that GPU.
        is_for_this_gpu = on_gpu and ask.sm and ask.level and not is_gpu_level(ask.level)
        if ask.level in (None, item.level) or (is_for_this_gpu and (item.status != "error" or item.in_doubt)):
            found.append(item)
    return found


def _is_cured(item: Evidence, evidence: list[Evidence], driver: str | None) -> bool:
    """Whether the trouble was on another driver, and its level has passed on the one asked for."""
    if driver is None or item.driver is None or is_same_driver(driver, item.driver):
        return False
    return any(
        other.status == "passed"
        and (other.level, other.gpu, other.sm) == (item.level, item.gpu, item.sm)
        and is_same_driver(driver, other.driver or "")
        for other in evidence
    )


def _is_cured_by_another_image(row: Row, ask: Ask, item: Evidence) -> bool:
    """Whether this pass's image failed on some driver, and was never tried on the one asked for."""
    if ask.driver is None:
        return False
    return bool(_against(ask, [other for other in row.evidence if other.content == item.content]))


def is_same_driver(asked: str, found: str) -> bool:
    """``535`` stands for the whole branch."""
    wanted, actual = ([int(part) for part in re.findall(r"\d{1,9}", text)] for text in (asked, found))
    return actual[: len(wanted)] == wanted


def _on_cpu(row: Row, ask: Ask) -> Answer:
    answer = _on(row, ask, None)
    return Answer("cpu-only", proof=answer.proof) if answer.proof and row.cuda != "cpu" else answer


def _on(row: Row, ask: Ask, sm: str | None) -> Answer:
    """The answer for one kind of GPU, or for the CPU, once no trouble is in the way."""
    levels = [ask.level] if ask.level else [level for level in LEVELS if is_gpu_level(level) == bool(sm)]
    for level in levels:
        here = [item for item in row.evidence if item.level == level and (item.sm == sm or not sm)]
        passes = [item for item in here if item.status == "passed" and ask.content in (None, item.content)]
        passes = [item for item in passes if not _is_cured_by_another_image(row, ask, item)]
        overall = row.levels.get(level, "passed")
        if passes and any(item.level == level and item.status == overall for item in row.evidence):
            lacks = [required_lack(row, ask, item) for item in passes]
            proof = [item for item, lack in zip(passes, lacks, strict=True) if lack is None]
            proof.sort(key=lambda item: item.time, reverse=True)
            return Answer("passed", proof=proof) if proof else next(filter(None, lacks))
        # The simplest level that has been tested speaks for the hardware.
        if (found := level_status(row, level, sm)).status not in ("not-run", "passed"):
            return found
    found = level_status(row, levels[0], sm)
    return Answer("not-run", "this image was not tested here") if found.works else found


def required_lack(row: Row, ask: Ask, item: Evidence) -> Answer | None:
    """Why a pass is not enough: a required check that its image has yet to pass, at another level."""
    on_gpu = is_gpu_level(item.level)
    for name, levels in row.required.items():
        if not levels:
            return Answer("failed", cannot_run(name))
        # A check that runs only on the other kind of hardware must have passed there.
        own = [level for level in levels if is_gpu_level(level) == on_gpu] or levels
        if ask.level in own:
            continue
        beside = [
            other
            for other in row.evidence
            if other.level in own and (other.sm == item.sm or not on_gpu or not is_gpu_level(other.level))
        ]
        passed = {
            other.level for other in beside if other.status == "passed" and other.content == item.content
        }
        if on_gpu == is_gpu_level(own[0]):
            passed -= {
                other.level
                for other in beside
                if other.status in ("failed", "flaky") and not _is_cured(other, row.evidence, ask.driver)
            }
        for level in own:
            if level not in passed and not (passed and level in _NEEDING_MORE_HARDWARE):
                found = level_status(row, level, item.sm)
                if found.works:
                    found = Answer("not-run", "this image was not tested there")
                return Answer(
                    found.status, f"the required check {name} has no pass at {level}: {found.reason}"
                )
    return None


def cannot_run(name: str) -> str:
    return f"the required check {name} cannot run with these versions, at any level that is tested"

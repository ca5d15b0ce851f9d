"""Which images of a table are proven for what ``pick`` was asked, and what the other cells lack."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from knowngood import facts
from knowngood.core.model import Level, SubjectKind, is_gpu_level
from knowngood.core.versions import distance
from knowngood.evidence.hardware import (
    kernels_for,
    oldest_driver,
    why_it_cannot_run,
    why_no_gpu,
    without_kernels,
)
from knowngood.evidence.model import EXTENSIONS, Evidence, Row, Table
from knowngood.evidence.table import row_for_subject
from knowngood.evidence.verdict import NOT_YET, OF_ANOTHER_SUBJECT, Query, Verdict, verdict
from knowngood.facts.gpus import gpu_name
from knowngood.pick.versions import VersionRange, newness

# The reference is pasted into a shell unquoted, and may come from a stranger's table.
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)


class Want(Struct, frozen=True, kw_only=True):
    """What the user wants of an image."""

    versions: tuple[VersionRange, ...] = ()
    sms: tuple[str, ...] = ()
    """The compute capabilities that one image must serve."""
    driver: str | None = None
    level: Level | None = None
    """With ``None``, trouble at any level of that hardware bars the image."""
    needs: tuple[str, ...] = ()
    """Checks that must have passed."""
    subject: SubjectKind = "image"

    @property
    def proof_level(self) -> Level:
        return self.level or ("gpu" if self.sms else "cpu")


class Choice(Struct, frozen=True):
    row: Row
    image: str
    """Its reference or, for a folder, its content."""
    evidence: list[Evidence]
    """The passes of this very image, one for each compute capability asked for."""

    @property
    def pushed(self) -> bool:
        return "@sha256:" in self.image


class Miss(Struct, frozen=True):
    """A cell that cannot be picked, with what it lacks and how far it is from what was wanted."""

    row: Row
    lacks: list[str]
    distance: int


def choose(table: Table, want: Want) -> tuple[list[Choice], list[Miss]]:
    """The proven images, newest first, and the other cells, nearest first."""
    choices: list[Choice] = []
    misses: list[Miss] = []
    rows = (row_for_subject(row, want.subject) for row in table.cells if row.subject != "found")
    for row in sorted(rows, key=newness, reverse=True):
        unmet = [
            f"{each.name} is {row.version_of(each.name) or 'absent'}, not {each.text}"
            for each in want.versions
            if not each.admits(row)
        ]
        assess = _on_gpu_evidence if is_gpu_level(want.proof_level) else _on_cpu_evidence
        found, lacks = assess(row, want)
        if found and not unmet:
            choices += found
        else:
            misses.append(Miss(row, unmet + lacks, 6 * len(unmet) + bool(lacks) + _penalty(row, want)))
    return choices, sorted(misses, key=lambda miss: miss.distance)


def nearest_verified(
    table: Table,
    check: str | None,
    near: Mapping[str, str | None],
    sm: str | None = None,
    subject: SubjectKind = "image",
) -> Choice | None:
    """The proven image that passed ``check`` and is closest to the versions in ``near``.

    With ``sm`` the proof must be from that GPU; without, from the CPU. Whether a local image is still
    there is not looked at.
    """
    choices, _ = choose(
        table, Want(sms=(sm,) if sm else (), needs=(check,) if check else (), subject=subject)
    )
    known = {name: version for name, version in near.items() if version}
    names = sorted(known, key=lambda name: (name != "torch", name not in EXTENSIONS, name))

    def how_far(choice: Choice) -> tuple[object, ...]:
        found = {name: choice.row.version_of(name) for name in names}
        absent = sum(version is None for version in found.values())
        return absent, *(distance(known[name], found[name]) for name in names)

    return min(choices, key=how_far, default=None)


def _penalty(row: Row, want: Want) -> int:
    """What is added to a miss's distance. A wrong version adds 6, so only an impossible cell adds more."""
    may_lack_kernels = any(kernels_for(row, sm)[0] is None for sm in want.sms)
    cannot_run = any(why_it_cannot_run(row, sm) for sm in want.sms)
    has_no_pass = not any(item.status == "passed" for item in row.evidence)
    hardware = 3 if cannot_run else int(may_lack_kernels)
    return {"impossible": 8, "failed": 2}.get(row.status, 0) + hardware + has_no_pass


def _cannot(row: Row, sm: str) -> str | None:
    """Why the cell cannot run on this GPU, if that is known without a test."""
    reason = why_it_cannot_run(row, sm) if row.status != "impossible" else None
    return reason and f"cannot run on {gpu_name(None, sm)}: {reason}"


def _kernels_lack(row: Row, sm: str) -> str | None:
    how, words = kernels_for(row, sm)
    return None if how else _cannot(row, sm) or words


def _on_cpu_evidence(row: Row, want: Want) -> tuple[list[Choice], list[str]]:
    """The images that passed a CPU level and could run on each GPU asked for, or what the cell lacks."""
    sms = want.sms or (None,)
    passes, lacks = _passes_on_each(row, want, sms)
    lacks += filter(None, (_kernels_lack(row, sm) for sm in want.sms))
    if want.driver and row.cuda != "cpu":
        lacks += filter(None, (_driver_lack(row, want.driver, sm, None) for sm in sms))
    if lacks:
        return [], list(dict.fromkeys(lacks))
    return [Choice(row, _name(item), [item]) for item in passes[0]], []


def _on_gpu_evidence(row: Row, want: Want) -> tuple[list[Choice], list[str]]:
    """The images that passed on every GPU asked for (on any, if none was), or what the cell lacks."""
    if row.status != "impossible" and (reason := why_no_gpu(row)):
        # If torch lacks the kernels too, other ops alone would not help, so that is said first.
        barred = [_cannot(row, sm) for sm in want.sms if without_kernels(row, sm)]
        return [], [*filter(None, barred), reason if any(barred) else f"cannot run on a GPU: {reason}"]
    tested = dict.fromkeys(item.sm for item in row.evidence if item.level == want.proof_level and item.sm)
    passes, lacks = _passes_on_each(row, want, want.sms or tested or (None,))
    if not want.sms:
        choices = [Choice(row, _name(item), [item]) for on_one_gpu in passes for item in on_one_gpu]
        return choices, [] if choices else lacks
    choices = []
    for image in dict.fromkeys(map(_name, passes[0])):
        of_image = [[item for item in on_one_gpu if _name(item) == image] for on_one_gpu in passes]
        if all(of_image):
            choices.append(Choice(row, image, [items[0] for items in of_image]))
    return choices, [] if choices else lacks or ["no one image of it passed on all these GPUs"]


def _passes_on_each(
    row: Row, want: Want, sms: Iterable[str | None]
) -> tuple[list[list[Evidence]], list[str]]:
    """For each GPU, the passes that may be picked on, newest first. And why any of the GPUs has none."""
    passes, lacks = [], []
    for sm in sms:
        on_cpu = sm is None and not is_gpu_level(want.proof_level)
        answer = verdict(row.cell_evidence, Query(level=want.level, sm=sm, cpu=on_cpu, driver=want.driver))
        usable = [item for item in answer.proof if not _pass_lacks(row, want, item)]
        passes.append(usable)
        if not answer.works:
            lacks.append(_why_not(row, want.proof_level, sm, answer))
            # A test would not be enough, so the cell must not seem to lack only that.
            if sm and want.driver and row.cuda != "cpu" and not _cannot(row, sm) and not answer.culprit:
                lacks += filter(None, [_driver_lack(row, want.driver, sm, None)])
        elif not usable:
            lacks += _pass_lacks(row, want, answer.proof[0])
    return passes, list(dict.fromkeys(lacks))


def _name(item: Evidence) -> str:
    return (item.content if item.subject == "folder" else item.image) or ""


def _is_on(item: Evidence, sm: str | None) -> bool:
    return item.sm == sm and is_gpu_level(item.level) if sm else not is_gpu_level(item.level)


def _pass_lacks(row: Row, want: Want, item: Evidence) -> list[str]:
    """Why a pass cannot be picked on, although the verdict accepts it."""
    lacks = [_check_lack(row, name, item) for name in want.needs]
    if want.driver and is_gpu_level(item.level):
        lacks.append(_driver_lack(row, want.driver, item.sm, item.driver))
    if not _REFERENCE.fullmatch(_name(item)):
        lacks.append("its evidence names no valid image")
    return [lack for lack in lacks if lack]


def _check_lack(row: Row, name: str, item: Evidence) -> str | None:
    """Why the image of this pass cannot be said to have passed the check, or ``None`` if it has."""
    gpu = is_gpu_level(item.level)
    runs = [
        check
        for check in row.checks
        if check.name == name and is_gpu_level(check.level) == gpu and (not gpu or check.sm == item.sm)
    ]
    if failed := next((check for check in runs if check.status == "failed"), None):
        return f"{name} failed at {failed.level}"
    # A check that this level does not run may have passed at another, on this image and hardware.
    passes = [item]
    if not any(check.level == item.level for check in runs):
        here = (other for other in row.evidence if _is_on(other, item.sm))
        passes = [other for other in here if other.status == "passed" and other.content == item.content]
    if any(name in other.capabilities for other in passes):
        return None
    # A check in ``row.checks`` is ``passed`` only if it passed in every image of the cell.
    runs = [check for check in runs if any(check.level == other.level for other in passes)]
    if not runs:
        return f"{name} has not been run on {gpu_name(None, item.sm) if gpu else 'CPU'}"
    return None if all(check.status == "passed" for check in runs) else f"{name} was skipped"


def _driver_lack(row: Row, driver: str, sm: str | None, passed_on: str | None) -> str | None:
    needed = oldest_driver(row, sm, passed_on)
    if needed is None:
        return f"not known which driver CUDA {row.cuda} needs"
    is_too_old = facts.is_driver_too_old(driver, needed)
    return f"needs driver {needed} or later, not {driver}" if is_too_old else None


def _because(what: str, reason: str | None) -> str:
    return f"{what}: {reason}" if reason else what


def status_and_place(item: Evidence) -> str:
    """As ``failed at gpu on Tesla T4 (sm_75) with driver 535.104.05``."""
    where = f" on {gpu_name(item.gpu, item.sm)}" if is_gpu_level(item.level) else ""
    if where and item.driver and item.status in ("failed", "flaky"):
        where += f" with driver {item.driver}"
    return f"{item.status} at {item.level}{where}{' in a folder' if item.subject == 'folder' else ''}"


def _why_not(row: Row, level: Level, sm: str | None, answer: Verdict) -> str:
    """What the cell has in place of a pass at this level."""
    if answer.culprit:
        return _because(status_and_place(answer.culprit), answer.culprit.reason)
    passed = [item for item in row.evidence if item.status == "passed"]
    tested_on = sm if is_gpu_level(level) else None
    has_passed_here = any(item.level == level and _is_on(item, tested_on) for item in passed)
    if answer.status not in ("not-run", "stale") or has_passed_here:
        return _because(answer.status, answer.reason)
    if sm and (cannot := _cannot(row, sm)):
        # A run that was refused on this GPU may have said how to build for it.
        refusals = (item.reason for item in row.evidence if item.sm == sm and item.status == "not-run")
        return "; ".join([cannot, *filter(None, dict.fromkeys(refusals))])
    if row.status in ("stale", "not-run") and not passed:
        if sm and row.status == "not-run":
            reason = None if row.reason == NOT_YET else row.reason
            return _because(f"{kernels_for(row, sm)[1]}; not tested on {gpu_name(None, sm)}", reason)
        return _because(row.status, row.reason)
    for item in row.evidence:
        if item.level == level and _is_on(item, sm) and item.status != "passed":
            return _because(status_and_place(item), item.reason)
    if not is_gpu_level(level):
        return _because(f"{row.levels.get(level, 'not-run')} at {level}", row.level_reasons.get(level))
    on_gpus = dict.fromkeys(
        f"at {item.level} on {gpu_name(None, item.sm)}" for item in passed if is_gpu_level(item.level)
    )
    proof = f"passed {', '.join(on_gpus) or 'on CPU'} only" if passed else "passed nowhere"
    if row.level_reasons.get(level) in OF_ANOTHER_SUBJECT.values():
        proof += f"; at {level} it was {row.level_reasons[level]}"
    if sm is None:
        return proof
    place = f"at {level} on" if any(item.sm == sm for item in passed) else "on"
    return f"{kernels_for(row, sm)[1]}; {proof}; not tested {place} {gpu_name(None, sm)}"

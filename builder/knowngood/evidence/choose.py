"""Which images of a table are proven for a request, and what the others lack. Pure."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from knowngood.core.model import Level, is_gpu_level
from knowngood.evidence.findings import CPU_BUILD, CPU_OPS
from knowngood.evidence.hardware import gpu_name, is_new_enough, kernels_for, oldest_driver
from knowngood.evidence.model import Evidence, Row, Table
from knowngood.evidence.verdict import Answer, Ask, verdict
from knowngood.evidence.versions import Constraint, has_cpu_ops, newness, parsed, version_of

# The reference is pasted into a shell unquoted, and may come from a stranger's table.
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)


class Want(Struct, frozen=True, kw_only=True):
    versions: tuple[Constraint, ...] = ()
    sms: tuple[str, ...] = ()
    """The compute capabilities that one image must serve."""
    driver: str | None = None
    level: Level | None = None
    """With ``None``, trouble at any level of that hardware bars the image."""
    needs: tuple[str, ...] = ()

    @property
    def proof_level(self) -> Level:
        return self.level or ("gpu" if self.sms else "cpu")


class Choice(Struct, frozen=True):
    row: Row
    image: str
    evidence: list[Evidence]
    """The passes of this very image, one for each compute capability asked for."""

    @property
    def pushed(self) -> bool:
        return "@sha256:" in self.image


class Miss(Struct, frozen=True):
    row: Row
    lacks: list[str]
    distance: int


def choose(table: Table, want: Want) -> tuple[list[Choice], list[Miss]]:
    """The proven images, newest first, and the other cells, nearest first."""
    choices: list[Choice] = []
    misses: list[Miss] = []
    for row in sorted(table.cells, key=newness, reverse=True):
        unmet = [_unmet(row, constraint) for constraint in want.versions if not constraint.admits(row)]
        found, lacks = _assess(row, want)
        if found and not unmet:
            choices += found
        else:
            # Other versions are further off than any lack of proof, and what cannot work is furthest.
            hopeless = 8 if row.status == "impossible" else 2 * (row.status == "failed")
            cannot = any(kernels_for(row, sm)[0] is None for sm in want.sms)
            unproven = not any(item.status == "passed" for item in row.evidence)
            distance = 6 * len(unmet) + bool(lacks) + hopeless + 2 * cannot + unproven
            misses.append(Miss(row, unmet + lacks, distance))
    return choices, sorted(misses, key=lambda miss: miss.distance)


def nearest_verified(
    table: Table, check: str | None, near: Mapping[str, str | None], sm: str | None = None
) -> Choice | None:
    """The proven image that passed ``check`` and is closest to the versions in ``near``.

    With ``sm`` the proof must be from that GPU; without, from the CPU. Whether a local image is still
    there is not looked at.
    """
    choices, _ = choose(table, Want(sms=(sm,) if sm else (), needs=(check,) if check else ()))
    known = {name: version for name, version in near.items() if version}
    names = sorted(known, key=lambda name: (name != "torch", name != "mmcv", name))

    def distance(choice: Choice) -> tuple[object, ...]:
        found = {name: version_of(choice.row, name) for name in names}
        absent = sum(version is None for version in found.values())
        return absent, *(_apart(known[name], found[name]) for name in names)

    return min(choices, key=distance, default=None)


def _apart(wanted: str, found: str | None) -> tuple[int, ...]:
    """Sorts by the first part that differs: from 1.12, 1.13 is nearer than 2.0, and 2.0 than 2.12."""
    start, end = ((*parsed(version).release, 0, 0)[:3] for version in (wanted, found))
    for place, (first, second) in enumerate(zip(start, end, strict=True)):
        if first != second:
            rest = end[place + 1 :] if second > first else (-part for part in end[place + 1 :])
            return 3 - place, abs(second - first), second < first, *rest
    return (0,)


def _unmet(row: Row, constraint: Constraint) -> str:
    return f"{constraint.name} is {version_of(row, constraint.name) or 'absent'}, not {constraint.text}"


def _assess(row: Row, want: Want) -> tuple[list[Choice], list[str]]:
    level = want.proof_level
    if not is_gpu_level(level):
        each = [_passes(row, want, sm) for sm in want.sms or (None,)]
        lacks = [lack for _, lacking in each for lack in lacking]
        lacks += [words for how, words in (kernels_for(row, sm) for sm in want.sms) if how is None]
        if want.driver and row.cuda != "cpu":
            lacks += filter(None, (_driver_lack(row, want.driver, sm, None) for sm in want.sms or (None,)))
        choices = [Choice(row, item.image or "", [item]) for item in each[0][0]]
        return ([], list(dict.fromkeys(lacks))) if lacks else (choices, [])

    if row.status != "impossible" and (row.cuda == "cpu" or has_cpu_ops(row)):
        return [], [CPU_BUILD if row.cuda == "cpu" else CPU_OPS]
    tested = dict.fromkeys(item.sm for item in row.evidence if item.level == level and item.sm)
    each = [_passes(row, want, sm) for sm in want.sms or tested or (None,)]
    lacks = list(dict.fromkeys(lack for _, lacking in each for lack in lacking))
    if not want.sms:
        choices = [Choice(row, item.image or "", [item]) for found, _ in each for item in found]
        return choices, [] if choices else lacks
    by_image = [{item.image or "": item for item in reversed(found)} for found, _ in each]
    common = [item.image or "" for item in each[0][0] if all(item.image in images for images in by_image)]
    choices = [Choice(row, image, [images[image] for images in by_image]) for image in dict.fromkeys(common)]
    return choices, [] if choices else lacks or ["no one image of it passed on all these GPUs"]


def _passes(row: Row, want: Want, sm: str | None) -> tuple[list[Evidence], list[str]]:
    """The passes that may be picked on, newest first, or why there are none."""
    on_cpu = sm is None and not is_gpu_level(want.proof_level)
    answer = verdict(row, Ask(level=want.level, sm=sm, cpu=on_cpu, driver=want.driver))
    if not answer.works:
        return [], [_why_not(row, want.proof_level, sm, answer)]
    lacks = [_pass_lacks(row, want, item) for item in answer.proof]
    usable = [item for item, lacking in zip(answer.proof, lacks, strict=True) if not lacking]
    return usable, [] if usable else lacks[0]


def _is_on(item: Evidence, sm: str | None) -> bool:
    return item.sm == sm and is_gpu_level(item.level) if sm else not is_gpu_level(item.level)


def _pass_lacks(row: Row, want: Want, item: Evidence) -> list[str]:
    here = [other for other in row.evidence if _is_on(other, item.sm)]
    lacks = [_check_lack(row, name, item, here) for name in want.needs]
    if want.driver and is_gpu_level(item.level):
        lacks.append(_driver_lack(row, want.driver, item.sm, item.driver))
    if not _REFERENCE.fullmatch(item.image or ""):
        lacks.append("its evidence names no valid image")
    return [lack for lack in lacks if lack]


def _check_lack(row: Row, name: str, item: Evidence, here: Sequence[Evidence]) -> str | None:
    """A check that this level does not run may have passed at another, on this image and hardware."""
    gpu = is_gpu_level(item.level)
    runs = [
        check
        for check in row.checks
        if check.name == name and is_gpu_level(check.level) == gpu and (not gpu or check.sm == item.sm)
    ]
    if bad := next((check for check in runs if check.status == "failed"), None):
        return f"{name} failed at {bad.level}"
    # The row's checks speak for all its images at once, and an older image may never have run a new check.
    same_image = (other for other in here if other.status == "passed" and other.content == item.content)
    at_level = [item] if any(check.level == item.level for check in runs) else same_image
    if any(name in other.capabilities for other in at_level):
        return None
    own = [check for check in runs if check.level == item.level]
    levels = {other.level for other in here if other.status == "passed" and other.content == item.content}
    runs = own or [check for check in runs if check.level in levels]
    if not runs:
        return f"{name} has not been run on {gpu_name(None, item.sm) if gpu else 'CPU'}"
    return None if all(check.status == "passed" for check in runs) else f"{name} was skipped"


def _driver_lack(row: Row, driver: str, sm: str | None, passed_on: str | None) -> str | None:
    needed = oldest_driver(row, sm, passed_on)
    if needed is None:
        return f"not known which driver CUDA {row.cuda} needs"
    return None if is_new_enough(driver, needed) else f"needs driver {needed} or later, not {driver}"


def _described(item: Evidence) -> str:
    where = f" on {gpu_name(item.gpu, item.sm)}" if is_gpu_level(item.level) else ""
    if where and item.driver and item.status in ("failed", "flaky"):
        where += f" with driver {item.driver}"
    return f"{item.status} at {item.level}{where}{f': {item.reason}' if item.reason else ''}"


def _why_not(row: Row, level: Level, sm: str | None, answer: Answer) -> str:
    """What the cell has in place of a pass at this level."""
    if answer.culprit:
        return _described(answer.culprit)
    if answer.status not in ("not-run", "stale") or any(
        item.level == level and item.status == "passed" and _is_on(item, sm if is_gpu_level(level) else None)
        for item in row.evidence
    ):
        return f"{answer.status}: {answer.reason}" if answer.reason else answer.status
    if row.status in ("stale", "not-run") and not any(item.status == "passed" for item in row.evidence):
        return f"{row.status}: {row.reason}" if row.reason else row.status
    for item in row.evidence:
        if item.level == level and _is_on(item, sm) and item.status != "passed":
            return _described(item)
    if not is_gpu_level(level):
        reason = row.level_reasons.get(level)
        return f"{row.levels.get(level, 'not-run')} at {level}{f': {reason}' if reason else ''}"
    passed = [item for item in row.evidence if item.status == "passed"]
    on_gpus = dict.fromkeys(
        f"at {item.level} on {gpu_name(None, item.sm)}" for item in passed if is_gpu_level(item.level)
    )
    proof = f"passed {', '.join(on_gpus) or 'on CPU'} only" if passed else "passed nowhere"
    return f"{kernels_for(row, sm)[1]}; {proof}" if sm else proof

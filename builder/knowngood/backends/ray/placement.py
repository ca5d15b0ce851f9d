"""Which trials a cluster offers for an image, and what each must ask of Ray."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import SHARED_GPU, SmokeSettings
from knowngood.evidence.record import Problem
from knowngood.trials.backend import CORES_PER_TEST
from knowngood.trials.machine import Machine
from knowngood.trials.plan import Subject, Trial, plan_trials

Key = tuple[str | None, str | None, str | None]
"""``Trial.key``."""


class Member(Struct, frozen=True):
    """A node of the cluster that has a working engine."""

    id: str
    address: str
    cpus: float
    machine: Machine
    boot: str
    """The kernel's boot id. Nodes that share it are one machine, however many engines that runs."""


class Need(Struct, frozen=True):
    """Resources on each of ``nodes`` different members. Ray chooses which."""

    among: tuple[Member, ...]
    cpus: float = 0
    gpus: int = 0
    nodes: int = 1


class Placement(Struct, frozen=True):
    trial: Trial
    need: Need | None = None
    """``None`` for a trial that is blocked on every member."""


def machines(members: Sequence[Member]) -> list[Member]:
    """One member of each machine."""
    found: list[Member] = []
    for member in members:
        if all(member.boot != each.boot and member.machine.id != each.machine.id for each in found):
            found.append(member)
    return found


def to_build(members: Sequence[Member], jobs: int) -> Need | None:
    if not members:
        return None
    fewest = min(member.cpus for member in members)
    return Need(tuple(members), min(fewest, max(CORES_PER_TEST, fewest // jobs)))


def plan_placements(
    subject: Subject, members: Sequence[Member], smoke: SmokeSettings
) -> dict[Key, Placement]:
    """One placement for each level and kind of GPU, however many members have that kind."""
    whole = _offers(subject, members, smoke, 1)
    # A member can be one of a trial's two nodes if two like it would have enough GPUs.
    half = _offers(subject, members, smoke, 2)
    with_gpus = {level for level, gpu, _ in whole if gpu}
    placements = {}
    for key, offers in whole.items():
        level, gpu, _ = key
        if level == SHARED_GPU:
            placements[key] = _place(offers, 1) or Placement(offers[0][1])
        elif gpu or level not in with_gpus:
            trials = [trial for _, trial in offers]
            spread = _place(half[key], trials[0].host.nodes) if trials[0].host.nodes > 1 else None
            drivers = tuple(trial.host.driver for trial in trials)
            blocked = Placement(replace(min(trials, key=_why_not), other_drivers=drivers))
            placements[key] = spread or _place(offers, 1) or blocked
    # Ranks that share a GPU add nothing where the cluster can give them one each.
    several = {
        key[1:] for key, it in placements.items() if it.need and key[0] in ("multi-gpu", "multi-node-gpu")
    }
    return {key: it for key, it in placements.items() if key[0] != SHARED_GPU or key[1:] not in several}


def _offers(
    subject: Subject, members: Sequence[Member], smoke: SmokeSettings, copies: int
) -> dict[Key, list[tuple[Member, Trial]]]:
    offers: dict[Key, list[tuple[Member, Trial]]] = {}
    for member in members:
        machine = replace(member.machine, gpus=member.machine.gpus * copies)
        for trial in plan_trials(subject, machine, smoke):
            offers.setdefault(trial.key, []).append((member, trial))
    return offers


def _why_not(trial: Trial) -> tuple[bool, int, str]:
    """Sorts the reasons to report: a broken driver first, then that of the member with the most GPUs."""
    problem = trial.blocked or Problem("not-run", "")
    return problem.status != "error", -len(trial.candidates), problem.reason


def _place(offers: Sequence[tuple[Member, Trial]], nodes: int) -> Placement | None:
    able = [member for member, trial in offers if not trial.blocked]
    if len(able) < nodes:
        return None
    trial = next(trial for _, trial in offers if not trial.blocked)
    if nodes > 1 and len(machines(able)) >= nodes:
        able = machines(able)
    gpus = trial.host.gpu_count // nodes
    if not gpus:
        cpus = min(CORES_PER_TEST, *(member.cpus for member in able))
        return _on(trial, Need(tuple(able), cpus, nodes=nodes))

    # To Ray a node's GPUs are all alike. Where they are not, ask for so many that enough are of this kind.
    kind = trial.host.gpu, trial.host.sm
    others = {m.id: sum((gpu.name, gpu.sm) != kind for gpu in m.machine.gpus) for m in able}
    for spare in sorted(set(others.values())):
        among = tuple(m for m in able if others[m.id] <= spare <= len(m.machine.gpus) - gpus)
        if len(among) >= nodes:
            return _on(trial, Need(among, gpus=gpus + spare, nodes=nodes))
    return None


def _on(trial: Trial, need: Need) -> Placement:
    """The trial says how many machines and which drivers it can have, so earlier tests can be compared."""
    host = replace(trial.host, machines=min(need.nodes, len(machines(need.among))))
    drivers = tuple(member.machine.driver for member in need.among)
    if host.gpu:
        trial, host = replace(trial, other_drivers=drivers), replace(host, driver=drivers[0])
    return Placement(replace(trial, host=host), need)

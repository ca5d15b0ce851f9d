"""What ``pick`` says about its answer."""

import shlex
from collections.abc import Iterator, Sequence

from knowngood.core.model import SHARED_GPU, is_gpu_level
from knowngood.core.redact.variables import WITHHELD
from knowngood.core.text import counted, headline
from knowngood.core.versions import numbers
from knowngood.evidence.hardware import cpu_ops_reason, kernels_for, oldest_driver
from knowngood.evidence.model import Evidence
from knowngood.facts.gpus import gpu_name
from knowngood.pick.choose import Choice, Miss, Want, status_and_place

NEAREST = 5


def describe(choice: Choice, want: Want, command: Sequence[str] = ()) -> Iterator[str]:
    row = choice.row
    yield row.id
    for item in choice.evidence:
        yield f"  evidence: {_evidence(item)}"
    if want.needs:
        yield f"  checks:   {', '.join(want.needs)} passed"
    if settings := choice.evidence[0].settings:
        timeout = settings.timeout and f"timeout = {settings.timeout}"
        gpus = settings.gpu_count and f"gpu_count = {settings.gpu_count}"
        if said := [text for text in (gpus, timeout) if text]:
            yield f"  settings: {', '.join(said)}"
    yield from (f"  note:     {caveat}" for caveat in caveats(choice, want))
    if command and want.subject == "image":
        yield f"  run:      {shlex.join(command)}"
    elif settings and settings.env:
        yield f"  env:      {shlex.join(f'{name}={value}' for name, value in sorted(settings.env.items()))}"


def caveats(choice: Choice, want: Want) -> Iterator[str]:
    row, proof = choice.row, choice.evidence[0]
    on_gpu = is_gpu_level(proof.level)
    if proof.subject == "folder":
        yield "the lock was proven in a folder, on that host's own system libraries"
    if row.existing:
        yield f"this is {row.existing} as it was tested. Its Python is {row.interpreter}"
    if not on_gpu and row.cuda != "cpu":
        static = "".join(f"; it {kernels_for(row, sm)[1]}" for sm in want.sms)
        yield f"picked on CPU evidence, which proves nothing about a GPU{static}"
    yield from filter(None, (cpu_ops_reason(row), row.only_imported_note))
    for name, value in sorted(proof.settings.env.items()) if proof.settings else ():
        if value == WITHHELD:
            yield f"the tests ran with {name} set, and the table withholds its value: export your own"
    drivers = (oldest_driver(row, sm, proof.driver) for sm in ([proof.sm] if on_gpu else want.sms))
    if needed := max(filter(None, drivers), key=numbers, default=None):
        yield f"needs driver {needed} or later"
    for item in row.evidence:
        if item.slow_path and item.status == "passed" and item.content == proof.content:
            yield f"its pass at {item.level} is no proof of the fast path: {item.slow_path}"
        if item.status in ("failed", "flaky"):
            yield f"{status_and_place(item)}: {headline(item.reason or '')}"


def asked(want: Want) -> str:
    """What was wanted, in words."""
    gpus = " and ".join(gpu_name(None, sm) for sm in want.sms)
    parts = [
        *(f"{each.name} {each.text}" for each in want.versions),
        f"level {want.proof_level}{f' on {gpus}' if gpus else ''}",
        *([f"driver {want.driver}"] if want.driver else []),
        *(f"check {name}" for name in want.needs),
    ]
    return ", ".join(parts)


def nearest(misses: Sequence[Miss]) -> Iterator[str]:
    for miss in misses[:NEAREST]:
        yield f"  {miss.row.id}: {'; '.join(miss.lacks)}"
    if len(misses) > NEAREST:
        yield f"  and {counted(len(misses) - NEAREST, 'more cell')}"


def _evidence(item: Evidence) -> str:
    parts = [f"passed {item.level}"]
    if is_gpu_level(item.level):
        parts[0] += f" on {item.gpu_count} x {gpu_name(item.gpu, item.sm)}"
        parts.append(f"driver {item.driver or 'unknown'}")
    if item.level == SHARED_GPU:
        parts.append("two ranks simulated on one GPU")
    if item.backend != "docker":
        parts.append("in a folder" if item.subject == "folder" else f"under {item.backend}")
    if item.level.startswith("multi-node"):
        simulated = item.simulated or item.hosts < 2
        parts.append("nodes simulated on one machine" if simulated else counted(item.hosts, "machine"))
    if measured := item.interconnect:
        parts.append(f"over {measured.transport} at {measured.bus_bandwidth:g} GB/s")
    return ", ".join([*parts, item.time[:10]])

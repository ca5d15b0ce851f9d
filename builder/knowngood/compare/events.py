"""The values that one run met, read from its traces. They are JSON, so nothing of a cell runs on the host."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

Moment = tuple[float, float]
"""A clock, and the seconds for which the process had by then waited for a core."""


class Usage(Struct, frozen=True):
    """One process's time and memory."""

    span: tuple[Moment, Moment]
    left_out: list[tuple[Moment, Moment]]
    """Imports and warm-up."""
    steps: int
    step_seconds: list[float]
    """The median step on the clock, and without the waits for a core."""
    peak_memory: int
    peak_gpu_memory: int


class Event(Struct, frozen=True, gc=False):
    """A tensor's sketch, a number or a text. The suite's ``hooks.observe`` writes most fields."""

    kind: str
    name: str
    step: int = 0
    part: str = ""
    """Which of several tensors or numbers it is."""
    place: str | None = None
    """The line of the project's code that asked for it."""
    detail: bool = False
    """It may say where a difference began, but is no result."""
    loading: bool = False
    folded: bool = False
    """It is the sum of all that the trace had no more room for."""
    values: tuple[float, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = ""
    norm: float = 0.0
    mean: float = 0.0
    not_finite: tuple[int, ...] = ()
    text: str | None = None
    about: tuple[str, ...] = ()
    arguments: tuple[float, ...] = ()
    streams: dict[str, int] = {}
    random: bool = False
    usage: Usage | None = None

    moved: float = 0.0
    """For trained weights, how far they are from the last time that they were traced."""
    unit: float = 0.0
    """For a printed number, the last place to which it was rounded."""
    line: str = ""
    """For a printed number, the text around it."""
    late: bool = False
    """It came after the check's last step, when the script may be ended at any time."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def deviation(self) -> float:
        return math.sqrt(max(0.0, self.norm**2 / max(1, self.size) - self.mean**2))


class Series(NamedTuple):
    """The events of one quantity, such as a module's output, over all steps."""

    process: str
    kind: str
    name: str
    part: str


class Key(NamedTuple):
    """The same for the events of two runs that are to be compared."""

    series: Series
    step: int
    occurrence: int


class Process(NamedTuple):
    name: str
    is_worker: bool
    events: list[Event]
    usage: Usage | None


_DECODER = msgspec.json.Decoder(Event)


def read_processes(files: Iterable[bytes]) -> list[Process]:
    """``files`` are in the order in which their processes began. Raises ValueError if one is damaged."""
    processes, seen = [], Counter[str]()
    for data in files:
        # A process that was killed may have left half a line.
        events = _DECODER.decode_lines(data[: data.rfind(b"\n") + 1])
        if not events:
            continue
        header, body = events[0], list(_marked(events[1:]))
        seen[header.name] += bool(body)
        usage = next((each.usage for each in events if each.usage), None)
        processes.append(Process(f"{header.name} #{seen[header.name]}", header.detail, body, usage))
    return processes


def _marked(events: list[Event]) -> Iterator[Event]:
    first: dict[str, Event] = {}
    last: dict[str, Event] = {}
    is_late = False
    for event in events:
        is_late |= event.kind == "end"
        if event.kind in ("weights", "update", "final"):
            since = (first if event.kind == "final" else last).get(event.name)
            if event.kind != "weights":
                is_like = since and len(since.values) == len(event.values)
                event = replace(
                    event, moved=math.dist(since.values, event.values) if since and is_like else event.norm
                )
            last[event.name] = event
            first.setdefault(event.name, event)
        if event.kind != "end":
            yield replace(event, late=True) if is_late else event


def keyed(processes: Mapping[str, Iterable[Event]]) -> dict[Key, Event]:
    """In order. What the project's code asked for goes by its line, since a release may rename a class."""
    found, counts = {}, Counter[tuple[Series, int]]()
    for process, events in processes.items():
        for event in events:
            name = event.place if event.place and event.kind == "output" else event.name
            series, step = Series(process, event.kind, name, event.part), -1 if event.folded else event.step
            counts[series, step] += 1
            found[Key(series, step, counts[series, step])] = event
    return found

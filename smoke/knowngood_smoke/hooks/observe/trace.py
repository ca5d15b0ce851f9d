"""One process's trace: the values that it met, in order, as lines of JSON. Its size is bounded."""

import math
import os
import sys
import threading
import time
from typing import Any, Dict, Iterator, Mapping, NamedTuple, Optional, Sequence, Tuple

from knowngood_smoke.hooks import launched_rank
from knowngood_smoke.hooks.observe.sketch import is_array, sketch
from knowngood_smoke.hooks.records import Writer, printable

_ROOM = {"detail": 30_000, "result": 15_000, "loss": 30_000, "text": 20_000}
"""Events of each class, shared by the ranks."""
_WORKER_ROOM = 300
_MOST_NAMES = 2_000


class Request(NamedTuple):
    folder: str
    tensors: bool = False
    """If not, only the loss and the output are traced, which costs no time to speak of."""
    detail_from: int = 1
    """The step from which modules, gradients and updates are traced, for as long as there is room."""
    jitter: Optional[Sequence[int]] = None
    """Imitate rounding errors: a seed, and the first step at which to disturb outputs, and weights."""
    pinned: Sequence[str] = ()
    """Random functions whose draws are kept whole or, with ``replay``, are taken from that file."""
    replay: Optional[str] = None


def arrays_in(value: Any, path: str = "", depth: int = 4) -> Iterator[Tuple[str, Any]]:
    """The tensors in nested containers, each with its path, as ``[0]['logits']``."""
    if is_array(value):
        yield path, value
    elif depth and isinstance(value, Mapping):
        for key, item in value.items():
            yield from arrays_in(item, f"{path}[{key!r}]" if isinstance(key, (str, int)) else path, depth - 1)
    elif depth and isinstance(value, (list, tuple)):
        for index, item in enumerate(value[:1000]):
            yield from arrays_in(item, f"{path}[{index}]", depth - 1)
    elif depth and hasattr(value, "__dataclass_fields__"):
        yield from arrays_in(getattr(value, "__dict__", {}), path, depth)


class Trace:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.step = 1
        self.is_loading = False
        """A DataLoader is making a batch."""
        self._pid = self._finished_in = 0
        self._writer = Writer(os.devnull)
        self._room: Dict[str, int] = {}
        self._rest: Dict[Tuple[Any, ...], Dict[str, Any]] = {}
        self._is_worker = False
        self.role = ""

    @property
    def is_finished(self) -> bool:
        return self._finished_in == os.getpid()

    def is_active(self) -> bool:
        """Other threads run in no fixed order, and a test has assertions of its own."""
        if threading.current_thread() is not threading.main_thread() or "PYTEST_CURRENT_TEST" in os.environ:
            return False
        self._open()
        return not self._is_worker or self._room["detail"] > 0

    def wants_detail(self) -> bool:
        return self._room["detail"] > 0 and (self._is_worker or self.step >= self.request.detail_from)

    def _open(self) -> None:
        """Starts this process's file. A forked process gets one of its own."""
        if self._pid == os.getpid():
            return
        self._pid, self._rest = os.getpid(), {}
        multiprocessing, data = sys.modules.get("multiprocessing"), sys.modules.get("torch.utils.data")
        process = multiprocessing.current_process() if hasattr(multiprocessing, "current_process") else None  # type: ignore[union-attr]
        worker = data.get_worker_info() if data and hasattr(data, "get_worker_info") else None
        self._is_worker = bool(worker or (process and process.daemon))
        name = f"worker {worker.id}" if worker else process.name if process else "MainProcess"
        program = printable(os.path.basename(getattr(sys, "argv", [""])[0]))
        self.role = f"rank {launched_rank() or 0}, {name}, {program}"
        ranks = int(os.environ["WORLD_SIZE"]) if launched_rank() is not None else 1
        self._room = {kind: room // ranks for kind, room in _ROOM.items()}
        if self._is_worker:
            self.step, self.is_loading = 1, bool(worker)
            self._room = dict.fromkeys(_ROOM, _WORKER_ROOM * (len(os.listdir(self.request.folder)) < 32))
            if not self._room["detail"]:
                self._writer = Writer(os.devnull)
                return
        path = os.path.join(self.request.folder, f"{int(time.monotonic() * 1e6):020}-{self._pid}.jsonl")
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
        self._writer = Writer(path)
        self._writer.add(kind="process", name=self.role, detail=self._is_worker)

    def add(self, kind: str, name: str, detail: bool = False, **fields: Any) -> None:
        """A ``detail`` only says where a difference began. Any other event is a result, which can be one."""
        detail = detail or self._is_worker
        room = "detail" if detail else kind if kind in _ROOM else "result"
        event = {key: value for key, value in fields.items() if value is not None}
        event.update(kind=kind, name=printable(name), step=self.step)
        event.update(
            {key: True for key, is_so in (("detail", detail), ("loading", self.is_loading)) if is_so}
        )
        if detail and not self.wants_detail():
            return
        self._room[room] -= 1 + len(event.get("text", "")) // 200
        if self._room[room] >= 0 or kind == "final":
            self._writer.add(**event)
        elif not detail and len(self._rest) < _MOST_NAMES:
            self._fold(event)

    def _fold(self, event: Dict[str, Any]) -> None:
        """With no room left, the events of one name are summed up. Of a text, the last line is kept."""
        key = (event["kind"], event["name"], event.get("place"), event.get("part"))
        earlier = self._rest.get(key, {})
        if "text" in event and not earlier.get("text", "\n").endswith("\n"):
            event["text"] = f"{earlier['text']} {event['text']}"[-2000:]
        elif len(earlier.get("values", ())) == len(event.get("values", ())) > 0:
            event["values"] = [a + b for a, b in zip(earlier["values"], event["values"])]
            event["norm"] = earlier.get("norm", 0.0) + event.get("norm", 0.0)
        self._rest[key] = dict(event, folded=True)

    def add_array(self, kind: str, name: str, value: Any, detail: bool = False, **fields: Any) -> None:
        found = sketch(value) if not detail or self.wants_detail() else None
        if found:
            self.add(kind, name, detail, **found, **fields)

    def add_number(self, kind: str, name: str, value: float) -> None:
        if not self.is_active():
            return
        if math.isfinite(value):
            self.add(kind, name, values=[value], norm=abs(value), mean=value)
        else:
            self.add(
                kind, name, values=[0.0], not_finite=[int(value != value), int(value > 0), int(value < 0)]
            )

    def add_whole(self, key: str, values: Any) -> None:
        """A pinned draw, for the other side to replay."""
        self._writer.add(kind="pinned", name=key, values=values)

    def finish(self, usage: Optional[Dict[str, Any]]) -> None:
        self._finished_in = os.getpid()
        if usage is None and self._pid != os.getpid():
            return
        self._open()
        for event in self._rest.values():
            self._writer.add(**event)
        self._writer.add(kind="end", name="", usage=None if self._is_worker else usage)

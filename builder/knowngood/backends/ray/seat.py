"""The driver's end of a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from knowngood.backends.ray.placement import Member
from knowngood.backends.ray.worker import News, NodeLost, Worker
from knowngood.core import processes
from knowngood.core.errors import HostError, KnowngoodError

P = ParamSpec("P")
T = TypeVar("T")
Say = Callable[[str], object]


def check_interrupt() -> None:
    if processes.STOPPED.is_set():
        raise KeyboardInterrupt


def fetch(reference: Any, seconds: float = 300) -> Any:
    """``ray.get`` that an interrupt ends. A node that outlasts ``seconds`` counts as lost."""
    for _ in range(int(seconds / 0.5)):
        check_interrupt()
        try:
            return ray.get(reference, timeout=0.5)
        except GetTimeoutError:
            continue
        except RayTaskError as error:
            cause = error.cause
            raise HostError(cause.message if isinstance(cause, KnowngoodError) else repr(cause)) from None
        except RayError as error:
            raise NodeLost(f"it stopped answering, with Ray's {type(error).__name__}") from None
    raise NodeLost(f"it gave no answer for {seconds:.0f} s")


@dataclass(frozen=True)
class Voice:
    """Where a worker's words go."""

    log: Say
    show: Say
    say: Say


@dataclass(frozen=True)
class Seat:
    member: Member
    actor: Any
    voice: Voice

    def start(
        self, step: Callable[Concatenate[Worker, P], T], *arguments: P.args, **_: P.kwargs
    ) -> "Running[T]":
        fetch(self.actor.start.remote(step, *arguments))
        return Running(self)


class Running(Generic[T]):
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._doing: str | None = None

    def poll(self, call_off: bool = False) -> list[T]:
        """Waits a moment. Holds the step's value once it has ended, and raises what it raised."""
        news: News = fetch(self._seat.actor.news.remote(call_off))
        check_interrupt()
        voice = self._seat.voice
        if news.log:
            voice.log(news.log)
        for note in news.notes:
            voice.say(f"{self._seat.member.address}: {note}")
        if news.doing and news.doing != self._doing:
            voice.show(f"{news.doing} on {self._seat.member.address}")
        self._doing = news.doing
        if isinstance(news.outcome, BaseException):
            raise news.outcome
        return [cast(T, news.outcome)] if news.done else []

    def wait(self) -> T:
        while not (ended := self.poll()):
            pass
        return ended[0]

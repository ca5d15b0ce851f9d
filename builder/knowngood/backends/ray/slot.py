"""A slot: resources that Ray has reserved on one node, with the worker that runs in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from knowngood.backends.ray.placement import Member
from knowngood.backends.ray.worker import NodeLost, Update, Worker
from knowngood.core import threads
from knowngood.core.errors import HostError, KnowngoodError
from knowngood.trials.backend import Progress, Say

P = ParamSpec("P")
T = TypeVar("T")


def fetch(reference: Any, seconds: float = 300) -> Any:
    """``ray.get`` that an interrupt ends. A node that outlasts ``seconds`` counts as lost."""
    for _ in range(int(seconds / 0.5)):
        threads.pause()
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
class Slot:
    member: Member
    actor: Any
    progress: Progress
    say: Say

    def start(
        self, task: Callable[Concatenate[Worker, P], T], *arguments: P.args, **_: P.kwargs
    ) -> "Running[T]":
        fetch(self.actor.start.remote(task, *arguments))
        return Running(self)


class Running(Generic[T]):
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def wait(self, should_stop: Callable[[], bool] | None = None) -> T:
        """Hands on the task's log as it grows. Returns what the task returned, or raises what it raised."""
        slot, shown = self._slot, None
        while True:
            update: Update = fetch(slot.actor.update.remote(should_stop is not None and should_stop()))
            threads.pause()
            if update.log:
                slot.progress.log(update.log)
            for note in update.notes:
                slot.say(f"{slot.member.address}: {note}")
            if update.doing and update.doing != shown:
                slot.progress.show(f"{update.doing} on {slot.member.address}")
            shown = update.doing
            if isinstance(update.outcome, BaseException):
                raise update.outcome
            if update.done:
                return cast(T, update.outcome)

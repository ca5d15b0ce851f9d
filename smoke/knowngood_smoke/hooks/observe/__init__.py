"""What the hooks add under ``knowngood compare``: seeds, a trace of values, and time and memory.

Each process of the check writes one file of JSON lines. The host reads them, and does all the judging.
"""

import atexit
import importlib
import json
import os
import re
import sys
from typing import Any, Optional

from knowngood_smoke.hooks import after_import, wrap
from knowngood_smoke.hooks.observe import output, seeds
from knowngood_smoke.hooks.observe.trace import Request, Trace
from knowngood_smoke.hooks.observe.usage import Usage

_NOT_THE_CHECK = re.compile(
    r"\0(knowngood_smoke\.watchdog|torch\.distributed\.(run|launch)|[^\0]*/torchrun)\0"
    r"|\0from multiprocessing\.\w+_tracker |/_inductor/compile_worker/"
)


class Observer:
    """Is told of the script's training by ``of_torch``."""

    def __init__(self, request: Request) -> None:
        self.trace, self.usage = Trace(request), Usage()
        self.model: Any = None
        """The tracer of modules and optimizers, in a run that traces tensors."""
        self._pid = os.getpid()

    def before_update(self, optimizer: Any) -> None:
        if self.model:
            self.model.before_update(optimizer)

    def after_update(self, optimizer: Any, step: int, loss: Optional[float], is_whole: bool) -> None:
        """``is_whole``: no other optimizer is still to take part in this step."""
        self.trace.step, self._pid = step, os.getpid()
        if self.model:
            self.model.after_update(optimizer)
        if loss is not None:
            self.trace.add_number("loss", "loss", loss)
        if is_whole:
            if self.usage.has_gpu():
                sys.modules["torch.cuda"].synchronize()
            self.usage.end_step()
            self.trace.step = step + 1

    def finish(self) -> None:
        """At the last of a check's ``steps``, or as the process ends."""
        if self.trace.is_finished:
            return
        # A forked process that takes no step only serves another, and is part of that one's work.
        usage = self.usage.summary() if self._pid == os.getpid() else None
        if self.model and usage:
            self.model.finish()
        self.trace.finish(usage)


def install(text: str) -> Optional[Observer]:
    """None in a launcher or a helper of Python or torch, whose time and output are not the check's."""
    with open("/proc/self/cmdline", errors="replace") as stream:
        if _NOT_THE_CHECK.search(stream.read()):
            return None
    request = Request(**json.loads(text))
    observer = Observer(request)

    def finish_and_exit(original: Any, status: int) -> None:
        observer.finish()
        original(status)

    def load(name: str) -> Any:
        return importlib.import_module(f"{__name__}.{name}")

    def attach_to_torch(torch: Any) -> None:
        observer.model = load("model").Model(torch, observer.trace)
        load("draws").attach_to_torch(torch, observer.trace)

    seeds.install()
    output.install(observer.trace)
    if request.tensors:
        after_import("torch", attach_to_torch)
        after_import("numpy.random", lambda module: load("draws").attach_to_numpy(module, observer.trace))
        load("saved").install(observer.trace)
    atexit.register(observer.finish)
    wrap(os, "_exit", finish_and_exit)
    observer.usage.begin(sys.modules["_frozen_importlib"])
    return observer

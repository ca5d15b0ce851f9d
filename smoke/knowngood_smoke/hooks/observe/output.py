"""Traces what a script prints or logs, with the line of the project's code that did so."""

import contextlib
import functools
import os
import re
import sys
from types import FrameType
from typing import Any, Optional

from knowngood_smoke.hooks.observe import seeds
from knowngood_smoke.hooks.observe.places import own_place, topics
from knowngood_smoke.hooks.observe.trace import Trace
from knowngood_smoke.hooks.records import printable

_LONGEST = 200_000
_STANDARD = os.path.dirname(os.__file__)
_DIAGNOSTIC = re.compile(r"/(_py_)?(warnings|traceback)\.py$")
# These write for whoever calls them.
_PASSES_ON = re.compile(r"-packages/(click|typer|rich|loguru|absl|colorama)/")


def install(trace: Trace) -> None:
    """On the streams and not on ``print``, which TorchScript and numba must find as it is."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.write = functools.partial(_write, trace, stream.write, stream is sys.stdout)  # type: ignore[method-assign]


def _author(frame: Optional[FrameType]) -> Optional[FrameType]:
    """The frame that asked for the text, past ``logging`` and the like. None for a warning or a traceback."""
    while frame and frame.f_back:
        path = frame.f_code.co_filename
        if _DIAGNOSTIC.search(path):
            return None
        if not (_PASSES_ON.search(path) or (path.startswith(_STANDARD) and "-packages/" not in path)):
            break
        frame = frame.f_back
    return frame


def _write(trace: Trace, write: Any, is_stdout: bool, text: Any) -> Any:
    written = write(text)
    caller = sys._getframe().f_back
    frame = _author(caller) if caller and text.strip(" ") and trace.is_active() else None
    place = own_place(frame)
    if frame and (place or is_stdout):
        about = topics(frame.f_code.co_filename, frame.f_lineno) if place else None
        kept, streams = printable(text[:_LONGEST]), seeds.positions() or None
        trace.add("text", place or "", text=kept, place=place, about=about or None, streams=streams)
    return written

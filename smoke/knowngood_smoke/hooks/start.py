"""Ends a script once it has shown that it starts: at its argument parser, or at its first real work.

Before it passes, the imports that still lie ahead of it are run. A trace function sees the exceptions in the
project's own code, also those that it swallows, and sees the script end.
"""

import ast
import contextlib
import dis
import functools
import linecache
import os
import re
import signal
import sys
import threading
import time
import traceback
from types import FrameType, FunctionType, ModuleType
from typing import Any, Dict, Iterable, List, NoReturn, Optional, Sequence, Set, Tuple

from knowngood_smoke.hooks import after_import, lacks, source, wrap
from knowngood_smoke.hooks.records import Writer

_PARSER, _TRAINING, _WINDOW = "its argument parser", "its first backward pass", "its first window"
_STOPS = {
    # Hydra, Fire, jsonargparse, ConfigArgParse and HfArgumentParser go through argparse.
    "argparse:ArgumentParser.parse_args": _PARSER,
    "argparse:ArgumentParser.parse_known_args": _PARSER,
    "argparse:ArgumentParser.parse_known_intermixed_args": _PARSER,
    "optparse:OptionParser.parse_args": _PARSER,
    "getopt:getopt": _PARSER,
    "getopt:gnu_getopt": _PARSER,
    "click.core:Context.__init__": _PARSER,
    "typer.main:Typer.__call__": _PARSER,
    "absl.flags._flagvalues:FlagValues.__call__": _PARSER,
    "docopt:docopt": _PARSER,
    "fire.core:Fire": _PARSER,
    "tyro:cli": _PARSER,
    "cyclopts.core:App.__call__": _PARSER,
    "sacred.experiment:Experiment.run_commandline": _PARSER,
    "gin.config:parse_config": _PARSER,
    "torch.cuda:_lazy_init": "its first use of a GPU",
    "torch.cuda:set_device": "its first use of a GPU",
    "torch.distributed.distributed_c10d:init_process_group": "its process group",
    "torch.multiprocessing.spawn:spawn": "the start of its ranks",
    "torch.multiprocessing.spawn:start_processes": "the start of its ranks",
    "torch.utils.data.dataloader:DataLoader.__iter__": "its first batch",
    "torch.nn.modules.module:Module.__call__": "its first forward pass",
    "torch.autograd:backward": _TRAINING,
    "socket:getaddrinfo": "its first use of the network",
    "socket:socket.listen": "the start of its server",
    # With no display, Qt would abort the process. PySide2 is missing, since it crashes once it is wrapped.
    "PyQt5.QtWidgets:QApplication.__init__": _WINDOW,
    "PyQt6.QtWidgets:QApplication.__init__": _WINDOW,
    "PySide6.QtWidgets:QApplication.__init__": _WINDOW,
    "tkinter:Tk.__init__": _WINDOW,
}
# Their parsers are not the script's, which they go on to start.
_LAUNCHERS = re.compile(
    r"(torch\.distributed|accelerate|deepspeed|knowngood_smoke|pip)(\..*)?"
    r"|torchrun|accelerate-launch|fabric|horovodrun|colossalai|mim|coverage|cProfile|pip3"
)
_WATCHED = "KNOWNGOOD_START_WATCHED"

_Place = Tuple[FrameType, int]


class _Stopped(BaseException):
    """Leaves an import that cannot be finished, as it needs arguments or would go on to train."""


def watch(records: str, seconds: float) -> None:
    """Watches this process, unless it is a launcher, or a tool that the script runs."""
    with open("/proc/self/cmdline", errors="replace") as stream:
        words = re.sub(r"\0-[WX]\0[^\0]*", "", stream.read()).split("\0")[1:]
    program = next((word for word in words if word == "-c" or not word.startswith("-")), "")
    is_script = program.endswith(".py") and not lacks.is_installed(os.path.abspath(program))
    if is_script or not (_WATCHED in os.environ or _LAUNCHERS.fullmatch(os.path.basename(program))):
        os.environ[_WATCHED] = "1"
        _Start(records).begin(seconds)


def _stack(frame: Optional[FrameType]) -> List[_Place]:
    """Innermost first."""
    return list(traceback.walk_stack(frame)) if frame else []


def _trace_of(error: BaseException) -> List[_Place]:
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def _is_importing(stack: Sequence[_Place]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in stack)


def _in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]


def _own_function(parts: List[str], names: Dict[str, Any]) -> Optional[FunctionType]:
    """The project's function or constructor that a dotted name means. Finding it runs none of its code."""
    found = names.get(parts[0])
    for part in parts[1:]:
        found = vars(found).get(part) if type(found) is ModuleType else None
    if issubclass(type(found), type):
        found = vars(found).get("__init__")
    while type(found) is FunctionType and "__wrapped__" in vars(found):
        found = vars(found)["__wrapped__"]
    is_own = type(found) is FunctionType and not lacks.is_installed(found.__code__.co_filename)
    return found if is_own else None


class _Start:
    def __init__(self, records: str) -> None:
        self._writer, self._pid = Writer(records), os.getpid()
        self._main: Optional[FrameType] = None
        self._entry_point: Optional[str] = None
        self._parser_passed: Optional[str] = None
        self._errors: List[BaseException] = []
        self._main_error: Optional[BaseException] = None
        self._gave_up_at = ("", 0)
        self._is_ending = self._path_is_unknown = False
        self._behind: List[Tuple[str, range]] = []
        """The lines that the functions on the stack have run. A chdir there must not be repeated."""
        self._tried: Set[Tuple[str, int, str]] = set()

    def begin(self, seconds: float) -> None:
        for target, what in _STOPS.items():
            module, _, name = target.partition(":")
            after_import(module, functools.partial(self._attach, name, what))
        signal.signal(signal.SIGURG, functools.partial(self._time_is_up, seconds))
        threading.Thread(target=self._count_down, args=(seconds,), daemon=True).start()
        sys.settrace(self._on_call)

    def _attach(self, name: str, what: str, module: Any) -> None:
        holder, _, name = name.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if hasattr(owner, name):
            wrap(owner, name, functools.partial(self._reach, what))

    def _is_own(self, frame: FrameType) -> bool:
        path = frame.f_code.co_filename
        return frame is self._main or path == self._entry_point or not lacks.is_installed(path)

    def _where(self, stack: Sequence[_Place]) -> str:
        for frame, line in stack:
            if self._is_own(frame):
                return f" ({os.path.basename(frame.f_code.co_filename)}:{line})"
        return ""

    def _reach(self, what: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() != self._pid or threading.current_thread() is not threading.main_thread():
            return original(*args, **kwargs)
        stack = _stack(sys._getframe())
        detail = f"reached {what}{self._where(stack)}"
        if self._main and not self._is_ending and not _is_importing(stack):
            self._pass(detail, stack)
        # In the middle of an import, the module is left to finish if it can, since others need it.
        if what == _TRAINING:
            raise _Stopped(detail)
        try:
            result = original(*args, **kwargs)
        except SystemExit:
            raise _Stopped(detail) from None
        modules = [frame for frame, _ in stack if frame.f_code.co_name == "<module>"]
        if what == _PARSER and modules and self._is_own(modules[0]):
            self._parser_passed = detail
        return result

    def _count_down(self, seconds: float) -> None:
        main = threading.main_thread().ident or 0
        while True:
            time.sleep(0.1)
            if self._main and not _is_importing(_stack(sys._current_frames().get(main))):
                seconds -= 0.1
                if seconds <= 0 and not self._is_ending:
                    signal.pthread_kill(main, signal.SIGURG)

    def _time_is_up(self, seconds: float, number: int, frame: Optional[FrameType]) -> None:
        stack = _stack(frame)
        if not self._is_ending and not _is_importing(stack):
            self._pass(f"was still running {seconds:g} s after its imports{self._where(stack)}", stack)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._main is None:
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
                self._main = frame
                linecache.getlines(frame.f_code.co_filename)  # Its path may be relative, and a chdir follow.
                return self._on_event
        elif frame.f_back is self._main and frame.f_code.co_name == "main":
            self._entry_point = frame.f_code.co_filename  # That of a console script, although installed.
        if not self._is_own(frame):
            return None
        with contextlib.suppress(AttributeError):  # New in Python 3.7.
            frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if os.getpid() != self._pid or self._is_ending:
            return None
        if event == "exception" and not issubclass(argument[0], (StopIteration, GeneratorExit)):
            error = argument[1]
            if isinstance(error, BaseException):
                error.__traceback__ = argument[2]
                imports = [
                    each for each in self._errors if isinstance(each, ImportError) and each is not error
                ]
                self._errors = [*imports[-20:], error]
            if frame is self._main:
                self._main_error = error
                self._parser_passed = None  # The import that went through the parser has failed.
        elif frame is self._main and event == "line" and self._parser_passed:
            self._pass(self._parser_passed, _stack(frame), has_begun=False)
        elif frame is self._main and event == "return":
            has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
            self._at_end(has_returned)
        elif event == "return" and frame.f_back is self._main and frame.f_code.co_name == "main":
            self._gave_up_at = (frame.f_code.co_filename, frame.f_lineno)
        return self._on_event

    def _at_end(self, has_returned: bool) -> None:
        """Judges a script that ends by itself."""
        sys.settrace(None)  # It would fail as Python shuts down, and print that after the script's error.
        last = self._errors[-1] if has_returned and self._errors else self._main_error
        if last is not None and (not has_returned or self._was_unexpected(last) or lacks.lack(last)):
            reason = self._excuse(last)
            if reason:
                self._pass(reason, _trace_of(last))
            if not has_returned and not (isinstance(last, SystemExit) and not last.code):
                self._writer.add(start="failed", detail=_in_words(last))
                return  # Python prints the error, and exits with its status.
        swallowed = [each for each in self._errors if self._was_unexpected(each)]
        if isinstance(last, SystemExit) and last.__context__:
            swallowed.append(last.__context__)
        if swallowed:
            self._fail(swallowed[-1], "it caught an error and ended before any parser or work: ")
        path, line = lacks.raised_at(last) if last and not has_returned else self._gave_up_at
        if source.rejects_environment(path, line):
            place = f"{os.path.basename(path)}:{line}"
            self._exit("failed", f"it tested its environment and ended before any parser or work ({place})")
        self._pass("ran to its end", _trace_of(last) if last and not has_returned else [])

    def _was_unexpected(self, error: BaseException) -> bool:
        """Whether an error that the script caught may be why it did nothing."""
        frame, line = _trace_of(error)[-1]
        if isinstance(error, ImportError):
            return not source.has_fallback(frame.f_code.co_filename, line)
        return not isinstance(error, SystemExit) and source.catches_all(frame.f_code.co_filename, line)

    def _excuse(self, error: BaseException) -> Optional[str]:
        """Where the script stopped, if the error is no fault of the cell."""
        if isinstance(error, _Stopped):
            return str(error)
        lack, package = lacks.lack(error), lacks.importing_package(error)
        if lack in (lacks.GPU, lacks.NETWORK) and (package or isinstance(error, ImportError)):
            self._exit(
                "skipped", f"{package or 'a module'} cannot be imported without {lack}: {_in_words(error)}"
            )
        if not lack or package:
            return None
        return f"stopped where it needs {lack}{self._where(_trace_of(error))}: {_in_words(error)}"

    def _pass(self, detail: str, stack: Sequence[_Place], has_begun: bool = True) -> NoReturn:
        self._is_ending = True
        sys.settrace(None)
        self._import_ahead(stack, has_begun)
        self._exit("passed", detail)

    def _import_ahead(self, stack: Sequence[_Place], has_begun: bool = True) -> None:
        for frame, line in [each for each in stack if self._is_own(each[0])]:
            if frame.f_code.co_name != "<module>":
                self._behind.append((frame.f_code.co_filename, range(frame.f_code.co_firstlineno, line)))
            names = {**frame.f_globals, **frame.f_locals}
            self._follow(source.imports_ahead(frame, line, has_begun), frame.f_code.co_filename, names)

    def _follow(self, statements: Iterable[ast.stmt], path: str, names: Dict[str, Any]) -> None:
        for statement in statements:
            place = (path, statement.lineno, ast.dump(statement))
            if place in self._tried or any(path == it and place[1] in lines for it, lines in self._behind):
                continue
            self._tried.add(place)
            parts = source.called_name(statement)
            function = _own_function(parts, names) if parts else None
            if function:
                code = function.__code__
                self._follow(source.imports_in(code), code.co_filename, dict(function.__globals__))
            elif not parts:
                self._run(statement, path, names)

    def _run(self, statement: ast.stmt, path: str, names: Any) -> None:
        module = ast.parse("")
        module.body = [statement]
        try:
            exec(compile(module, path, "exec"), names)
        except BaseException as error:
            if not source.is_import(statement):
                self._path_is_unknown |= source.sets_path(statement)
            elif self._excuse(error):
                self._import_ahead([each for each in _trace_of(error) if each[0].f_globals is not names])
            elif isinstance(error, ModuleNotFoundError) and self._path_is_unknown:
                self._exit("skipped", f"its arguments decide where it imports from: {_in_words(error)}")
            else:
                self._fail(error)

    def _fail(self, error: BaseException, preface: str = "") -> NoReturn:
        traceback.print_exception(type(error), error, error.__traceback__, file=sys.__stderr__)
        self._exit("failed", preface + _in_words(error))

    def _exit(self, status: str, detail: str) -> NoReturn:
        """At once, so that no handler of the script's has a say."""
        self._writer.add(start=status, detail=detail)
        os._exit(1 if status == "failed" else 0)

"""Code that runs inside the Python processes of a user's check, which is not edited for it.

``startup/sitecustomize.py`` calls ``install`` as each of those processes starts. A hook then waits until the
check imports its module. Until then nothing more is imported, so the check starts as it would without us.
"""

import atexit
import importlib
import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder, SourceFileLoader

TYPE_CHECKING = False  # Importing typing would slow the start of every process.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable

RECORDS = "KNOWNGOOD_RECORDS"
"""The variable that names the file to which the hooks append what they see, as lines of JSON."""
START = "KNOWNGOOD_START"
"""Set for a start check, to the seconds for which the script may run outside its imports."""
STEPS = "KNOWNGOOD_STEPS"
"""Set to the number of optimizer steps after which the script is ended."""
ONLY_TESTS = "KNOWNGOOD_ONLY_TESTS"
"""Names a file with a JSON list of the only tests that pytest is to run."""
OBSERVE = "KNOWNGOOD_OBSERVE"
"""Set under ``knowngood compare``, to an ``observe.trace.Request`` as JSON."""
WATCHED = "KNOWNGOOD_WATCHED"
"""Set for the suite's own checks, to a folder with an empty file for each of the project's modules."""
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
"""The folder that must lead PYTHONPATH for any of these to work."""

_waiting: "dict[str, list[Callable[[ModuleType], None]]]" = {}


def after_import(name: str, attach: "Callable[[ModuleType], None]") -> None:
    """Calls ``attach`` with the module, now or as soon as it has been imported."""
    if name in sys.modules:
        attach(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(attach)


def wrap(owner: "Any", name: str, around: "Callable[..., Any]") -> None:
    """Replaces a function or method with one that calls ``around(original, *args, **kwargs)``."""
    import functools

    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
        return around(original, *args, **kwargs)

    wrapper.knowngood_wraps = True  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name in _waiting else None
        if spec is None or not isinstance(spec.loader, (SourceFileLoader, ExtensionFileLoader)):
            return None
        execute = spec.loader.exec_module

        def execute_and_attach(module: "ModuleType") -> None:
            execute(module)
            try:
                for attach in _waiting[name]:
                    attach(module)
            except Exception as error:
                # Not raised, since a script that caught it would go on unwatched. The host knows these words.
                print(f"HookError: knowngood cannot watch {name}: {error!r}", file=sys.stderr, flush=True)
                os._exit(1)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


class _Tripwire:
    """Removes the file of each watched module that is asked for, whether or not it then imports."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.names = set(os.listdir(folder) if os.path.isdir(folder) else ())

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        if name in self.names:
            try:  # noqa: SIM105 (contextlib may be a watched name)
                os.unlink(os.path.join(self.folder, name))
            except FileNotFoundError:
                pass


def watch(folder: str) -> None:
    tripwire = _Tripwire(folder)
    for name in list(sys.modules):
        tripwire.find_spec(name)
    sys.meta_path.insert(0, tripwire)


def _append(records: str, line: str) -> None:
    if os.access(records, os.W_OK):
        with open(records, "a") as stream:
            stream.write(line + "\n")


def _record_if_alone(records: str) -> None:
    """If the check's first process started no other, the hooks saw all that ran, whatever it printed."""
    if os.getsid(0) == os.getpid() and not any(os.times()[2:4]):  # The CPU time of its children.
        _append(records, '{"processes": "one"}')


def launched_rank() -> "int | None":
    """This process's rank, if a launcher started it as one of several."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(rank) if rank.isdecimal() and size.isdecimal() and int(size) > 1 else None


def install(records: str) -> None:
    def load(hook: str) -> "Any":
        return importlib.import_module(f"{__name__}.{hook}")

    sys.meta_path.insert(0, _Finder())
    if START in os.environ:
        load("start").watch(records, float(os.environ[START]))
        return
    steps = int(os.environ.get(STEPS, 0))
    observer = load("observe").install(os.environ[OBSERVE]) if OBSERVE in os.environ else None
    after_import("unittest.result", lambda module: load("of_unittest").attach(module, records))
    after_import("_pytest.config", lambda module: load("of_pytest").attach(module, records))
    after_import("torch", lambda module: load("of_torch").attach(module, records, steps, observer))
    after_import(
        "torch.distributed.distributed_c10d", lambda module: load("of_torch").attach_groups(module, records)
    )
    if launched_rank() is not None:
        _append(records, f'{{"pid": {os.getpid()}, "rank": {launched_rank()}}}')
    atexit.register(_record_if_alone, records)

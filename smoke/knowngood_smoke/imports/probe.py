"""``python probe.py PLAN EVENTS`` tries imports, and writes what happens to EVENTS as lines of JSON.

The plan's ``first`` targets are tried in this process, and each of its ``then`` targets in a fork of it.
A target is a module's name or a library's path. ``paths`` gives the real path of each compiled module.
This is run as a script, and imports nothing of the suite.
"""

import ctypes
import importlib
import json
import os
import sys
import traceback
from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import Any, Callable, Dict, List, Optional


class Probe:
    def __init__(self, events: str, paths: Dict[str, str]) -> None:
        self.events, self.paths = events, paths
        self.loads: Dict[str, Optional[Dict[str, Any]]] = {}
        """For each binary that has been asked for, the error, or None if it loaded."""

    def run(self, first: List[str], then: List[str]) -> None:
        # Watching the loaders shows the errors that a package catches and hides.
        self.watch(ExtensionFileLoader, "create_module", lambda loader, *_, **__: loader.path)
        self.watch(ExtensionFileLoader, "exec_module", lambda loader, *_, **__: loader.path)
        self.watch(ctypes.CDLL, "__init__", lambda _, name=None, *__, **___: name)
        if not all(map(self.attempt, first)):
            return
        loaded = {path for path, error in self.loads.items() if error is None}
        for target in then:
            if self.paths.get(target, target) in loaded:
                self.send_event(target=target, error=None, loads={})
                continue
            child = os.fork()
            if child == 0:
                self.attempt(target)
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            self.send_event(code=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
            # What a module has loaded on its way needs no fork of its own.
            for event in read_events(self.events)[-2:]:
                loaded.update(path for path, error in event.get("loads", {}).items() if error is None)

    def attempt(self, target: str) -> bool:
        self.send_event(started=target)
        before, error, unasked = dict(self.loads), None, False
        try:
            if target.startswith("/"):
                if find_spec("torch"):
                    importlib.import_module("torch")
                ctypes.CDLL(target)
            else:
                if "." in target:
                    importlib.import_module(target.rpartition(".")[0])
                unasked = target in self.paths and self.paths[target] not in self.loads
                importlib.import_module(target)
        except BaseException as raised:
            traceback.print_exc()
            error = dict(describe(raised), unasked=unasked)
        for name, path in self.paths.items():  # mypyc's modules load one another without Python's loader.
            if error is None and getattr(sys.modules.get(name), "__file__", None) == path:
                self.loads.setdefault(path, None)
        loads = {path: it for path, it in self.loads.items() if (path, it) not in before.items()}
        self.send_event(target=target, error=error, loads=loads)
        return error is None

    def watch(self, owner: type, method: str, file_of: Callable[..., Any]) -> None:
        real = getattr(owner, method)

        def watched(*args: Any, **kwargs: Any) -> Any:
            path = os.path.realpath(str(file_of(*args, **kwargs)))
            try:
                result = real(*args, **kwargs)
            except Exception as error:
                self.loads[path] = describe(error)
                raise
            self.loads[path] = None
            return result

        setattr(owner, method, watched)

    def send_event(self, **event: Any) -> None:
        with open(self.events, "a") as stream:
            stream.write(json.dumps(event) + "\n")


def describe(error: BaseException) -> Dict[str, Any]:
    """The messages of an error and of those behind it, and the top-level module whose absence began it."""
    chain = [error]
    while len(chain) < 10:
        cause = chain[-1].__cause__ or chain[-1].__context__
        if cause is None:
            break
        chain.append(cause)
    missing = [each.name for each in chain if isinstance(each, ModuleNotFoundError) and each.name]
    return {
        "messages": [f"{type(each).__name__}: {each}"[:4000] for each in chain],
        "absent": missing[0] if missing and "." not in missing[0] else None,
    }


def read_events(path: str) -> List[Dict[str, Any]]:
    with open(path) as stream:
        return [json.loads(line) for line in stream if line.endswith("\n")]


def main() -> None:
    with open(sys.argv[1]) as stream:
        plan = json.load(stream)
    probe = Probe(sys.argv[2], plan["paths"])
    # A package must see neither this script's arguments nor the modules in its folder.
    sys.argv[:] = [""]
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]
    probe.run(plan["first"], plan["then"])
    os._exit(0)  # Without waiting for threads that an import has started.


if __name__ == "__main__":
    main()

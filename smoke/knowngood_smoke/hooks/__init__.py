"""Code that runs inside the Python processes of a user's check, which is not edited for it.

``startup/sitecustomize.py`` calls ``install`` as each of those processes starts. A hook then waits until the
check imports its module. Until then nothing more is imported, so the check starts as it would without us.
"""

import atexit
import importlib
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False  # Importing typing would slow the start of every process.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

RECORDS = "KNOWNGOOD_RECORDS"
"""The variable that names the file to which the hooks append what they see, as lines of JSON."""

_HOOKS = {
    "unittest.result": "knowngood_smoke.hooks.of_unittest",
    "_pytest.config": "knowngood_smoke.hooks.of_pytest",
}
"""Once a key has been imported, the ``attach`` function of its value is called with it."""


class _Finder:
    def __init__(self, records: str) -> None:
        self._records = records

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name in _HOOKS else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_attach(module: "ModuleType") -> None:
            execute(module)
            importlib.import_module(_HOOKS[name]).attach(module, self._records)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def _record_if_alone(records: str) -> None:
    """If the check's first process started no other, the hooks saw all that ran, whatever it printed."""
    is_first = os.getsid(0) == os.getpid() and os.access(records, os.W_OK)
    if is_first and not any(os.times()[2:4]):  # The CPU time of its children.
        with open(records, "a") as stream:
            stream.write('{"processes": "one"}\n')


def install(records: str) -> None:
    sys.meta_path.insert(0, _Finder(records))
    atexit.register(_record_if_alone, records)

"""``python registrations.py FOLDER`` prints where each check of the suite in FOLDER is registered.

It imports the suite to find out, so that checks made in a loop or by a function are found too.
"""

import importlib
import inspect
import json
import sys
from typing import Any

SETTINGS = ("core", "levels", "needs", "cpu_needs", "distributed", "timeout")


def main(folder: str) -> None:
    found = {}

    class Recorder(dict[str, Any]):
        def __setitem__(self, name: str, check: Any) -> None:
            super().__setitem__(name, check)
            caller = next(frame for frame in inspect.stack(0) if frame.function == "<module>")
            found[name] = {
                "module": caller.frame.f_globals["__name__"],
                "line": caller.lineno,
                "settings": [getattr(check, setting) for setting in SETTINGS],
            }

    sys.path.insert(0, folder)
    vars(importlib.import_module("knowngood_smoke.registry"))["REGISTERED"] = Recorder()
    importlib.import_module("knowngood_smoke.catalogue")
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])

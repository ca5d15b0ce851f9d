"""Python runs this as it starts, since the suite puts this folder on the PYTHONPATH of a check.

Any Python that the check starts reads it, so it holds only what Python 2 can parse.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _here]

if sys.version_info >= (3, 6):
    sys.path.insert(0, os.path.normpath(os.path.join(_here, "../../..")))
    from knowngood_smoke import hooks

    del sys.path[0]
    if hooks.RECORDS in os.environ:
        hooks.install(os.environ[hooks.RECORDS])
    if hooks.WATCHED in os.environ:
        hooks.watch(os.environ[hooks.WATCHED])

# This file hides the environment's own sitecustomize, if it has one, so that is run now.
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    sys.modules["sitecustomize"] = _this
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise

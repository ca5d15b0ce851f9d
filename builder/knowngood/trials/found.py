"""Finds the interpreter that has torch, in an image or an environment that no lock describes."""

from collections.abc import Callable, Sequence

import msgspec

from knowngood.core.errors import CellFailure
from knowngood.evidence.record import Image
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject

PROBE_SECONDS = 120

# It does not import torch: a torch that cannot be imported is for the suite to report.
_PROBE = """
import importlib.util, json, os, runpy, sys
torch = importlib.util.find_spec("torch")
if torch is None or not os.path.isfile(torch.origin or ""):
    sys.exit("no module named torch")
found = {"python": "%d.%d" % sys.version_info[:2]}
try:
    built = runpy.run_path(os.path.join(os.path.dirname(torch.origin), "version.py"))
    found.update(torch=built["__version__"].split("+")[0], cuda=built["cuda"] or "cpu")
except Exception:
    pass
print(json.dumps(found))
"""


def first_with_torch(
    candidates: Sequence[tuple[str, ...]],
    run: Callable[[Sequence[str]], NodeOutput],
    image: Image | None,
    fix: str,
) -> Subject:
    """The subject for the first of these interpreters that has torch. ``run`` runs a command in it."""
    answers, backend = [], "docker" if image else "process"
    for python in candidates:
        output = run([*python, "-c", _PROBE])
        try:
            versions = msgspec.json.decode(output.last_line, type=dict[str, str])
        except (msgspec.DecodeError, UnicodeDecodeError):
            versions = {}
        if "python" in versions:
            return Subject("check", "", None, image, versions, kind="found", backend=backend, python=python)
        said = output.exit.stopped or output.excerpt.rpartition("\n")[2] or f"exit status {output.exit.code}"
        answers.append(f"{' '.join(python)}: {said}")
    raise CellFailure("found no Python with torch", fix, "\n".join(answers))

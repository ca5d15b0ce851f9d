"""Checks that the environment has the expected packages, and that they import."""

import importlib
import os

from knowngood_smoke import versions
from knowngood_smoke.context import Run, require
from knowngood_smoke.imports.complaints import find_complaints
from knowngood_smoke.lazy import torch
from knowngood_smoke.packages import PACKAGES
from knowngood_smoke.registry import check

_IMPORTS_TIMEOUT = 1200


@check("versions")
def installed_versions(run: Run) -> None:
    found = versions.installed(run.versions)
    found["cuda"] = ".".join((torch.version.cuda or "cpu").split(".")[:2])
    complaints = []
    for name, expected in run.versions.items():
        got = found.get(name)
        if got is None:
            complaints.append(f"{name} is not installed, expected {expected}")
        elif not (f"{got}.".startswith(f"{expected}.") if name == "python" else versions.same(got, expected)):
            complaints.append(f"{name} is {got}, expected {expected}")
    require(not complaints, "; ".join(complaints))
    # Metadata can belong to another copy than the one that Python imports.
    for name, package in PACKAGES.items():
        if name in run.versions and not package.is_probed:
            imported = importlib.import_module(package.module).__version__
            expected = run.versions[name]
            require(versions.same(imported, expected), f"{name} imports as {imported}, expected {expected}")


@check("imports", when=versions.without_checks, timeout=_IMPORTS_TIMEOUT)
def imports(run: Run) -> None:
    if os.environ.get("LOCAL_RANK", "0") != "0":
        return  # The ranks of a node share its files.
    # It stops before the supervisor would stop it, so that it can name the import that hangs.
    seconds = 0.9 * float(os.environ.get("KNOWNGOOD_TIMEOUT") or _IMPORTS_TIMEOUT)
    names, cpu_build = versions.without_checks(run.versions), run.versions.get("cuda") == "cpu"
    own = [name for name in names if run.versions[name] == versions.ANY]
    complaints = find_complaints(names, run.on_gpu, str(run.folder), seconds, cpu_build, own)
    require(not complaints, "; ".join(complaints))


@check("numpy-bridge", needs=["numpy"])
def numpy_bridge(run: Run) -> None:
    import numpy

    values = [[1, -2, 3], [4, 5, -6]]
    for dtype in ("float32", "float64", "int64"):
        array = numpy.array(values, dtype=dtype)
        tensor = torch.from_numpy(array)
        run.close(f"from_numpy of {dtype}", tensor.to(run.device), values)
        back = run.put(values, tensor.dtype).t().cpu().numpy()
        run.equal(f"numpy() of {dtype}", (str(back.dtype), back.T.tolist()), (dtype, values))
        array[0, 0] = 7
        run.equal("a write to the array, seen from its tensor", tensor[0, 0].item(), 7)

"""Facts read from the binaries without running them: their GPU architectures and missing libraries."""

import glob
import os
import re
import sys
from collections import deque
from typing import Any, Dict, List, Mapping, Optional, Set

from knowngood_smoke import elf, fatbin, metadata
from knowngood_smoke.fatbin import Kernels
from knowngood_smoke.imports import contents
from knowngood_smoke.packages import PACKAGES, Package
from knowngood_smoke.versions import package_folder, without_checks

# OpenCV has no check, but many packages import it, and it needs system libraries that slim images lack.
_OPENCV = Package("cv2", binaries=("cv2*.so",))
_DRIVER = re.compile(r"libcuda\.so|libnvidia-")
_SYSTEM = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu")


def facts(arch_flags: Optional[str], expected: Mapping[str, str]) -> Dict[str, Any]:
    """The ``static`` part of a report."""
    return {
        "kernels": kernels(arch_flags),
        "mmcv_ops": ops(PACKAGES["mmcv"]),
        "unresolved": unresolved(),
        "without_modules": without_modules(expected),
    }


def without_modules(expected: Mapping[str, str]) -> List[str]:
    """The named packages in which ``imports`` has nothing to try: metapackages, data, stubs and programs."""
    distributions = filter(None, map(metadata.find, without_checks(expected)))
    return [each.name for each in distributions if not contents.has_modules(each, contents.read(each))]


def kernels(arch_flags: Optional[str]) -> Dict[str, Kernels]:
    """The GPU architectures of each package that has any.

    ``arch_flags`` is torch's own list, as ``sm_80 compute_80``. It is preferred to reading torch's binary,
    which also holds NVIDIA's libraries, and those serve more GPUs than torch does.
    """
    found = {}
    binaries = {name: _binaries(package) for name, package in PACKAGES.items()}
    for distribution in filter(None, map(metadata.find, metadata.built())):
        paths = (
            os.path.join(distribution.folder, file) for file in distribution.files if file.endswith(".so")
        )
        binaries[distribution.name] = [path for path in paths if os.access(path, os.R_OK)]
    for name in binaries:
        if name == "torch" and arch_flags:
            sm = re.findall(r"sm_(\d+)", arch_flags)
            ptx = re.findall(r"compute_(\d+)", arch_flags)
        else:
            files = [fatbin.architectures(path) for path in binaries[name]]
            sm = [each.replace(".", "") for file in files for each in file["sm"]]
            ptx = [each.replace(".", "") for file in files for each in file["ptx"]]
        if sm or ptx:
            found[name] = {"sm": fatbin.dotted(map(int, sm)), "ptx": fatbin.dotted(map(int, ptx))}
    return found


def ops(package: Package) -> Optional[str]:
    """What the package's compiled operators are built for: ``cuda`` or ``cpu``. None if it has none."""
    paths, folder = _binaries(package), package_folder(package.module)
    if not (paths and folder and package.has_ops and package.has_ops(folder)):
        return None
    for path in paths:
        with open(path, "rb") as stream:
            if ".nv_fatbin" in elf.sections(stream):
                return "cuda"
    return "cpu"


def unresolved() -> List[str]:
    """The shared libraries that are needed and missing.

    As in a real import, torch comes first, and what it has loaded serves the other packages too.
    """
    usual = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), os.path.join(sys.prefix, "lib"), *_SYSTEM]
    # torch loads the libraries of NVIDIA's wheels by itself where its run path misses them.
    wheels = [path for folder in sys.path for path in glob.glob(glob.escape(folder) + "/nvidia/*/lib")]
    cached = _loader_cache()
    loaded: Set[str] = set()
    missing: Set[str] = set()
    for package in (*PACKAGES.values(), _OPENCV):
        queue = deque((path, wheels if package.module == "torch" else []) for path in _binaries(package))
        wanted = set()
        while queue:
            path, inherited = queue.popleft()
            needs = elf.needs(path)
            loaded.update(needs.own_names)
            folders = needs.folders + inherited
            for name in needs.libraries:
                if name in loaded or _DRIVER.match(name):
                    continue
                places = [os.path.join(folder, name) for folder in folders + usual] + [cached.get(name, "")]
                place = next((each for each in places if os.access(each, os.R_OK)), None)
                if place:
                    loaded.add(name)
                    queue.append((place, folders))
                else:
                    wanted.add(name)
        missing |= wanted - loaded
    return sorted(missing)


def _binaries(package: Package) -> List[str]:
    folder = package_folder(package.module)
    if folder is None:
        return []
    paths = (path for name in package.binaries for path in glob.glob(f"{glob.escape(folder)}/{name}"))
    return sorted(path for path in paths if os.access(path, os.R_OK))


def _loader_cache() -> Dict[str, str]:
    try:
        with open("/etc/ld.so.cache", "rb") as stream:
            paths = re.findall(rb"/[\w./+-]+\.so[\w.]*", stream.read())
    except OSError:
        return {}
    return {os.path.basename(path): path for path in map(os.fsdecode, paths)}

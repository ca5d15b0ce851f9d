"""What the binaries hold and need. None of it takes a GPU, and none of it shows that they work."""

import glob
import os
import re
import sys
from collections import deque
from typing import Any, Dict, List, Optional, Set

from knowngood_smoke import elf, fatbin
from knowngood_smoke.fatbin import Kernels
from knowngood_smoke.versions import package_folder

# The libraries that an import loads. Optional ones, such as torchvision's video reader, are left out.
_BINARIES = {
    "torch": ("_C*.so", "lib/libtorch.so", "lib/libtorch_cuda*.so"),
    "torchvision": ("_C*.so", "image*.so"),
    "mmcv": ("_ext*.so",),
    "cv2": ("cv2*.so",),
}
_DRIVER = re.compile(r"libcuda\.so|libnvidia-")
_SYSTEM = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu")


def facts(declared: Optional[str]) -> Dict[str, Any]:
    return {"kernels": kernels(declared), "mmcv_ops": mmcv_ops(), "unresolved": unresolved()}


def kernels(declared: Optional[str]) -> Dict[str, Kernels]:
    """``declared`` is torch's own list, as ``sm_80 compute_80``.

    It is preferred, because torch's binary also holds NVIDIA's libraries, which serve more GPUs than it does.
    """
    found = {}
    for package in ("torch", "torchvision", "mmcv"):
        if package == "torch" and declared:
            sm, ptx = (re.findall(prefix + r"_(\d+)", declared) for prefix in ("sm", "compute"))
        else:
            parts = [fatbin.architectures(path) for path in _binaries(package)]
            sm, ptx = (
                [each.replace(".", "") for part in parts for each in part[kind]] for kind in ("sm", "ptx")
            )
        if sm or ptx:
            found[package] = {"sm": fatbin.dotted(map(int, sm)), "ptx": fatbin.dotted(map(int, ptx))}
    return found


def mmcv_ops() -> Optional[str]:
    for path in _binaries("mmcv"):
        if not os.path.isdir(os.path.join(os.path.dirname(path), "ops")):
            return None  # Before 1.0 the extension only warps optical flow.
        with open(path, "rb") as stream:
            return "cuda" if ".nv_fatbin" in elf.sections(stream) else "cpu"
    return None


def unresolved() -> List[str]:
    """Follows the loader: torch comes first, and what it has loaded serves the extensions too."""
    usual = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), os.path.join(sys.prefix, "lib"), *_SYSTEM]
    # torch loads the libraries of NVIDIA's wheels by itself where its run path misses them.
    wheels = [path for folder in sys.path for path in glob.glob(glob.escape(folder) + "/nvidia/*/lib")]
    cached = _loader_cache()
    loaded: Set[str] = set()
    missing: Set[str] = set()
    for package in _BINARIES:
        queue = deque((path, wheels if package == "torch" else []) for path in _binaries(package))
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


def _binaries(package: str) -> List[str]:
    folder = package_folder(package)
    if folder is None:
        return []
    paths = (path for name in _BINARIES[package] for path in glob.glob(f"{glob.escape(folder)}/{name}"))
    return sorted(path for path in paths if os.access(path, os.R_OK))


def _loader_cache() -> Dict[str, str]:
    try:
        with open("/etc/ld.so.cache", "rb") as stream:
            paths = re.findall(rb"/[\w./+-]+\.so[\w.]*", stream.read())
    except OSError:
        return {}
    return {os.path.basename(path): path for path in map(os.fsdecode, paths)}

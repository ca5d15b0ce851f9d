"""The failures that a sound package can have. Any other one fails the check."""

import os
import re
from typing import Optional, Set

from knowngood_smoke import elf
from knowngood_smoke.imports.attempts import Failure
from knowngood_smoke.metadata import Distribution, alphanumeric, spellings

LOADER_ERROR = re.compile(r"undefined symbol|cannot open shared object file|version `[^']+' not found")
_MISSING_LIBRARY = re.compile(r"([^\s/:'\"]+): cannot open shared object file")
_DRIVER = re.compile(r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so")
_NO_GPU = re.compile(
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|0 active drivers"
    r"|CUDA driver version is insufficient"
)
# Packages ship a module for each of these back ends, and work without them: numba's for TBB and OpenMP,
# torchaudio's for FFmpeg and SoX, CuPy's for cuTENSOR.
_BACK_END = re.compile(
    r"lib(tbb|gomp|av(codec|device|filter|format|util)|sw(resample|scale)|sox|mpi|ibverbs|rdmacm"
    r"|cutensor|cusparseLt|cufile|cudnn|nccl|nvinfer|OpenCL|tcl|tk)[\d.]*\.so"
)
# The parts of a path that tell apart builds of one module: for a CPU, a Python, a torch or a CUDA.
_VARIANT = re.compile(
    r"[_/-](avx\w*?|sse\d\w*?|fma|neon|sve|x86_64|aarch64|arm64|(py|cp|python|torch|cu|cuda)_?\d+)(?=[_/.-])",
    re.IGNORECASE,
)
_TORCH_SYMBOL = re.compile(r"undefined symbol: (\w*(3c10|2at|5torch|6caffe2)\d|aoti_torch_)")


def needs_gpu(failure: Failure) -> bool:
    """Whether only a machine with NVIDIA's driver can tell if it loads."""
    if _DRIVER.match(missing_library(failure)):
        return True
    return bool(_NO_GPU.search(failure.messages[0]))


def is_for_another_torch(failure: Failure) -> bool:
    """Whether the loader misses one of torch's own symbols."""
    return bool(_TORCH_SYMBOL.search(failure.messages[0]))


def optional(failure: Failure, path: Optional[str], owner: Distribution, loaded: Set[str]) -> Optional[str]:
    """Why the package works without this part of it, if it does. This is never asked of its main module.

    ``path`` is the file, if it is a binary. ``loaded`` are the package's binaries that did load.
    """
    if path and any(_family(each) == _family(path) and each != path for each in loaded):
        return "another build of it loads"
    oddly_named = path and os.path.basename(path).count(".") > 2
    if oddly_named and failure.messages[0].startswith("ModuleNotFoundError"):
        return "import cannot find a file of such a name"
    library = missing_library(failure)
    if library:
        return f"it is a back end for {library}" if loaded and _BACK_END.match(library) else None
    if any(map(LOADER_ERROR.search, failure.messages)):
        return None
    if failure.absent and failure.messages[0].startswith(("ImportError", "ModuleNotFoundError")):
        own = {file.partition("/")[0].partition(".")[0] for file in owner.files}
        required = any(alphanumeric(failure.absent) in spellings(name) for name in owner.requires)
        if failure.absent not in own and not required:
            return f"it needs {failure.absent}, which the package does not require"
    if failure.unasked and loaded:
        if "partially initialized module" in failure.messages[0]:
            return "it is part of a cycle of imports, which the package enters elsewhere"
        if "numpy.core.multiarray failed to import" in failure.messages[0] and any(map(_uses_numpy, loaded)):
            return "it is for another NumPy than the package's other modules"
    if path is None and failure.messages[0].startswith("SystemExit"):
        return "it is a script"
    return None


def missing_library(failure: Failure) -> str:
    """The library that the loader did not find, unless it has also refused a file that it did find."""
    text = "\n".join(failure.messages)
    found = _MISSING_LIBRARY.search(text)
    return found.group(1) if found and "undefined symbol: " not in text else ""


def _uses_numpy(path: str) -> bool:
    with open(path, "rb") as stream:
        return b"_ARRAY_API" in elf.read(stream, *elf.sections(stream).get(".rodata", (0, 0)))


def _family(path: str) -> str:
    folder, file = os.path.split(path)
    return _VARIANT.sub("", f"{folder}/{file.partition('.')[0]}.")

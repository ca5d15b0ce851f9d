"""Tells an error that comes of what a start check is not given, such as a data set, from one of the cell."""

import linecache
import os
import re
import site
import traceback
from typing import Iterator, Optional, Tuple

from knowngood_smoke import levels
from knowngood_smoke.hooks import source

GPU, NETWORK, FILES = "a GPU", "the network", "its data or weights"
ARGUMENTS, VARIABLE = "its arguments", "an environment variable"

_INSTALLED = tuple(
    os.path.join(each, "")
    for folder in (os.path.dirname(os.__file__), site.USER_SITE or os.devnull, os.path.dirname(__file__))
    for each in (folder, os.path.realpath(folder))
)
# Not by CUDA_VISIBLE_DEVICES, which many scripts set themselves.
_HAS_GPU = os.environ.get("KNOWNGOOD_LEVEL") in levels.GPU
_CODE = re.compile(
    r"\.so\b|\.(py[cd]?|cu|cpp|h)['\"]?$|shared object|undefined symbol|(site|dist)-packages/"
    r"|\b[io]n (the |your )?\$?PATH\b"
)
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|no CUDA-capable device|libcuda\.so|libnvidia-ml"
    r"|NVML Shared Library|nvidia-smi|torch\.cuda\.is_available\(\) is False|no GPUs found|0 active drivers"
    r"|No supported gpu backend|(CUDA|GPU)\w* (is not available|can not run|is required)|_cuda_setDevice"
    r"|your machine only has: \[\]|doesn't support bf16/gpu",
    re.IGNORECASE,
)
_NO_NETWORK = re.compile(
    r"Name or service not known|name resolution|Network is unreachable|couldn't (connect to|reach)"
    r"|offline mode|outgoing traffic has been disabled|Command .*\b(wget|curl|gdown)\b.* returned non-zero",
    re.IGNORECASE,
)
_THING = r"\b(data\w*|checkpoint|ckpt|weights?|pretrained|files?|folder|dir|directory|path|images?)\b"
_ABSENT = r"not (be )?found|(not|n't) (exist|find)|cannot find|no such|found (0|no)\b"
_NO_FILES = re.compile(
    rf"{_THING}.*({_ABSENT})|({_ABSENT}).*{_THING}|num_samples ?= ?0"
    r"|Repo id must be in the form|Can't load .* for '",
    re.IGNORECASE,
)
_GUARDS = {
    FILES: re.compile(r"'(exists|is_?dir|is_?file)'|'len'.*(files|paths|images|imgs|data).*(n|value)=0\b"),
    GPU: re.compile(r"attr='cuda'.*attr='(is_available|device_count)'"),
    ARGUMENTS: re.compile(r"'argv'"),
    VARIABLE: re.compile(r"'(environ|getenv)'"),
}


def is_installed(path: str) -> bool:
    """Whether the file is Python's or a package's, and so not the project's."""
    return path.startswith(_INSTALLED) or "-packages/" in path or path.startswith("<frozen ")


def _chain(error: Optional[BaseException]) -> Iterator[BaseException]:
    for _ in range(20):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def lack(error: BaseException) -> Optional[str]:
    """What the script lacks, if that explains the error."""
    said = "\n".join(f"{each}" for each in _chain(error))
    if not _HAS_GPU and _NO_GPU.search(said):
        return GPU
    if any(isinstance(each, ImportError) or _CODE.search(str(each)) for each in _chain(error)):
        return None
    if _NO_NETWORK.search(said):
        return NETWORK
    # An error that is raised for another, as an exit in a handler is, has that one's cause.
    cause = error.__cause__ or (error.__context__ if isinstance(error, (SystemExit, OSError)) else None)
    found = _own_lack(error) or (cause and lack(cause))
    return None if found == GPU and _HAS_GPU else found or None


def raised_at(error: BaseException) -> Tuple[str, int]:
    """The file and the line. For ``exit()``, those of the call."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return ([("", 0)] + [each for each in places if "_sitebuiltins" not in each[0]])[-1]


def _own_lack(error: BaseException) -> Optional[str]:
    path, line = raised_at(error)
    if source.rejects_environment(path, line):
        return None
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        return None if path.endswith("/subprocess.py") else FILES  # A program belongs to the environment.
    if isinstance(error, KeyError):
        return VARIABLE if path in (os.__file__, "<frozen os>") else None
    reads_input = re.search(r"\bargv\b|\binput\(", linecache.getline(path, line))
    if reads_input and isinstance(error, (EOFError, IndexError, ValueError)):
        return ARGUMENTS
    guard = source.guard(path, line)
    for what, pattern in _GUARDS.items():
        if pattern.search(guard) and not re.search(r"\.so\b|version", guard):
            return what
    is_plain = isinstance(error, (OSError, ValueError, RuntimeError, AssertionError, SystemExit))
    return FILES if (is_plain or type(error) is Exception) and _NO_FILES.search(str(error)) else None


def importing_package(error: BaseException) -> Optional[str]:
    """The installed package that was being imported when the error was raised."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name, code = frame.f_globals.get("__name__", ""), frame.f_code
        if code.co_name == "<module>" and name != "__main__" and is_installed(code.co_filename):
            return str(name).partition(".")[0]
    return None

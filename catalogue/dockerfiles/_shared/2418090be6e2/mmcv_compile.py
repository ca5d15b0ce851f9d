"""Run mmcv's compiler commands in parallel, with a precompiled header and a cache of object files.

An object is reused only if the compiler, the flags, and every file on the include path are the same,
which makes the preprocessed source the same. Python's own headers count only for the files that read
them, so a second Python recompiles just the bindings.
"""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple

from mmcv_cuda_units import Sources
from mmcv_units import group

BUILD = Path(tempfile.gettempdir(), "objects")
GIB_PER_JOB = 2.5
GIB_PER_CUDA_JOB = 4
PYTHON_HEADERS = str(BUILD / "python-headers")
# Paths that name the Python version, and the links that stand for them on every command line.
LINKS = {
    sysconfig.get_paths()["platlib"]: str(BUILD / "site-packages"),
    sysconfig.get_paths()["include"]: PYTHON_HEADERS,
}
# Stand-ins for two of torch's headers, of which mmcv uses little. A unit that needs more gets the real ones.
LIGHT_HEADERS = {"script.h": "#include <torch/types.h>\n", "extension.h": "#include <torch/python.h>\n"}
# gcc then collects its garbage first at 1.8 GB, which saves a fifth of its time. The object is the same.
LAZY_GC = "--param=ggc-min-heapsize=900000"
# The bindings only convert arguments, and each further Python waits for them on one core.
FOR_BINDINGS = "-O1"


class Unit(NamedTuple):
    flags: Tuple[str, ...]
    sources: Tuple[str, ...]
    headers: Tuple[str, ...] = ()
    """Those to include before the sources, if there are several."""


def job_count(gib_per_job: float) -> int:
    """One job for each core, as far as the memory allows."""
    free = re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    memory = int(free.group(1)) * 1024 if free else 0
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.exists() and path.read_text().strip().isdigit():
            memory = min(memory, int(path.read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), int(memory / 2**30 / gib_per_job)))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.lru_cache(maxsize=None)
def content_hash(path: str) -> str:
    """A hash of a file, or of all below a folder."""
    if os.path.isdir(path):
        return digest(*((name, content_hash(os.path.join(path, name))) for name in sorted(os.listdir(path))))
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if os.path.isfile(path) else ""


def output_of(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT).decode()


@functools.lru_cache(maxsize=None)
def dependencies_hash(flags: Tuple[str, ...]) -> str:
    """A hash of all that a compile can depend on, apart from Python's headers."""
    compiler = os.environ["CXX"]
    listing = output_of(compiler, "-xc++", "-E", "-v", os.devnull).split("search starts here:")[-1]
    paths = listing.split("End of search list")[0].split()
    paths.append(output_of(compiler, "-print-prog-name=cc1plus").strip())
    paths += [flag[2:] for flag in flags if flag.startswith("-I") and flag[2:] != PYTHON_HEADERS]
    paths.append("mmcv/ops/csrc")
    versions = [output_of(program, "--version") for program in (compiler, flags[0])]
    return digest(flags, versions, [content_hash(os.path.realpath(path)) for path in paths])


@functools.lru_cache(maxsize=None)
def lists_headers(compiler: str) -> bool:
    """Whether it takes -MD, which nvcc does from 10.2 on."""
    nvcc = re.search(r"Cuda compilation tools, release (\d+)\.(\d+)", output_of(compiler, "--version"))
    return not nvcc or (int(nvcc.group(1)), int(nvcc.group(2))) >= (10, 2)


def is_bindings(source: str) -> bool:
    return os.path.basename(source) == "pybind.cpp"


def is_plain(source: str) -> bool:
    return source.endswith(".cpp") and not is_bindings(source)


def is_cuda(unit: Unit) -> bool:
    return unit.sources[0].endswith(".cu")


def plan_units(commands: List[List[str]]) -> List[Unit]:
    sources: Dict[Tuple[str, ...], List[str]] = {}
    for command in commands:
        words = list(command)
        del words[words.index("-o") : words.index("-o") + 2]
        source = words.pop(words.index("-c") + 1)
        for real, link in LINKS.items():
            words = [word.replace(real, link) for word in words]
        sources.setdefault(tuple(words), []).append(os.path.abspath(source))
    units = []
    for flags, paths in sources.items():
        joinable = {path: Path(path).read_text("utf-8", "replace") for path in paths if is_plain(path)}
        cuda = [path for path in paths if path.endswith(".cu")]
        units += [Unit((*flags, LAZY_GC), tuple(members)) for members in group(joinable)]
        for path in sorted(set(paths).difference(joinable, cuda)):
            units.append(Unit((*flags, LAZY_GC, FOR_BINDINGS) if is_bindings(path) else flags, (path,)))
        folders = [os.path.abspath(flag[2:]) for flag in flags if flag.startswith("-I")]
        own = Sources([folder for folder in folders if folder.startswith(os.getcwd() + os.sep)])
        units += [Unit(flags, tuple(it), tuple(own.torch_headers(it))) for it in own.group(cuda)]
    return sorted(units, key=likely_time, reverse=True)


def likely_time(unit: Unit) -> Tuple[int, bool, int]:
    """A rank by which the longest units start first, so that no core is left waiting at the end."""
    largest = max(map(os.path.getsize, unit.sources)) if is_cuda(unit) else 0
    return largest, is_bindings(unit.sources[0]), len(unit.sources)


def names(unit: Unit) -> str:
    return " ".join(map(os.path.basename, unit.sources))


def common_header() -> Optional[str]:
    """The torch header that nearly all of this mmcv's files include."""
    for helper in Path("mmcv/ops/csrc").glob("**/pytorch_cpp_helper.hpp"):
        found = re.search(r"#include <torch/\w+\.h>", helper.read_text("utf-8"))
        return found.group() if found else None
    return None


class Compiler:
    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.header = common_header()
        self.precompiled: Dict[Tuple[str, ...], str] = {}
        self.failed = False

    def slots(self, unit: Unit) -> Tuple[Path, Path]:
        """Where the object is kept if it serves any Python, and where if it read this one's headers."""
        contents = [content_hash(source) for source in unit.sources]
        key = digest(
            dependencies_hash(unit.flags), self.header, LIGHT_HEADERS, unit.headers, unit.sources, contents
        )
        return self.cache / (key + ".o"), self.cache / (digest(key, content_hash(PYTHON_HEADERS)) + ".o")

    def cached(self, unit: Unit) -> Optional[str]:
        return next((str(slot) for slot in self.slots(unit) if slot.exists()), None)

    def takes_header(self, unit: Unit) -> bool:
        return bool(self.header) and is_plain(unit.sources[0])

    def precompile(self, flags: Tuple[str, ...]) -> None:
        header = str(BUILD / (digest(flags) + ".h"))
        Path(header).write_text("{}\n".format(self.header))
        self.run([*flags, "-xc++-header", header, "-o", header + ".gch", "-MD", "-MF", header + ".d"])
        self.precompiled[flags] = header

    def run(self, command: List[str], may_fail: bool = False) -> bool:
        if self.failed:
            raise SystemExit(1)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode and not may_fail:
            self.failed = True
            sys.stdout.buffer.write(done.stdout[:20000])
            print("error: the compiler ended with status {}".format(done.returncode), flush=True)
            raise SystemExit(1)
        return not done.returncode

    def compile(self, unit: Unit) -> List[str]:
        """The unit's objects. A unit that fails is halved, so only a file's own fault fails the build."""
        found = self.cached(unit)
        if found:
            return [found]
        stem = str(BUILD / digest(unit))
        source = unit.sources[0]
        half = len(unit.sources) // 2
        if half:
            source = stem + os.path.splitext(source)[1]
            included = (*unit.headers, *unit.sources)
            Path(source).write_text("".join('#include "{}"\n'.format(path) for path in included))
        command = [*unit.flags, source, "-o", stem + ".o"]
        depfiles = [stem + ".d"] if lists_headers(unit.flags[0]) else []
        if depfiles:
            command += ["-MD", "-MF", *depfiles]
        if self.takes_header(unit):
            command += ["-include", self.precompiled[unit.flags]]
            depfiles.append(self.precompiled[unit.flags] + ".d")
        light = [command[0], "-I" + str(BUILD / "light"), *command[1:]]
        if not self.run(light, may_fail=True) and not self.run(command, may_fail=bool(half)):
            print("these do not compile as one unit, so it is halved: " + names(unit), flush=True)
            halves = (unit.sources[:half], unit.sources[half:])
            return [path for sources in halves for path in self.compile(unit._replace(sources=sources))]
        # With no list of what the compiler read, the object is kept for this Python alone.
        needs_python = not depfiles or any(PYTHON_HEADERS in Path(path).read_text() for path in depfiles)
        for_any_python, for_this_python = self.slots(unit)
        slot = for_this_python if needs_python else for_any_python
        shutil.copyfile(stem + ".o", str(slot) + ".part")
        os.replace(str(slot) + ".part", str(slot))
        return [str(slot)]


def compile_all(commands: List[List[str]], cache: Path) -> List[str]:
    """The object files that the commands would have made, possibly fewer and larger."""
    (BUILD / "light" / "torch").mkdir(parents=True, exist_ok=True)
    for name, text in LIGHT_HEADERS.items():
        (BUILD / "light" / "torch" / name).write_text(text)
    for real, link in LINKS.items():
        if not os.path.islink(link):
            os.symlink(real, link)
    compiler = Compiler(cache)
    units = plan_units(commands)
    missing = [unit for unit in units if not compiler.cached(unit)]
    total = sum(len(unit.sources) for unit in missing)
    jobs = job_count(GIB_PER_CUDA_JOB if any(map(is_cuda, missing)) else GIB_PER_JOB)
    print("{} of {} files are cached; {} jobs".format(len(commands) - total, len(commands), jobs), flush=True)
    finished: List[str] = []

    def build(unit: Unit) -> List[str]:
        if unit not in missing:
            return compiler.compile(unit)
        if compiler.takes_header(unit):
            headers[unit.flags].result()
        start = time.monotonic()
        objects = compiler.compile(unit)
        finished.extend(unit.sources)
        seconds = time.monotonic() - start
        print("compiled {}/{} in {:.0f} s: {}".format(len(finished), total, seconds, names(unit)), flush=True)
        return objects

    with ThreadPoolExecutor(jobs) as pool:
        needed = {unit.flags for unit in missing if compiler.takes_header(unit)}
        headers = {flags: pool.submit(compiler.precompile, flags) for flags in needed}
        return [path for objects in pool.map(build, units) for path in objects]

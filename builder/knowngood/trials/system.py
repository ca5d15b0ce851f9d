"""What a folder takes from the host's own system, so that the lack of it is never blamed on the lock."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from knowngood.evidence.record import Attempt, CheckRun, Problem
from knowngood.evidence.requirements import Expected
from knowngood.trials.blame import complaints

# Each library's package on Debian or Ubuntu, and on Red Hat. CUDA's and torch's are the lock's to bring.
_LIBRARIES = {
    "libGL": ("libgl1", "mesa-libGL"),
    "libGLX": ("libglx0", "libglvnd-glx"),
    "libGLdispatch": ("libglvnd0", "libglvnd"),
    "libEGL": ("libegl1", "mesa-libEGL"),
    "libglib-2.0": ("libglib2.0-0", "glib2"),
    "libgthread-2.0": ("libglib2.0-0", "glib2"),
    "libxcb": ("libxcb1", "libxcb"),
    "libX11": ("libx11-6", "libX11"),
    "libXext": ("libxext6", "libXext"),
    "libXrender": ("libxrender1", "libXrender"),
    "libSM": ("libsm6", "libSM"),
    "libICE": ("libice6", "libICE"),
    "libgomp": ("libgomp1", "libgomp"),
    "libnuma": ("libnuma1", "numactl-libs"),
    "libcrypt": ("libcrypt1", "libxcrypt-compat"),
    "libz": ("zlib1g", "zlib"),
}
_NO_LIBRARY = re.compile(r"((lib[\w.+-]+?)\.so[\d.]*): cannot open shared object file")
_OLD_GLIBC = re.compile(r"version [`']GLIBC_([\d.]+)' not found")
_NO_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find C compiler")


def _install(debian: str, red_hat: str) -> str:
    return f"`apt-get install {debian}` or `dnf install {red_hat}`"


def lack(text: str) -> str | None:
    """What the text shows that this host's system lacks, with the fix."""
    for file, name in _NO_LIBRARY.findall(text):
        if name in _LIBRARIES:
            return f"this host lacks the system library {file}: {_install(*_LIBRARIES[name])} adds it"
    if found := _OLD_GLIBC.search(text):
        return f"this host's glibc is older than {found[1]}: test an image, with --backend apptainer"
    if _NO_COMPILER.search(text):
        return f"this host has no C++ compiler: {_install('g++', 'gcc-c++')} adds one"
    return None


def excuse(attempt: Attempt, expected: Mapping[str, Expected]) -> Attempt:
    """The attempt as the host's error if the system lacks something. An optional check is only skipped."""
    for name, text in complaints(attempt):
        if (name is None or name not in expected or expected[name].must_pass) and (reason := lack(text)):
            return replace(attempt, problem=Problem("error", reason, text))
    return replace(attempt, checks=[_skipped_if_lacking(run) for run in attempt.checks])


def _skipped_if_lacking(run: CheckRun) -> CheckRun:
    reason = next(filter(None, (lack(rank.detail) for rank in run.ranks if rank.status == "failed")), None)
    if reason is None:
        return run
    return replace(run, ranks=[replace(rank, status="skipped", detail=reason) for rank in run.ranks])

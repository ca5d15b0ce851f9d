"""What a folder takes from the host's own system, so that the lack of it is never blamed on the lock."""

import re
import shutil
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from knowngood.core import processes
from knowngood.evidence.criteria import ExpectedCheck
from knowngood.evidence.record import Attempt, CheckRun, Problem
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
_NOT_THERE = re.compile(
    r"cannot open shared object|No such file or directory|not found|[Cc]ould ?n.t (find|load)"
)
_OLD_GLIBC = re.compile(r"version [`']GLIBC_([\d.]+)' not found")
_NO_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find C compiler")


def _install(debian: str, red_hat: str) -> str:
    return f"`apt-get install {debian}` or `dnf install {red_hat}`"


def missing_packages(names: Sequence[str]) -> str:
    """Those of these Debian packages that the host is not known to have, as words for apt-get."""
    if not names or not shutil.which("dpkg-query"):
        return " ".join(names)
    listing = processes.output_of(
        ["dpkg-query", "--show", "--showformat=${Package} ${Status}\n", "--", *names]
    )
    held = re.findall(r"^(\S+) .* installed$", listing.stdout, re.MULTILINE)
    return " ".join(name for name in names if name not in held)


def lack(text: str, apt: Sequence[str] = ()) -> str | None:
    """What the text shows that this host's system lacks, with the fix. ``apt`` is the matrix file's."""
    for file, name in _NO_LIBRARY.findall(text):
        if name in _LIBRARIES:
            return f"this host lacks the system library {file}: {_install(*_LIBRARIES[name])} adds it"
    if found := _OLD_GLIBC.search(text):
        return f"this host's glibc is older than {found[1]}: test an image, with --backend apptainer"
    if "cannot enable executable stack" in text:
        return "glibc 2.41 and later refuse a library of this cell: test an image, with --backend apptainer"
    if _NO_COMPILER.search(text):
        return f"this host has no C++ compiler: {_install('g++', 'gcc-c++')} adds one"
    if _NOT_THERE.search(text) and (missing := missing_packages(apt)):
        return f"a folder installs no system package, and this host may lack one: `apt-get install {missing}`"
    return None


def excuse(attempt: Attempt, expected: Mapping[str, ExpectedCheck], apt: Sequence[str] = ()) -> Attempt:
    """The attempt as the host's error if the system lacks something. An optional check is only skipped."""
    for name, text in complaints(attempt):
        if (name is None or name not in expected or expected[name].must_pass) and (reason := lack(text, apt)):
            return replace(attempt, problem=Problem("error", reason, text))
    return replace(attempt, checks=[_skipped_if_lacking(run) for run in attempt.checks])


def _skipped_if_lacking(run: CheckRun) -> CheckRun:
    reason = next(filter(None, (lack(rank.detail) for rank in run.ranks if rank.status == "failed")), None)
    if reason is None:
        return run
    return replace(run, ranks=[replace(rank, status="skipped", detail=reason) for rank in run.ranks])

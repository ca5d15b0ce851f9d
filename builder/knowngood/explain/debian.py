"""Which Debian package has a library, a header or a program, by Debian's Contents index."""

import gzip
import re
from functools import cache

from knowngood.backends.building import debian
from knowngood.core.files import cache_dir, write_atomically
from knowngood.core.model import fingerprint
from knowngood.core.redact import without_logins
from knowngood.explain.missing import Missing

# The places in which the loader, the compiler and the shell look by themselves.
_FOUND_UNAIDED = re.compile(
    rb"\n(?:usr/)?(?:lib/(?:x86_64-linux-gnu/)?(?=lib[^/ ]*\.so[^/ ]* )"
    rb"|(include/)(?:x86_64-linux-gnu/)?|(bin/))(\S+) +(\S+)(?=\n)"
)
# Debian has some of these too, but they must be the ones that go with the cell's torch, Python and driver.
_NOT_THE_SYSTEMS = re.compile(
    r"(lib)?(cu(?!rl|ps)|nv|nccl|npp|torch|c10|caffe2|python|mkl|thrust|ATen|THC?/|pybind11|numpy)", re.I
)


def packages_with(missing: Missing, mirror: str | None) -> list[str]:
    """The likeliest first. ``mirror`` is the one under ``[indexes]``, if any."""
    name = missing.name
    if _NOT_THE_SYSTEMS.match(name):
        return []
    if missing.kind != "library":
        patterns = [re.escape(f"include/{name}" if missing.kind == "header" else f"bin/{name.lower()}")]
    else:
        # Code that names libfoo.so, which only a -dev package has, usually takes libfoo.so.1 as well.
        stem = re.escape(name.removeprefix("lib").removesuffix(".so"))
        patterns = [rf"lib{stem}\.so\.\d+", re.escape(name)]
    found = []
    for pattern in patterns:
        listed = re.findall(rf"\n{pattern} (\S+)", _contents(mirror))
        names = (each.rpartition("/")[2] for line in listed for each in line.split(","))
        # Those are for the system's Python, and the cell has its own.
        names = (each for each in names if missing.kind != "program" or not each.startswith("python3-"))
        found += sorted(names, key=lambda each: (len(each), each))[:1]
    return [*dict.fromkeys(found)]


@cache
def _contents(mirror: str | None) -> str:
    """A line for each such file, with its packages. It is kept, since a stable release hardly changes."""
    mirror = (mirror or debian.host_mirror()).rstrip("/")
    path = cache_dir("debian") / f"contents-{debian.SUITE}-{fingerprint(without_logins(mirror))[:12]}"
    if not path.exists():
        found = _FOUND_UNAIDED.findall(gzip.decompress(debian.index_file(mirror, "main/Contents-amd64.gz")))
        write_atomically(path, b"".join(b"\n%s%s%s %s" % each for each in found))
    return path.read_text(errors="replace")

"""The programs of the host that a folder may run: those that the cell's image would have too.

The host's ``PATH`` also leads to pytest, nvcc and other Pythons, which the lock does not hold. So a check or
a build gets a folder of links in its place.
"""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.core import processes

SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")

# From the packages that every Debian has, and from NVIDIA's driver.
_BASIC = """
    [ arch awk b2sum base32 base64 basename bash cat chgrp chmod chown cksum clear cmp comm cp csplit cut dash
    date dd df diff diff3 dir dirname du echo egrep env expand expr factor fallocate false fgrep find findmnt
    flock fmt fold getconf getent getopt grep groups gunzip gzip head hostid hostname iconv id install ionice
    ipcs join ldconfig ldd link ln locale logname ls lsblk lscpu mawk md5sum mkdir mkfifo mknod mktemp more
    mount mountpoint mv nice nl nohup nproc numfmt od paste perl pr printenv printf prlimit pwd readlink
    realpath renice rev rm rmdir script sed seq setarch setsid sh sha1sum sha224sum sha256sum sha384sum
    sha512sum shred shuf sleep sort split stat stdbuf stty sum sync tac tail tar taskset tee test timeout
    touch tput tr true truncate tsort tty uname unexpand uniq unlink unshare wc whereis which who whoami xargs
    yes zcat zgrep
    nvidia-smi nvidia-debugdump nvidia-cuda-mps-control nvidia-cuda-mps-server
"""
# What Debian's g++ brings, for torch.compile.
_COMPILER = "addr2line ar as c++ c++filt cc cpp g++ gcc ld ld.bfd ld.gold nm objcopy objdump ranlib readelf"
_COMPILER += " size strings strip"
_PYTHONS = re.compile(r"(python|pypy|pip)[\d.]*(-config)?")
# These stand in for a compiler and look for the real one on PATH, where they would find only themselves.
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")


def link_programs(folder: Path, apt: Sequence[str] = ()) -> Path:
    """Fills the folder with links to them. ``apt`` holds the system packages that the matrix file names."""
    folder.mkdir(exist_ok=True)
    on_path = [each for each in os.get_exec_path() if os.path.isabs(each) and not _is_environment(each)]
    named = [name for name in (*_BASIC.split(), *_programs_of(tuple(apt))) if not _PYTHONS.fullmatch(name)]
    # On a cluster, `module load` puts a compiler on PATH because the system's is too old.
    for names, places in ((_COMPILER.split(), on_path), (named, [*SYSTEM_FOLDERS, *on_path])):
        for name in names:
            if program := next(_find(name, places), None):
                with contextlib.suppress(FileExistsError):
                    (folder / name).symlink_to(program)
    return folder


def _is_environment(folder: str) -> bool:
    """Whether it is the ``bin`` of a virtual environment, or of one of conda's."""
    return any(os.path.exists(f"{folder}/../{name}") for name in ("pyvenv.cfg", "conda-meta"))


def _find(name: str, places: Sequence[str]) -> Iterator[str]:
    for place in places:
        if (path := shutil.which(name, path=place)) and Path(path).resolve().name not in _LAUNCHERS:
            yield path


@functools.cache
def _programs_of(apt: tuple[str, ...]) -> set[str]:
    """The programs of these Debian packages and their dependencies. Without dpkg, those of the same names."""
    names = {re.split("[:=/]", each)[0] for each in apt}
    if not (packages := names and _with_dependencies(names)):
        return names
    files = processes.output_of(["dpkg-query", "--listfiles", "--", *packages]).stdout.splitlines()
    names |= {os.path.basename(path) for path in files if os.path.dirname(path) in SYSTEM_FOLDERS}
    # Some programs, such as ImageMagick's convert, get their usual name from update-alternatives.
    held = set(files)
    links = (link for link in Path("/etc/alternatives").glob("*") if link.is_symlink())
    return names | {link.name for link in links if os.readlink(link) in held}


def _with_dependencies(names: set[str]) -> set[str]:
    """Those that are installed here, each as ``name:architecture``."""
    fields = "${db:Status-Status}\t${Package}\t${Architecture}\t${Provides}\t${Pre-Depends},${Depends}\n"
    listing = processes.output_of(["dpkg-query", "--show", f"--showformat={fields}"]).stdout
    rows = [line.split("\t")[1:] for line in listing.splitlines() if line.startswith("installed\t")]
    word = re.compile(r"(?:^|[,|]) *([a-z0-9][\w.+-]*)")
    providers = {name: row for row in rows for name in word.findall(row[2])} | {row[0]: row for row in rows}
    found, waiting = set(), list(names)
    while waiting:
        # Of alternatives, written as `a | b`, the first that is installed.
        row = next((providers[name] for name in word.findall(waiting.pop()) if name in providers), None)
        if row and (package := f"{row[0]}:{row[1]}") not in found:
            found.add(package)
            waiting += row[3].split(",")
    return found

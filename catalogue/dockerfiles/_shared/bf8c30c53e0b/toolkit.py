"""Compilers, laid out as torch's extension builder expects them: toolkit.py COMPILERS [CUDA]

Run as a program, it gives them to every later start of this Python, for packages that compile as they run.
"""

import glob
import os
import shlex
import sys
import sysconfig
from pathlib import Path
from typing import Dict, List, Optional, Sequence

SITE = sysconfig.get_paths()["platlib"]


def script(path: Path, command: Sequence[str]) -> None:
    path.write_text('#!/bin/sh\nexec {} "$@"\n'.format(" ".join(map(shlex.quote, command))))
    path.chmod(0o755)


def link_all(folders: List[str], target: Path) -> None:
    """Where two folders have the same name in them, the first wins."""
    target.mkdir()
    for path in (each for folder in folders for each in sorted(Path(folder).glob("*"))):
        if not os.path.lexists(str(target / path.name)):
            (target / path.name).symlink_to(path)


def lay_out(home: Path, compilers: str, cuda: Optional[str], launcher: Sequence[str] = ()) -> Dict[str, str]:
    """Fills ``home`` and returns the variables that name it. ``launcher`` goes before each compiler."""
    programs = home / "bin"
    programs.mkdir(parents=True)
    # Python.h before 3.9 needs crypt.h. The system's headers and libraries come last, for `apt` packages.
    headers = [compilers + "/include", "/usr/include", "/usr/include/x86_64-linux-gnu"]
    paths = [word for folder in headers for word in ("-idirafter", folder)]
    for name, real in (("gcc", "gcc"), ("cc", "gcc"), ("g++", "g++"), ("c++", "g++")):
        script(programs / name, [*launcher, compilers + "/bin/x86_64-conda-linux-gnu-" + real, *paths])
    for name in ("ar", "ranlib", "ld", "strip"):
        script(programs / name, [compilers + "/bin/x86_64-conda-linux-gnu-" + name])
    script(programs / "ninja", [compilers + "/bin/ninja"])
    env = {"CC": str(programs / "gcc"), "CXX": str(programs / "g++")}
    if not cuda:
        return env
    script(programs / "nvcc", [*launcher, cuda + "/bin/nvcc"])
    # conda-forge's nvcc comes without cuBLAS and the other libraries. torch's own wheels of those have them.
    wheels = sorted(glob.glob(glob.escape(SITE) + "/nvidia/*"))
    own = cuda + "/targets/x86_64-linux" if os.path.isdir(cuda + "/targets") else cuda
    includes = [own + "/include", own + "/include/cccl", *(each + "/include" for each in wheels)]
    link_all(includes, home / "include")
    libraries = home / "lib64"
    link_all(
        [*(each + "/lib" for each in wheels), own + "/lib", own + "/lib64", own + "/lib/stubs"], libraries
    )
    for library in sorted(libraries.glob("*.so.*")):
        plain = libraries / (library.name.partition(".so.")[0] + ".so")
        if not os.path.lexists(str(plain)):
            plain.symlink_to(library.name)
    if not glob.glob(glob.escape(SITE) + "/nvidia/*/lib/libcudart.so*"):
        # This torch keeps its CUDA runtime to itself, so the extension must bring its own.
        if os.path.lexists(str(libraries / "libcudart.so")):
            (libraries / "libcudart.so").unlink()
        (libraries / "libcudart.so").write_text("INPUT(-lcudart_static -lrt -ldl -lpthread)\n")
    (home / "lib").symlink_to("lib64")
    return dict(env, CUDA_HOME=str(home))


def main(compilers: str, cuda: Optional[str] = None) -> None:
    home = Path(sys.prefix, "toolkit")
    env = lay_out(home, compilers, cuda)
    line = (
        "import os; [os.environ.setdefault(*each) for each in {!a}]; "
        "os.environ['PATH'] = os.environ.get('PATH', os.defpath).replace({programs!a}, '') + {programs!a}\n"
    )
    text = line.format(sorted(env.items()), programs=":" + str(home / "bin"))
    Path(SITE, "knowngood-toolkit.pth").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs a compiler through ccache: cached.py CCACHE COMPILER ARGUMENT...

ccache would tell a changed file by the preprocessor's output, and nvcc's shows only one of its passes. So it
is made to go by the files that the compile has read. A compile that cannot list those is not cached.
"""

import os
import sys
from typing import List

INSIDE = "KNOWNGOOD_COMPILING"


def with_listing(arguments: List[str]) -> List[str]:
    """With the short flags for a list of the files read, in place of the long ones, which ccache misreads."""
    short = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF", "-MMD": "-MD"}
    arguments = [short.get(word, word) for word in arguments]
    if "-MD" not in arguments:
        arguments += ["-MD", "-MF", arguments[arguments.index("-o") + 1] + ".d"]
    return arguments


def main(ccache: str, compiler: str, *rest: str) -> None:
    command = [compiler, *rest]
    can_list = not compiler.endswith("nvcc") or os.environ.get("KNOWNGOOD_NVCC_LISTS")
    if "-c" in rest and "-o" in rest and can_list and INSIDE not in os.environ:
        command = [ccache, compiler, *with_listing(list(rest))]
    elif "-shared" in rest:
        # Last, so that only what the compiler's own C library lacks is taken from the system.
        command.append("-Wl,-L/usr/lib/x86_64-linux-gnu")
    # nvcc calls gcc on files of its own making, which are not worth keeping.
    os.execve(command[0], command, dict(os.environ, **{INSIDE: "1"}))


if __name__ == "__main__":
    main(*sys.argv[1:])

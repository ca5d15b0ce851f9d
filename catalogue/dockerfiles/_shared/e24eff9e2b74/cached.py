"""Runs a compiler through ccache: cached.py CCACHE COMPILER ARGUMENT...

ccache would tell a changed file by the preprocessor's output, and nvcc's shows only one of its passes. So it
is made to go by the files that the compile has read. A compile that cannot list those is not cached.
"""

import json
import os
import re
import sys
from typing import Dict, List

INSIDE = "KNOWNGOOD_COMPILING"


def with_listing(arguments: List[str]) -> List[str]:
    """With the short flags for a list of the files read, in place of the long ones, which ccache misreads."""
    short = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF", "-MMD": "-MD"}
    arguments = [short.get(word, word) for word in arguments]
    if "-MD" not in arguments:
        arguments += ["-MD", "-MF", arguments[arguments.index("-o") + 1] + ".d"]
    return arguments


def through_links(arguments: List[str], links: Dict[str, str]) -> List[str]:
    """With links in place of the folders that are named for the Python, so that another finds the object."""
    for real in sorted(links, key=len, reverse=True):
        start = re.compile("^(-I|){}(?=/|$)".format(re.escape(real)))
        for place, word in enumerate(arguments):
            found = start.match(word)
            if found:
                arguments[place] = found.group(1) + links[real] + word[found.end() :]
    return arguments


def for_archs(arguments: List[str], archs: str) -> List[str]:
    """Without machine code that runs on none of ``archs``. Some setup.py files ask for it for every GPU.

    Machine code runs on its own and the later minor versions of one major version. PTX always stays.
    """
    wanted = [(int(major), int(minor)) for major, minor in re.findall(r"(\d+)\.(\d)", archs)]
    spare = set()
    is_served = False
    for place, word in enumerate(arguments):
        found = re.fullmatch(r"(-gencode=)?arch=compute_\w+,code=sm_(\d+)(\d)[af]?", word)
        if found and (found.group(1) or arguments[place - 1] == "-gencode"):
            if any(int(found.group(2)) == major and int(found.group(3)) <= minor for major, minor in wanted):
                is_served = True
            else:
                spare.update({place} if found.group(1) else {place - 1, place})
    # A file that is only for other GPUs must still be compiled for them.
    return [word for place, word in enumerate(arguments) if not (is_served and place in spare)]


def main(ccache: str, compiler: str, *rest: str) -> None:
    if compiler.endswith("nvcc"):
        rest = tuple(for_archs(list(rest), os.environ.get("TORCH_CUDA_ARCH_LIST", "")))
    command = [compiler, *rest]
    can_list = not compiler.endswith("nvcc") or os.environ.get("KNOWNGOOD_NVCC_LISTS")
    if "-c" in rest and "-o" in rest and can_list and INSIDE not in os.environ:
        links = json.loads(os.environ.get("KNOWNGOOD_LINKS", "{}"))
        command = [ccache, compiler, *with_listing(through_links(list(rest), links))]
    elif "-shared" in rest:
        # Last, so that only what the compiler's own C library lacks is taken from the system.
        command.append("-Wl,-L/usr/lib/x86_64-linux-gnu")
    # nvcc calls gcc on files of its own making, which are not worth keeping.
    os.execve(command[0], command, dict(os.environ, **{INSIDE: "1"}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compile the modules below a folder that lack bytecode: bytecode.py FOLDER

A container often cannot write Python's cache, and would compile what it imports at each start. The packages'
own tests are left out: no program imports them, and they are much of the code that comes with torch.
As with pip and uv, a faulty file is left as it is.
"""

import compileall
import functools
import multiprocessing
import os
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Iterator

TESTS = re.compile(r"/(tests|torch/testing/_internal)$")
MOST_JOBS = 16


def modules(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not TESTS.search(os.path.join(parent, name))]
        yield from (os.path.join(parent, name) for name in files if name.endswith(".py"))


def main(folder: str) -> None:
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork")
    # `python -m compileall -j` hands out single files, which takes seconds even when all are compiled.
    with ProcessPoolExecutor(min(MOST_JOBS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(functools.partial(compileall.compile_file, quiet=2), modules(folder), chunksize=32))


if __name__ == "__main__":
    main(*sys.argv[1:])

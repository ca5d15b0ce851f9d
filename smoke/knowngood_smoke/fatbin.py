"""The GPU architectures compiled into a shared library, read from its fatbin headers.

cuobjdump is not in the images, and its newer releases refuse old wheels.
"""

import os
import struct
from typing import BinaryIO, Dict, Iterable, Iterator, List, Tuple, Union

from knowngood_smoke import elf

Kernels = Dict[str, List[str]]

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, size of this header, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI")  # kind, size of this header, size of the code, architecture
_PTX, _CUBIN = 1, 2


def architectures(path: Union[str, "os.PathLike[str]"]) -> Kernels:
    """As ``{"sm": ["7.0", "8.0"], "ptx": ["8.0"]}``. Both are empty for a file with no GPU code."""
    with open(path, "rb", buffering=0) as stream:
        start, size = elf.sections(stream).get(".nv_fatbin", (0, 0))
        found = set(_entries(stream, start, start + size))
    return {
        "sm": dotted(number for kind, number in found if kind == _CUBIN),
        "ptx": dotted(number for kind, number in found if kind == _PTX),
    }


def dotted(numbers: Iterable[int]) -> List[str]:
    """``[120, 86]`` as ``["8.6", "12.0"]``."""
    return [f"{number // 10}.{number % 10}" for number in sorted(set(numbers))]


def _entries(stream: BinaryIO, position: int, end: int) -> Iterator[Tuple[int, int]]:
    while position + _CONTAINER.size <= end:
        magic, header, size = _CONTAINER.unpack(elf.read(stream, position, _CONTAINER.size))
        if magic != _MAGIC or header < _CONTAINER.size:
            position += 8 - position % 8  # Padding between containers.
            continue
        entry, position = position + header, min(position + header + size, end)
        while entry + _ENTRY.size <= position:
            kind, header, size, architecture = _ENTRY.unpack(elf.read(stream, entry, _ENTRY.size))
            if header < _ENTRY.size:
                break
            yield kind, architecture
            entry += header + size

"""Just enough of 64-bit little-endian ELF to find a section and the libraries that a file needs."""

import os
import struct
from typing import BinaryIO, Dict, List, NamedTuple, Tuple

_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29


class Needs(NamedTuple):
    libraries: List[str]
    folders: List[str]
    own_names: List[str]
    """Its SONAME, under which the loader finds it once it is loaded."""


def sections(stream: BinaryIO) -> Dict[str, Tuple[int, int]]:
    """Each section's offset and size, by name. Empty for anything but a sound ELF file."""
    length = stream.seek(0, os.SEEK_END)
    header = read(stream, 0, 64)
    if len(header) < 64 or header[:6] != b"\x7fELF\x02\x01":
        return {}
    start, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", header, 40)
    if entry_size != 64 or names_index >= count or start + 64 * count > length:
        return {}
    entries = list(struct.iter_unpack("<I20xQQ24x", read(stream, start, 64 * count)))
    names = entries[names_index][1]
    if names > length:
        return {}
    return {_string(stream, names + name): (at, size) for name, at, size in entries if at + size <= length}


def needs(path: str) -> Needs:
    found = Needs([], [], [])
    with open(path, "rb") as stream:
        table = sections(stream)
        if ".dynamic" not in table or ".dynstr" not in table:
            return found
        start, size = table[".dynamic"]
        for tag, value in struct.iter_unpack("<qQ", read(stream, start, size - size % 16)):
            if tag == 0:
                break
            if tag == _NEEDED:
                found.libraries.append(_string(stream, table[".dynstr"][0] + value))
            elif tag == _SONAME:
                found.own_names.append(_string(stream, table[".dynstr"][0] + value))
            elif tag in (_RPATH, _RUNPATH):
                text = _string(stream, table[".dynstr"][0] + value).replace("${ORIGIN}", "$ORIGIN")
                found.folders.extend(text.replace("$ORIGIN", os.path.dirname(path)).split(":"))
    return found


def symbol_names(path: str) -> bytes:
    """The names that the loader sees in a file, each ended by a zero byte. Empty if the file is damaged."""
    with open(path, "rb") as stream:
        return read(stream, *sections(stream).get(".dynstr", (0, 0)))


def read(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _string(stream: BinaryIO, offset: int) -> str:
    return os.fsdecode(read(stream, offset, 4096).partition(b"\0")[0])

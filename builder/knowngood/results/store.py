"""The results folder: ``<cell>/<time>-<stage or level>-<hash>.json`` for records, ``logs/<cell>/`` for logs.

A record is named after its bytes and never rewritten, so writers need no lock and folders join by union.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec

from knowngood.cli.options import note
from knowngood.files import write_atomically
from knowngood.results.record import FORMAT, Attempt, Result
from knowngood.results.text import one_line

LOGS = "logs"

_LARGEST = 64 << 20
_CELL = re.compile(r"\w[\w.+-]{0,254}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", re.ASCII)
_TIMING = re.compile(rb',"seconds":[-+.e\d]+')
_DECODER = msgspec.json.Decoder(Result)


class Unreadable(Exception):
    """Why a file is not a result that this version can use."""


class _Header(msgspec.Struct):
    format: int


class _Undecoded(msgspec.Struct):
    attempts: msgspec.Raw


_RAW_DECODER = msgspec.json.Decoder(_Undecoded)


def save(results_dir: Path, result: Result) -> Path:
    data = msgspec.json.encode(result) + b"\n"
    path = path_of(results_dir, result, data)
    write_atomically(path, data)
    return path


def path_of(results_dir: Path, result: Result, data: bytes) -> Path:
    time = re.sub(r"\W", "", result.time)
    digest = hashlib.sha256(data).hexdigest()[:16]
    return results_dir / result.cell / f"{time}-{result.level or result.stage}-{digest}.json"


def load(results_dir: Path, cells: Collection[str] | None = None) -> list[Result]:
    """The results of these cells, oldest first. Files that cannot be used are named on standard error."""
    wanted = None if cells is None else frozenset(cells)
    results = [result for result, _ in scan(results_dir, wanted) if wanted is None or result.cell in wanted]
    return sorted(results, key=lambda result: (result.time, result.id))


def reader(results_dir: Path) -> Callable[[str], list[Result]]:
    """A function that gives one cell's results for judging, without their ranks' timings.

    Timings aside, most reports are the same as many others. Those share one list of attempts, which is
    decoded once and judged once.
    """
    known: dict[bytes, list[Attempt]] = {}

    def sharing(data: bytes) -> Result:
        try:
            raw = bytes(_RAW_DECODER.decode(data).attempts)
            if (key := _TIMING.sub(b"", raw)) not in known:
                known[key] = msgspec.json.decode(key, type=list[Attempt])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return decode(data)
        before, name, rest = data.partition(b'"attempts":')
        if not rest.startswith(raw):  # Laid out by another writer.
            return decode(data)
        return msgspec.structs.replace(decode(before + name + b"[]" + rest[len(raw) :]), attempts=known[key])

    loose = [result for result, _ in scan(results_dir, ())]

    def read(cell: str) -> list[Result]:
        filed = (result for entry in _entries(results_dir / cell) for result, _ in _read(entry, sharing))
        return [result for result in (*loose, *filed) if result.cell == cell]

    return read


def scan(results_dir: Path, cells: Collection[str] | None = None) -> Iterator[tuple[Result, bytes]]:
    """Each usable record with its bytes."""
    for entry in _entries(results_dir):
        if not entry.is_dir():
            yield from _read(entry)
        elif entry.name != LOGS and (cells is None or entry.name in cells):
            for inner in _entries(entry.path):
                yield from _read(inner)


def decode(data: bytes) -> Result:
    try:
        result = _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Unreadable(_diagnose(data, error)) from None
    if result.format != FORMAT:
        raise Unreadable(_other_format(result.format))
    # These fields have defaults for the writer's sake. An undated record must not become the newest.
    if b'"format"' not in data or result.time.encode() not in data or b'"id"' not in data:
        raise Unreadable("not a knowngood result: it lacks its format, id or time")
    if not _TIME.fullmatch(result.time):
        raise Unreadable(f"damaged: {result.time!r} is not a time")
    if not _CELL.fullmatch(result.cell) or result.cell == LOGS:
        raise Unreadable(f"damaged: {result.cell!r} is not a cell id")
    if result.stage == "smoke" and result.level is None:
        raise Unreadable("damaged: a smoke result with no level")
    return result


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """Hidden files, such as another writer's drafts, are nobody's business."""
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)
    except FileNotFoundError:
        return []


def _read(
    entry: os.DirEntry[str], decoder: Callable[[bytes], Result] = decode
) -> Iterator[tuple[Result, bytes]]:
    try:
        if not entry.is_file() or (size := entry.stat().st_size) > _LARGEST:
            raise Unreadable("not a knowngood result")
        descriptor = os.open(entry.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(descriptor, size)
        finally:
            os.close(descriptor)
        result = decoder(data)
    except Unreadable as error:
        note(one_line(f"warning: skipped {entry.path}: {error}"))
    except OSError as error:
        note(one_line(f"warning: skipped {entry.path}: {error.strerror}"))
    else:
        yield result, data


def _diagnose(data: bytes, error: Exception) -> str:
    try:
        found = msgspec.json.decode(data, type=_Header).format
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        if data.strip() and b'"format"' not in data:
            return "not a knowngood result"
        return f"truncated or damaged ({error})"
    return _other_format(found) if found != FORMAT else f"damaged, or not a knowngood result ({error})"


def _other_format(found: int) -> str:
    if found < FORMAT:
        return f"not a knowngood result: there is no format {found}"
    return (
        f"it has the newer result format {found}, and this knowngood reads up to {FORMAT}. "
        "Upgrade knowngood: until then, verdicts leave out whatever it found"
    )

"""The results folder: ``<cell>/<time>-<stage or level>-<hash>.json`` for records, ``logs/<cell>/`` for logs,
``recipes/`` for the recipes that built the images, and ``comparisons/``.

A record is named after its bytes and never rewritten, so writers need no lock and folders join by union.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from knowngood.core.files import write_atomically
from knowngood.core.migration import FORMAT, READABLE
from knowngood.core.model import ALL_LEVELS, VISITED, Level
from knowngood.core.release import VERSION, source_hash
from knowngood.core.text import warn
from knowngood.evidence.record import Result, Versioned, as_text, now

LOGS = "logs"
RECIPES = "recipes"
COMPARISONS = "comparisons"
_NO_CELLS = (LOGS, RECIPES, VISITED, COMPARISONS)

_LARGEST = 64 << 20
_CELL = re.compile(r"\w[\w.+-]{0,254}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", re.ASCII)
_NAME = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)(\d{6})Z-([a-z-]+)-\w+\.json", re.ASCII)
_FOREIGN = "not a knowngood result"
_DECODER = msgspec.json.Decoder(Result)


class Unreadable(Exception):
    """Why a file is not a result that this version can use."""


class Damaged(msgspec.Struct, frozen=True):
    """A test's result that cannot be read. It may have been a failure."""

    path: Path
    time: str
    level: Level | None
    """From the file's name. ``None`` if it has been renamed."""


class Records(msgspec.Struct, frozen=True):
    results: list[Result]
    damaged: list[Damaged] = []


def stamped(result: Result, known: Iterable[Result]) -> Result:
    """A new result with knowngood's version, and with the ``known`` ones that are wrongly dated after it."""
    later = [other.id for other in known if other.time > result.time]
    return msgspec.structs.replace(result, after=later, knowngood=VERSION, source=source_hash())


def encode(result: Result) -> bytes:
    return msgspec.json.encode(result) + b"\n"


def save(results_dir: Path, result: Result) -> Path:
    data = encode(result)
    path = path_of(results_dir, result, data)
    write_atomically(path, data)
    return path


def path_of(results_dir: Path, result: Result, data: bytes) -> Path:
    time = re.sub(r"\W", "", result.time)
    digest = hashlib.sha256(data).hexdigest()[:16]
    return results_dir / result.cell / f"{time}-{result.level or result.stage}-{digest}.json"


def outputs_of(log: Path) -> Path:
    """Beside a test's log, the folder that holds what each check wrote to ``KNOWNGOOD_OUT``."""
    return log.with_suffix(".out")


def load(results_dir: Path, cells: Collection[str] | None = None) -> list[Result]:
    """The results of these cells, oldest first. Files that cannot be used are named on standard error."""
    readable = (found for found, _ in scan(results_dir, cells) if isinstance(found, Result))
    results = [result for result in readable if cells is None or result.cell in cells]
    return sorted(results, key=lambda result: (result.time, result.id))


def reader(results_dir: Path) -> Callable[[Collection[str]], Records]:
    """A function that gives all that is stored under one cell's ids."""
    # Records that someone has copied to the top of the folder may be about any cell.
    loose = [found for found, _ in scan(results_dir, ()) if isinstance(found, Result)]

    def read(ids: Collection[str]) -> Records:
        filed = [found for name in ids for path in _entries(results_dir / name) for found, _ in _read(path)]
        return Records(
            [found for found in (*loose, *filed) if isinstance(found, Result) and found.cell in ids],
            [found for found in filed if isinstance(found, Damaged)],
        )

    return read


def scan(results_dir: Path, cells: Collection[str] | None = None) -> Iterator[tuple[Result | Damaged, bytes]]:
    """Each record with its bytes."""
    for entry in _entries(results_dir):
        if not os.path.isdir(entry):
            yield from _read(entry)
        elif entry.name not in _NO_CELLS and (cells is None or entry.name in cells):
            for path in _entries(entry):
                yield from _read(path)


def decode(data: bytes) -> Result:
    try:
        result = _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Unreadable(_why_unreadable(data, error)) from None
    if result.format not in READABLE:
        raise Unreadable(_other_format(result.format))
    # Decoding fills in a missing time with the present, which would make an undated record the newest.
    if b'"format"' not in data or result.time.encode() not in data or b'"id"' not in data:
        raise Unreadable(f"{_FOREIGN}: it lacks its format, id or time")
    if not _TIME.fullmatch(result.time):
        raise Unreadable(f"damaged: {result.time!r} is not a time")
    if not _CELL.fullmatch(result.cell) or result.cell in _NO_CELLS:
        raise Unreadable(f"damaged: {result.cell!r} is not a cell id")
    if result.stage == "smoke" and result.level is None:
        raise Unreadable("damaged: a smoke result with no level")
    return result


def _entries(folder: Path | os.DirEntry[str]) -> list[os.DirEntry[str]]:
    """Hidden files, such as another writer's drafts, are left out."""
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)
    except FileNotFoundError:
        return []


def _read(entry: os.DirEntry[str]) -> Iterator[tuple[Result | Damaged, bytes]]:
    data = b""
    try:
        data = _content(entry)
        result = decode(data)
    except (Unreadable, OSError) as error:
        why = str(error.strerror if isinstance(error, OSError) else error)
        warn(f"skipped {Path(entry)}: {why}")
        if damaged := _as_damaged(Path(entry), is_foreign=why.startswith(_FOREIGN)):
            yield damaged, data
    else:
        yield result, data


def _content(entry: os.DirEntry[str]) -> bytes:
    """The folder's listing tells a plain file from a pipe or a link, which saves a system call for each."""
    if entry.is_file(follow_symlinks=False) or Path(entry).is_file():
        with open(entry, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size <= _LARGEST:
                return file.readall()
    raise Unreadable(_FOREIGN)


def _as_damaged(path: Path, is_foreign: bool) -> Damaged | None:
    """What the name of an unreadable file tells, or ``None`` if it cannot have been a test's result."""
    written = as_text(datetime.fromtimestamp(path.lstat().st_mtime, timezone.utc))
    if named := _NAME.fullmatch(path.name):
        *clock, kind = named.groups()
        time = "{}-{}-{}T{}:{}:{}.{}Z".format(*clock)
        if time > now():
            time = written  # A date in the future would put it after every retest.
        return next((Damaged(path, time, level) for level in ALL_LEVELS if level == kind), None)
    return None if is_foreign or path.suffix != ".json" else Damaged(path, written, None)


def _why_unreadable(data: bytes, error: Exception) -> str:
    try:
        found = msgspec.json.decode(data, type=Versioned).format
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        if data.strip() and b'"format"' not in data:
            return _FOREIGN
        return f"truncated or damaged ({error})"
    if found not in READABLE:
        return _other_format(found)
    if b'"results"' in data and b'"level_reasons"' in data:
        return f"{_FOREIGN}, but a report: name the file itself to `knowngood merge`"
    return f"damaged, or not a knowngood result ({error})"


def _other_format(found: int) -> str:
    if found < READABLE.start:
        return f"{_FOREIGN}: there is no format {found}"
    return (
        f"it has the newer result format {found}, and this knowngood reads up to {FORMAT}. "
        "Upgrade knowngood: until then, earlier passes of that level do not count"
    )

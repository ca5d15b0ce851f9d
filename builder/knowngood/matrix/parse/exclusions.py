"""``[[exclude]]``: reads its patterns, and removes the cells that they match."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.facts.tables import minor
from knowngood.matrix.parse import keys, values, versions
from knowngood.matrix.parse.model import AUTO, NONE, Exclusion
from knowngood.matrix.parse.reader import TomlTable, show

_RANGE = tuple("<>=!~")


def read_exclusion(table: TomlTable) -> Exclusion:
    table.expect(keys.AXES)
    packages = table.table("packages").name_keys(versions.package_name)
    exclusion = {key: packages.many(key, partial(_pattern, key), ("*",)) for key in packages.typed}
    for key in table.typed:
        if key != "packages":
            exclusion[key] = table.many(key, partial(_pattern, key), ("*",))
    if not any(value != {} for value in table.data.values()):
        table.fail(None, "an empty exclusion would remove every cell", 'Add a key, as torch = "2.*".')
    return exclusion


def _pattern(key: str, value: object) -> str:
    said = values.word(value)
    if key in ("mmcv_ops", "ops"):
        return values.choice("kind of ops", ("prebuilt", "source", "cpu", NONE))(said)
    if said == AUTO:
        raise InputError("an exclusion is matched against the planned cell", "Name the version.")
    if len(said) <= 100 and said.startswith(_RANGE):
        try:
            return str(SpecifierSet(said))
        except InvalidSpecifier:
            raise InputError(
                f"{show(said)} is not a range of versions", 'Write it as ">=2.1,<2.4".'
            ) from None
    glob = re.sub(r"\.x$", ".*", said.removeprefix("v"))
    if re.fullmatch(r"\*|\d[0-9a-z.]{0,30}[*?][0-9a-z.*?]{0,8}", glob, re.ASCII):
        return glob
    if key == "cuda":
        if match := re.fullmatch(r"cu(\d\d)?\*|([89]|1\d)", said, re.ASCII):
            return f"{match[1] or match[2]}.*" if match.lastindex else "*.*"
        return versions.cuda(said)
    if key == "python":
        return minor(versions.python(said))
    if said in versions.ABSENT:
        return NONE
    try:
        version = Version(said[:41])
    except InvalidVersion:
        raise InputError(
            f"{show(said)} is not a version or a pattern", 'Write it as "2.1.2", "2.*" or ">=2.1".'
        ) from None
    if version.local:
        is_torch = key in ("torch", "torchvision")
        cuda = (versions.torch(said).cuda or "") if is_torch else ""
        return f"{version.public}+{facts.variant(cuda)}" if cuda else versions.package(key, said)
    return version.public


def matches(pattern: str, value: str | None, cuda: str | None = None) -> bool:
    """``2.1`` covers 2.1 and its patch releases. An absent package matches only ``none``."""
    if value is None or pattern == NONE:
        return value is None and pattern == NONE
    if pattern.startswith(_RANGE):
        return value[0].isdigit() and SpecifierSet(pattern).contains(value, prereleases=True)
    pattern, _, label = pattern.partition("+")
    if label and cuda != facts.cuda_of(label):
        return False
    # With the ".0", 3.8 also answers to "3.8.*", and a package pinned as 1.26 to "1.26.0".
    return (
        fnmatchcase(value, pattern) or fnmatchcase(value + ".0", pattern) or value.startswith(pattern + ".")
    )


def not_excluded(exclusions: Sequence[Exclusion]) -> Callable[[Cell], bool]:
    named = {key for exclusion in exclusions for key in exclusion}

    @cache
    def matching(key: str, value: str | None, cuda: str | None) -> set[int]:
        """The positions of the exclusions that match this value, or that do not name this key."""
        return {
            position
            for position, exclusion in enumerate(exclusions)
            if key not in exclusion or any(matches(pattern, value, cuda) for pattern in exclusion[key])
        }

    def is_kept(cell: Cell) -> bool:
        pins = dict(cell.packages)
        values = {key: getattr(cell, key) if key in keys.AXES else pins.get(key) for key in named}
        return not named or not set.intersection(*(matching(key, values[key], cell.cuda) for key in named))

    return is_kept

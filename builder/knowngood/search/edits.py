"""Edits of a matrix file, and applying them to its text without losing a comment."""

import codecs
import difflib
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.items import InlineTable, Item

from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.core.text import one_line
from knowngood.matrix.parse import document

_INHERITED = ("apt", "resolve_as_of")


class Edit(NamedTuple):
    key: tuple[str, ...]
    """As ``("packages", "timm")`` in the block, or from the top as ``("package", "ops", "env", "CC")``."""
    before: str | None
    after: str

    @property
    def is_in_block(self) -> bool:
        return self.key[0] not in ("gpus", "package", "smoke")

    @property
    def place(self) -> tuple[str, ...]:
        """Of two edits with the same place, only the later one counts."""
        return (*self.key, self.after) if self.adds_item else self.key

    @property
    def adds_item(self) -> bool:
        """Whether it adds to a list, where others replace a value."""
        return self.key[-1] in ("apt", "gpus", "files", "build_requires") and self.key[0] != "packages"


class Change(NamedTuple):
    """Edits that are made and dropped together, such as a torch and the Python that it needs."""

    edits: tuple[Edit, ...]
    reason: str
    line: str = ""
    """The line of the log that led to it."""
    needed_with: Mapping[str, str | None] | None = None
    """A lock with these versions is known to need the change. ``None`` as a version: without that package."""
    is_guess: bool = False
    """The failure does not show that this would mend it."""


class MatrixText:
    """A matrix file as it was saved, so that it can be written back in the same encoding."""

    def __init__(self, file: Path) -> None:
        document.read_text(file)
        self.file, self._data = file, file.read_bytes()
        marks = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8-sig"}
        self._encoding = next((it for mark, it in marks.items() if self._data.startswith(mark)), "utf-8")
        text = self._data.decode(self._encoding, "surrogateescape")
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self.text = document.clean(text)

    def edited(self, position: int, changes: Iterable[Change]) -> str:
        """The text with the changes, in their order. ``position`` is that of the block among the file's."""
        top = tomlkit.parse(self.text)
        blocks = _tables(top[_spelling(top, "matrix")])
        for change in changes:
            for edit in change.edits:
                home, inherited = blocks[position] if edit.is_in_block else top, None
                if edit.key[0] in _INHERITED and _spelling(home, edit.key[0]) not in home:
                    inherited = top.get(_spelling(top, edit.key[0]))
                    home = top if inherited is not None and len(blocks) == 1 else home
                _apply(home, edit, inherited, change.reason)
        return tomlkit.dumps(top)

    def diff(self, text: str) -> list[str]:
        name = str(self.file)
        return [
            *difflib.unified_diff(self.text.splitlines(), text.splitlines(), name, name, n=1, lineterm="")
        ]

    def write(self, text: str) -> None:
        if self.file.read_bytes() != self._data:
            raise InputError(
                f"{self.file} was edited during the search, and is left as it is", "Run it again."
            )
        target = self.file.resolve()
        mode = target.stat().st_mode
        write_atomically(target, text.replace("\n", self._newline).encode(self._encoding, "surrogateescape"))
        target.chmod(mode)


def _tables(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


def _spelling(table: Mapping[str, Any], key: str) -> str:
    """The key as the table has it, such as ``Ray[tune]`` for ``ray``."""
    return next((it for it in table if canonicalize_name(it.partition("[")[0].strip()) == key), key)


def _apply(table: MutableMapping[str, Any], edit: Edit, inherited: Any, reason: str) -> None:
    *parents, last = edit.key
    if parents[:2] == ["smoke", "check"]:
        smoke = table[_spelling(table, "smoke")]
        checks = _tables(smoke[_spelling(smoke, "check")])
        table = next(it for it in checks if str(it[_spelling(it, "name")]).strip().lower() == parents[2])
        parents = []
    for name in parents:
        if (key := _spelling(table, name)) not in table:
            is_inline = name in ("packages", "env") or isinstance(table, InlineTable)
            table[key] = tomlkit.inline_table() if is_inline else tomlkit.table(name == "package")
        table = table[key]
    key = _spelling(table, last)
    old = table.get(key, inherited)
    if edit.adds_item or isinstance(old, list):
        if key not in table or not isinstance(old, list):
            table[key] = [] if old is None else [str(each) for each in _tables(old)]
        values = [each.as_string().strip("'\"") if isinstance(each, Item) else each for each in table[key]]
        # Of an axis with several values, only this cell's is replaced.
        if not edit.adds_item and (edit.before in values or len(values) == 1):
            table[key][values.index(edit.before) if edit.before in values else 0] = edit.after
        elif edit.after not in values:
            table[key].append(edit.after)
    else:
        table[key] = edit.after
    if not isinstance(table, InlineTable) and isinstance(item := table[key], Item):
        said = item.trivia.comment.lstrip("# ")
        item.comment("; ".join(filter(None, (said, f"fix: {one_line(reason)}"))))
        item.trivia.comment_ws = "  "

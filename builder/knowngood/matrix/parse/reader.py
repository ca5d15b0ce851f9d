"""Walks a matrix file's tables, and gathers every mistake to report them together."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from knowngood.core.errors import InputError
from knowngood.core.redact import hide_by_shape
from knowngood.matrix.parse.lines import Where, locate

T = TypeVar("T")
D = TypeVar("D")

MAX_MISTAKES = 1000


def show(value: object) -> str:
    """A user's value, fit to print: quoted, short, and with nothing that might be a secret."""
    text = hide_by_shape(str(value))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(word[:80], choices, n=1, cutoff=0.6):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(choices)}."


class Mistakes:
    def __init__(self, text: str, file: Path) -> None:
        self.text, self.file = text, file
        self.found: list[tuple[Where, str]] = []

    def add(self, where: Where, cause: str, fix: str | None = None) -> None:
        self.found.append((where, f"{cause}. {fix}" if fix else cause))
        if len(self.found) == MAX_MISTAKES:
            self.report()

    def report(self) -> None:
        if not self.found:
            return
        lines = locate(self.text)
        located = sorted(((lines.get(where, 1), text) for where, text in self.found), key=lambda m: m[0])
        messages = [f"{self.file}:{line}: {text}" for line, text in located]
        if len(messages) > 1:
            first = "the first " if len(messages) == MAX_MISTAKES else ""
            messages.insert(0, f"{first}{len(messages)} mistakes in {self.file}")
        raise InputError("\n".join(messages))


class TomlTable:
    """One TOML table. A bad value is recorded as a mistake and read as if it were absent."""

    def __init__(self, data: Mapping[str, Any], where: Where, mistakes: Mistakes) -> None:
        self.data, self.where, self.mistakes = data, where, mistakes
        self.typed: dict[str, str] = {}
        """Each key in its clean form, with the form that it has in the file."""

    def name_keys(self, clean: Callable[[str], str]) -> "TomlTable":
        for typed in self.data:
            try:
                key = clean(typed)
            except InputError as error:
                self.mistakes.add((*self.where, typed), error.message, error.fix)
                continue
            if self.typed.setdefault(key, typed) != typed:
                self.mistakes.add((*self.where, typed), f"{key} is set twice")
        return self

    def expect(self, keys: Sequence[str], advice: Mapping[str, str] | None = None) -> "TomlTable":
        """Allows these keys, in any letter case. ``advice`` is for keys that belong elsewhere."""

        def clean(typed: str) -> str:
            key = typed.strip().lower().replace("-", "_")
            if key not in keys:
                raise InputError(f"unknown key {show(typed)}", (advice or {}).get(key) or suggest(key, keys))
            return key

        return self.name_keys(clean)

    def __contains__(self, key: str) -> bool:
        return key in self.typed

    def fail(self, key: str | None, cause: str, fix: str | None = None) -> None:
        self.mistakes.add((*self.where, self.typed[key]) if key else self.where, cause, fix)

    def one(self, key: str, parse: Callable[[object], T], default: D) -> T | D:
        if key not in self:
            return default
        try:
            return parse(self.data[self.typed[key]])
        except InputError as error:
            self.fail(key, f"{key}: {error.message}", error.fix)
            return default

    def many(self, key: str, parse: Callable[[object], T], default: tuple[T, ...] = ()) -> tuple[T, ...]:
        """A list or a single value, without repeats. It may be empty only if its default is."""
        values = []
        for where, item in self._items(key):
            try:
                values.append(parse(item))
            except InputError as error:
                self.mistakes.add(where, f"{key}: {error.message}", error.fix)
        if default and key in self and self.data[self.typed[key]] == []:
            self.fail(key, f"{key} is an empty list", "Give at least one value.")
        return tuple(dict.fromkeys(values)) or default

    def table(self, key: str) -> "TomlTable":
        if key in self:
            value = self.data[self.typed[key]]
            if isinstance(value, dict):
                return TomlTable(value, (*self.where, self.typed[key]), self.mistakes)
            self.fail(key, f"{key} must be one table", f'Write {key} = {{ name = "value" }}.')
        return TomlTable({}, self.where, self.mistakes)

    def tables(self, key: str) -> list["TomlTable"]:
        """``[key]`` or several ``[[key]]``."""
        tables = []
        for where, item in self._items(key):
            if isinstance(item, dict):
                tables.append(TomlTable(item, where, self.mistakes))
            else:
                header = ".".join(part for part in where if isinstance(part, str))
                self.mistakes.add(where, f"{key} must be a table", f"Put its keys under [[{header}]].")
        return tables

    def _items(self, key: str) -> list[tuple[Where, object]]:
        if key not in self:
            return []
        where, value = (*self.where, self.typed[key]), self.data[self.typed[key]]
        if isinstance(value, list):
            return [((*where, index), item) for index, item in enumerate(value)]
        return [(where, value)]

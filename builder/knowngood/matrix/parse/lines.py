"""Finds the line of each key and list item in valid TOML, which tomli does not keep."""

import re

import tomli

Where = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'''
    r"""|'''.*?'{3,5}|'[^']*'"""
    r"""|\#[^\n]*|[\n\[\]{}=,.]|[^\s\[\]{}=,.\#"']+""",
    re.DOTALL,
)
_END = ""


def locate(text: str) -> dict[Where, int]:
    return _Walker(text).document()


class _Walker:
    def __init__(self, text: str) -> None:
        self.tokens = _TOKEN.finditer(text)
        self.lines: dict[Where, int] = {}
        self.token, self.line = _END, 1
        self.take()

    def take(self) -> str:
        taken = self.token
        self.line += taken.count("\n")
        self.token = next((match[0] for match in self.tokens if match[0][0] != "#"), _END)
        return taken

    def skip(self, *tokens: str) -> str:
        while self.token in tokens:
            self.take()
        return self.token

    def document(self) -> dict[Where, int]:
        table: Where = ()
        lengths: dict[Where, int] = {}
        while self.skip("\n", "]") != _END:
            if self.token != "[":
                self.pair(table)
                continue
            self.take()
            appends = self.token == "[" and self.take()
            table, keys = (), self.keys()
            for depth, key in enumerate(keys, 1):
                table = self.mark((*table, key))
                if appends and depth == len(keys):
                    lengths[table] = lengths.get(table, 0) + 1
                if table in lengths:
                    table = self.mark((*table, lengths[table] - 1))
        return self.lines

    def mark(self, where: Where) -> Where:
        self.lines.setdefault(where, self.line)
        return where

    def keys(self) -> list[str]:
        keys = []
        while self.skip(".") not in ("=", "]", _END):
            key = self.take()
            keys.append(tomli.loads(f"key = {key}")["key"] if key[0] in "\"'" else key)
        return keys

    def pair(self, where: Where) -> None:
        for key in self.keys():
            where = self.mark((*where, key))
        self.take()
        self.value(where)

    def value(self, where: Where) -> None:
        opening = self.take()
        if opening == "[":
            index = 0
            while self.skip("\n", ",") not in ("]", _END):
                self.value(self.mark((*where, index)))
                index += 1
            self.take()
        elif opening == "{":
            while self.skip("\n", ",") not in ("}", _END):
                self.pair(where)
            self.take()
        else:
            while self.token not in ("\n", ",", "]", "}", _END):
                self.take()

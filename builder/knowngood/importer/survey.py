"""All that a repository or a report says about an environment, each with the place that says it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.redact.shapes import without_url_secrets
from knowngood.core.text import decode, one_line
from knowngood.importer.claims import Claim, SourcePackage
from knowngood.importer.indexes import IndexUse
from knowngood.project.requirements import reader

MAX_NAMED = 30
NO_FILES = Path(os.devnull)
"""The folder of a report, in which no file exists."""


@dataclass
class Survey:
    folder: Path = NO_FILES
    claims: list[Claim] = field(default_factory=list)
    requirements: dict[str, str] = field(default_factory=dict)
    """Each file to install, and why."""
    packages: list[SourcePackage] = field(default_factory=list)
    mentions: list[tuple[Claim, str | None]] = field(default_factory=list)
    """Claims that count only if the package is needed, each with the reason to give if it is not."""
    apt: dict[str, str] = field(default_factory=dict)
    index_uses: list[IndexUse] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """By file and reason, each thing with its line."""
    untracked: list[str] = field(default_factory=list)
    """The files that are not the project's, since git neither tracks nor ignores them."""
    seen: set[str] = field(default_factory=set)
    """The files that were read."""

    def note(self, text: str) -> None:
        self.notes.append(text)

    def leave(self, where: str, what: str, why: str) -> None:
        file, _, line = where.partition(":")
        self.left_out.setdefault((file, why), []).append(f"{what} (line {line})" if line else what)

    def all_notes(self) -> list[str]:
        left = [
            f"Left out of {file}, as {why}: {', '.join(it)}." for (file, why), it in self.left_out.items()
        ]
        notes = dict.fromkeys([*self.notes, *left])
        return [one_line(without_url_secrets(note)) for note in notes]

    def peek(self, name: str) -> str:
        """The start of a file that may prove to be of no interest."""
        try:
            with (self.folder / name).open("rb") as stream:
                return decode(stream.read(2000))
        except OSError:
            return ""

    def text(self, name: str) -> str:
        """The file with plain line ends. Empty if it is missing or, with a note, unreadable."""
        self.seen.add(name)
        try:
            data = reader(self.folder)(name) or b""
        except InputError as error:
            self.note(f"Not read: {error.message}.")
            return ""
        text = decode(data).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
        if "\0" in text:
            self.note(f"Not read: {name} is not UTF-8, nor UTF-16 with a byte order mark.")
            return ""
        return text


def some(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more

"""A line of shell as its simple commands. Nothing is expanded or run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from knowngood.importer.repository.survey import Rank

_PROMPT = re.compile(r"^\s*(?:\([\w.-]+\)\s*)?[$%!]\s*(?=[a-zA-Z])")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_WORD = re.compile(r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+|[;&|]+""")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    env: dict[str, str]
    where: str
    rank: Rank
    block: str
    """Names the run of lines that share a working folder."""
    aside: str | None = None
    """Why it is not a step of the installation, if it is not."""


def joined_lines(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Lines that end in a backslash are joined to the next, under the number of the first."""
    start, parts = 0, list[str]()
    for number, line in lines:
        if parts and line.lstrip().startswith("#"):
            continue
        start = start if parts else number
        parts.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            yield start, " ".join(parts)
            parts = []
    if parts:
        yield start, " ".join(parts)


def split_commands(line: str) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    """Each command's words, and the variables that are set before it."""
    words: list[str] = []
    env: dict[str, str] = {}
    # An unquoted `torch>=2` stays one word: that is what its author meant, although no shell reads it so.
    tokens = _WORD.findall(re.sub(r"(^|\s)#.*", "", _PROMPT.sub("", line)))
    is_redirected = False
    for token in [*tokens, ";"]:
        if token[0] in ";&|":
            if words:
                yield tuple(words), env
            words, env, is_redirected = [], {}, False
        elif is_redirected or re.fullmatch(r"\d?>>?(/.*)?", token):
            is_redirected = True
        else:
            word = _unquoted(token)
            if not words and (assignment := _ASSIGNMENT.fullmatch(word)):
                env[assignment[1]] = assignment[2]
            elif words or word not in ("sudo", "env", "time"):
                words.append(word)


def _unquoted(token: str) -> str:
    try:
        # A backslash before a letter is Windows's separator, not an escape.
        return "".join(shlex.split(re.sub(r"\\(?=\w)", "/", token)))
    except ValueError:
        return token

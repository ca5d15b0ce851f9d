"""The fix of a cause, for one match of it in one log."""

import contextlib
import re
from collections import defaultdict

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.utils import canonicalize_name

from knowngood.explain.advice import ADVISERS, Clues
from knowngood.explain.catalogue import compiled
from knowngood.explain.window import NEAR, Window
from knowngood.facts import packages
from knowngood.facts.causes import KnownCause


class KnownFix(Struct, frozen=True):
    fix: str
    wants: dict[str, str]


class FixFinder:
    """Works out the fixes for one log, of which ``head`` is the start."""

    def __init__(self, head: bytes) -> None:
        self._head = head
        # An adviser may be slow, and a log may repeat a line a million times.
        self._ruled_out: set[tuple[object, ...]] = set()

    def of(
        self, cause: KnownCause, groups: dict[str, str], window: Window, match: re.Match[bytes]
    ) -> KnownFix | None:
        """``None`` if the cause's adviser rules the match out."""
        key = (cause.id, match[0], *groups.values())
        if key in self._ruled_out:
            return None
        case = next((wants for text, wants in cause.cases.items() if compiled(text).search(match[0])), None)
        wants = _stated(cause.wants if case is None else case, groups)
        lead = f"Install {' and '.join(name + versions for name, versions in wants.items())}." if case else ""
        if cause.advice:
            around = window.text[max(match.start() - NEAR, 0) : match.start() + NEAR]
            advice = ADVISERS[cause.advice](Clues(groups, wants, around, self._head))
            if advice is None:
                self._ruled_out.add(key)
                return None
            lead, wants = advice.lead or lead, wants if advice.wants is None else advice.wants
        return KnownFix(f"{lead} {cause.fix.format_map(groups)}".lstrip(), wants)


def _stated(template: dict[str, str], groups: dict[str, str]) -> dict[str, str]:
    """The ranges with the limits that the log states. One that it does not state is left out."""
    stated, wants = defaultdict(str, groups), {}
    for name, versions in template.items():
        clauses = []
        for clause in versions.format_map(stated).split(","):
            with contextlib.suppress(InvalidSpecifier):
                clauses.append(str(Specifier(clause)))
        if clauses:
            wants[packages.meant_name(canonicalize_name(name.format_map(stated)))] = ",".join(clauses)
    return wants

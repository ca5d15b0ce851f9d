"""Match a log against the catalogue in one pass, and rank what it shows."""

import re
from collections.abc import Iterable

from msgspec import Struct

from knowngood.explain import catalogue
from knowngood.explain.catalogue import compiled
from knowngood.explain.first_error import ErrorLine, FirstError, Weight
from knowngood.explain.remedy import FixFinder
from knowngood.explain.window import Window, windows
from knowngood.facts.causes import Finding, KnownCause, Sign, causes

_HEAD = 1 << 16
"""How much of the start of a log is searched for its GPU and its torch, in bytes."""
# A fallback's words are so general that they count only close after the name of an error.
_FAILED = re.compile(rb"error|exception|assertion")


class Diagnosis(Struct, frozen=True):
    findings: tuple[Finding, ...]
    first_error: ErrorLine | None


class _Hit(Struct, frozen=True):
    finding: Finding
    offset: int
    firm: bool
    """It is an error in its own right: no fallback, symptom or warning."""


def scan(pieces: Iterable[bytes]) -> Diagnosis:
    hits: dict[str, _Hit] = {}
    first = FirstError()
    fixes = None
    for window in windows(pieces):
        fixes = fixes or FixFinder(window.text[:_HEAD])
        first.look(window)
        present = catalogue.vocabulary().intersection(catalogue.words(window.folded))
        for cause, sign, needed in catalogue.signs():
            if needed <= present:
                _look(window, cause, sign, hits, fixes)
    return Diagnosis(_rank(hits, first.best), first.best)


def _look(window: Window, cause: KnownCause, sign: Sign, hits: dict[str, _Hit], fixes: FixFinder) -> None:
    """Keeps in ``hits`` the cause's earliest firm match or, while it has none, its earliest match."""
    held = hits.get(cause.id)
    if held and held.offset < window.offset + window.start and (held.firm or cause.kind != "warning"):
        return
    for match in window.matches(compiled(sign.text), window.folded, repeats=16 if sign.near else 2):
        groups = _groups(window, sign, match)
        if groups is None or window.is_source(*match.span()) or window.is_skipped_check(match.start()):
            continue
        survived = window.is_survived(*match.span())
        if survived and cause.kind != "warning":
            continue
        at = match.start()
        if cause.kind == "fallback" and not _FAILED.search(window.lead(at) + match[0]):
            continue
        firm = cause.kind == "error" or (cause.kind == "warning" and not survived and window.is_raised(at))
        if not held or (not firm, window.offset + at) < (not held.firm, held.offset):
            cure = fixes.of(cause, groups, window, match)
            if cure is None:
                continue
            finding = Finding(
                id=cause.id,
                cause=cause.cause.format_map(groups),
                blame=cause.blame,
                line=window.quote(*match.span()),
                line_number=window.line_number(at),
                fix=cure.fix,
                source=cause.source,
                check=cause.check,
                wants=cure.wants,
            )
            held = hits[cause.id] = _Hit(finding, window.offset + at, firm)
        if firm or cause.kind != "warning":
            return


def _groups(window: Window, sign: Sign, match: re.Match[bytes]) -> dict[str, str] | None:
    """The sign's named groups as the log spells them, or ``None`` if the context rules it out."""
    at = match.start()
    found = [match]
    if sign.before:
        before = compiled(sign.before).search(window.folded, at - len(window.lead(at)), at)
        if not before:
            return None
        found.append(before)
    if sign.near or sign.unless:
        around = window.around(at)
        if not all(compiled(pattern).search(around) for pattern in sign.near):
            return None
        if sign.unless and compiled(sign.unless).search(around):
            return None
    return {
        name: re.sub(r"[^!-~]+", " ", window.text[slice(*each.span(name))].decode(errors="replace"))
        for each in found
        for name, value in each.groupdict().items()
        if value is not None
    }


def _rank(hits: dict[str, _Hit], error: ErrorLine | None) -> tuple[Finding, ...]:
    """Errors in the order of the log, after any warning that accounts for the first of them."""
    hidden = {vaguer for name in hits for vaguer in causes()[name].hides}
    shown = sorted((hit for name, hit in hits.items() if name not in hidden), key=lambda hit: hit.offset)
    firm = [hit for hit in shown if hit.firm]
    first_line = catalogue.fold(error.line.encode()) if error else b""

    def explains(hit: _Hit) -> bool:
        cause = causes()[hit.finding.id]
        patterns = [*(sign.text for sign in cause.wordings()), *filter(None, [cause.explains])]
        return any(compiled(pattern).search(first_line) for pattern in patterns)

    def of_kind(kind: str) -> list[_Hit]:
        return [hit for hit in shown if not hit.firm and causes()[hit.finding.id].kind == kind]

    ranked = [*filter(explains, of_kind("warning")), *(firm or of_kind("fallback")[:1])]
    if not ranked and error and error.weight is Weight.RAISED:
        ranked = [*filter(explains, of_kind("symptom"))][:1]
    elif not ranked:
        ranked = of_kind("symptom")[:1] or shown
    return tuple(hit.finding for hit in ranked)

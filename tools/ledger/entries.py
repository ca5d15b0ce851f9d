"""The ledger's file, and the changes that an author declares in it."""

import json
from pathlib import Path
from typing import Any

from knowngood.core.release import VERSION
from tools.ledger.hashes import hashes

COMMAND = ".venv/bin/python -m tools.ledger"
CHANGES = {
    "same": "it passes and fails in the same environments as before",
    "stricter": "it may fail where it passed: old passes go stale",
    "fixed": "it may pass where it failed: old failures go stale",
    "stricter+fixed": "both",
}


class Refused(Exception):
    """The declaration does not fit the ledger."""


def read(suite: Path) -> dict[str, dict[str, Any]]:
    """The entries by check. A removed check keeps its entry, so that its revisions are never used again."""
    return dict(json.loads((suite / "ledger.json").read_text(encoding="utf-8")))


def complaint(suite: Path) -> str:
    """What the author has yet to declare, and how. Empty if the ledger is up to date."""
    entries, current = read(suite), hashes(suite)
    new = [name for name in current if name not in entries]
    changed = [name for name in current if name in entries and entries[name]["hash"] != current[name]]
    lines = []
    if new:
        lines += ["Some checks are not in the ledger. Enter them:"]
        lines += [f"  {COMMAND} new {' '.join(new)} --reason 'what they test'"]
    if changed:
        lines += ["Some checks have changed, or code that they use has. Declare how:"]
        lines += [f"  {COMMAND} CHANGE {' '.join(changed)} --reason 'what changed'", "CHANGE is one of:"]
        lines += [f"  {change:<16}{meaning}" for change, meaning in CHANGES.items()]
    return "\n".join(lines)


def declare(suite: Path, change: str, names: list[str], reason: str) -> None:
    """Writes the checks' present hashes to the ledger, or raises Refused and writes nothing."""
    if not reason.strip():
        raise Refused("give a short --reason")
    entries, current = read(suite), hashes(suite)
    for name in dict.fromkeys(names):
        if name not in current:
            raise Refused(f"no check is named {name}")
        if change == "new" and name in entries:
            raise Refused(f"{name} is already in the ledger, so choose one of {', '.join(CHANGES)}")
        if change != "new" and name not in entries:
            raise Refused(f"{name} is not in the ledger, so enter it as new")
        entry = entries.setdefault(
            name, {"added_in": VERSION, "revision": 1, "passes_since": 1, "failures_since": 1}
        )
        if change == "same" and entry["hash"] == current[name]:
            raise Refused(f"{name} has not changed")
        if change not in ("new", "same"):
            entry["revision"] += 1
        if "stricter" in change:
            entry["passes_since"] = entry["revision"]
        if "fixed" in change:
            entry["failures_since"] = entry["revision"]
        entry.update(hash=current[name], change=change, reason=reason.strip())
    # One line for each check, so that `git log -G` gives its history.
    lines = [f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries)]
    (suite / "ledger.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")

"""``python -m tools.ledger``, from the root of the checkout."""

import argparse
import sys
from pathlib import Path

from tools.ledger import entries

SUITE = Path(__file__).parents[2] / "smoke" / "knowngood_smoke"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog=entries.COMMAND,
        description="Declare how checks have changed. With no arguments, list those that are undeclared.",
    )
    meanings = "; ".join(f"{change} ({meaning})" for change, meaning in entries.CHANGES.items())
    parser.add_argument(
        "change", nargs="?", choices=["new", *entries.CHANGES], metavar="CHANGE", help=f"new; {meanings}"
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK")
    parser.add_argument("--reason", default="", help="a few words on what changed")
    given = parser.parse_args()
    if given.change:
        if not given.checks:
            parser.error("name the checks")
        try:
            entries.declare(SUITE, given.change, given.checks, given.reason)
        except entries.Refused as refusal:
            parser.error(str(refusal))
    complaint = entries.complaint(SUITE)
    print(complaint or "The ledger is up to date.")
    return 1 if complaint and not given.change else 0


if __name__ == "__main__":
    sys.exit(main())

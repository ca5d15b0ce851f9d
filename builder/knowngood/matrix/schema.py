"""The JSON Schema of the matrix file, for editors."""

import json
from pathlib import Path
from typing import Any

from knowngood import facts
from knowngood.facts.gpus import unambiguous_cards
from knowngood.matrix.plan.runtime import pythons
from knowngood_smoke.catalogue import CHECKS

FILE = Path(__file__).with_name("matrix.schema.json")


def schema() -> dict[str, Any]:
    """The file's schema, with the known versions, GPUs and checks as examples, which editors offer."""
    newest_first = facts.torch_releases()[::-1]
    known = {
        "torch": [release.version for release in newest_first],
        "torchvision": [release.torchvision for release in newest_first],
        "python": [python for release in newest_first for python in pythons(release, None)[::-1]],
        "cuda": [cuda for release in newest_first for cuda in release.cudas[::-1]],
        "gpu": [row["name"] for row in unambiguous_cards()[::-1]],
        "check_name": [check.name for check in CHECKS],
    }
    found: dict[str, Any] = json.loads(FILE.read_text(encoding="utf-8"))
    for name, values in known.items():
        definition = found["definitions"][name]
        definition["examples"] = list(dict.fromkeys([*values, *definition.get("examples", ())]))
    return found

"""benchmarks/latest.json, which gives each figure as `ours` and `baseline`, and some for further sides."""

import json
from collections.abc import Mapping
from pathlib import Path

LATEST = Path(__file__).with_name("latest.json")

Figures = Mapping[str, float | Mapping[str, float | str]]
"""By name: knowngood's figure alone, or each side's. A build's also has the engine's storage ``driver``."""


def save(measured: Figures) -> None:
    """The figures that are not named are kept."""
    figures = json.loads(LATEST.read_text())
    for name, value in measured.items():
        sides = value if isinstance(value, Mapping) else {"ours": value}
        rounded = {side: it if isinstance(it, str) else round(it, 2) for side, it in sides.items()}
        figures[name] = {"ours": None, "baseline": None} | rounded
        print(f"{name}: {figures[name]}", flush=True)
    LATEST.write_text(json.dumps(figures, indent=2) + "\n")

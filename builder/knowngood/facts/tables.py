"""Reads the files of ``data/``, whose README gives their sources and holes."""

import csv
from pathlib import Path


def rows(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / "data" / f"{name}.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def items(text: str) -> tuple[str, ...]:
    return tuple(text.split(";")) if text else ()


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])

"""Reads the CSV files. The README in ``data/`` gives their sources and what they lack."""

import csv
from pathlib import Path


def read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def rows(name: str) -> list[dict[str, str]]:
    return read_csv(Path(__file__).parent / "data" / f"{name}.csv")


def items(text: str) -> tuple[str, ...]:
    return tuple(text.split(";")) if text else ()


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])

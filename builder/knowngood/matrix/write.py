"""Writes parts of a matrix file. tomlkit quotes every key and value, so that users' text stays text."""

import re
import textwrap
from collections.abc import Mapping, Sequence

import tomlkit
from packaging.version import Version

from knowngood.core.model import Dependency

TomlValue = str | bool | Sequence[str] | Mapping[str, str]


def matrix_block(
    keys: Mapping[str, TomlValue | None], remarks: Mapping[str, str] = {}, width: int | None = None
) -> str:
    """A ``[[matrix]]`` block. If ``packages`` is longer than ``width``, it becomes a table at the end."""
    packages = keys.get("packages")
    if width and isinstance(packages, Mapping) and len(entry("packages", packages)) > width:
        block = table("[[matrix]]", {**keys, "packages": None}, remarks)
        return f"{block}\n{table('[matrix.packages]', packages)}"
    return table("[[matrix]]", keys, remarks)


def table(header: str, keys: Mapping[str, TomlValue | None], remarks: Mapping[str, str] = {}) -> str:
    """The header and a line for each key, in order. A key whose value is ``None`` or ``{}`` is left out."""
    given = {key: value for key, value in keys.items() if value is not None and value != {}}
    return "\n".join([header, *(entry(key, value, remarks.get(key, "")) for key, value in given.items())])


def entry(key: str, value: TomlValue, remark: str = "") -> str:
    """``key = value  # remark``"""
    if isinstance(value, Mapping):
        text = f"{{ {', '.join(entry(*pair) for pair in value.items())} }}"
    else:
        text = tomlkit.item(value if isinstance(value, str | bool) else list(value)).as_string()
    return f"{toml_key(key)} = {text}" + (f"  # {_printable(remark)}" if remark else "")


def toml_key(key: str) -> str:
    return tomlkit.key(key).as_string()


def comment(text: str) -> str:
    lines = textwrap.wrap(_printable(text), 98, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def package_entry(need: Dependency) -> tuple[str, str]:
    """A requirement's key and value under ``packages``, in the form that does not lengthen the cell's id."""
    extras = f"[{','.join(need.extras)}]" if need.extras else ""
    exact = re.fullmatch(r"==([^=,*]+)", need.versions)
    return need.name + extras, f"==={Version(exact[1])}" if exact else need.versions or "*"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)

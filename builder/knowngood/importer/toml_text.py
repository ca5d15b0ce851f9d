"""Other people's text as TOML, in which it must stay text."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence

from packaging.version import Version

from knowngood.core.model import Need

Value = str | Sequence[str] | Mapping[str, str]


def comment(text: str) -> str:
    lines = textwrap.wrap(_printable(text), 98, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def entry(key: str, value: Value, remark: str = "") -> str:
    """``key = value  # remark``"""
    return f"{toml_key(key)} = {_value(value)}" + (f"  # {_printable(remark)}" if remark else "")


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def package_entry(need: Need) -> tuple[str, str]:
    """Its key and value under ``packages``, in the form that does not lengthen the cell's id."""
    extras = f"[{','.join(need.extras)}]" if need.extras else ""
    exact = re.fullmatch(r"==([^=,*]+)", need.versions)
    return need.name + extras, f"==={Version(exact[1])}" if exact else need.versions or "*"


def _value(value: Value) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, Mapping):
        return f"{{ {', '.join(entry(key, each) for key, each in value.items())} }}"
    return f"[{', '.join(map(_value, value))}]"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)

"""What an adviser is given, and what it returns."""

import contextlib
import re
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from knowngood.core.errors import InputError
from knowngood.facts.gpus import find_gpu

if TYPE_CHECKING:
    from knowngood.importer.reports.environment import Environment

_CAPABILITY = re.compile(r"(?:cuda|compute) capability (?:\(cc\) )?(sm_\d\d+|\d+\.\d)")
_GPU_NAME = re.compile(
    r"\b[rg]tx ?(?:pro |a)?\d{3,4}(?: ada| blackwell)?\b|\b(?:nvidia|tesla) g?[a-z]\d{1,3}\b"
)


class Advice(Struct, frozen=True):
    lead: str = ""
    """Sentences to put before the cause's own fix."""
    wants: dict[str, str] | None = None
    """Takes the place of the cause's own, if given."""


class Clues:
    """One match of a sign, with the text around it and the start of its log."""

    def __init__(self, groups: dict[str, str], wants: dict[str, str], around: bytes, head: bytes) -> None:
        self.groups = groups
        self.wants = wants
        self.around = around.decode(errors="replace")
        self._head = head

    def near(self, pattern: str) -> str | None:
        """The first group of a lower-case pattern in the text around the match."""
        match = re.search(pattern, " ".join(self.around.lower().split()))
        return match[1] if match else None

    @cached_property
    def _text(self) -> str:
        return f"{self.around}\n{self._head.decode(errors='replace')}"

    @cached_property
    def environment(self) -> "Environment":
        from knowngood.importer.reports.environment import read_environment

        return read_environment(self._text)

    @cached_property
    def sm(self) -> str | None:
        """The compute capability that the sign names, or else that of the log's only kind of GPU."""
        if digits := re.sub(r"\D", "", self.groups.get("sm", "")):
            return f"{digits[:-1]}.{digits[-1]}"
        text = self._text.lower()
        for names in (_CAPABILITY.findall(text), [self.environment.gpu or ""], _GPU_NAME.findall(text)):
            found = set()
            for name in filter(None, set(names)):
                with contextlib.suppress(InputError):
                    found.add(find_gpu(name).sm)
            if found:
                return found.pop() if len(found) == 1 else None
        return None

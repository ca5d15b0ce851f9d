"""What a failure with a known cause says about the cells that have not been tried."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from knowngood.core.versions import parsed
from knowngood.explain import diagnose
from knowngood.facts.packages import is_in_range
from knowngood_smoke.packages import PACKAGES

Versions = Mapping[str, str]


class VersionFix(Struct, frozen=True):
    """A known error occurs when the package ``name`` is outside the version range ``wanted``."""

    cause: str
    name: str
    wanted: str
    found: str
    """The version of ``name`` in the cell that failed."""
    cell: str
    suspects: Versions = {}
    """The other packages that the error names, as that cell had them."""
    needs_older: bool = True
    """Whether that cell's ``name`` was too new, and not too old."""

    def applies_to(self, versions: Versions) -> bool:
        """Whether a cell with these versions would fail in the same way.

        If the dependency was too new, older releases of the suspects fail too, but newer ones may be mended.
        If it was too old, newer releases of the suspects fail too, but older ones may not need it.
        """
        found = versions.get(self.name, "")
        if not found[:1].isdigit() or is_in_range(found, self.wanted):
            return False
        for name, then in self.suspects.items():
            if name not in versions:
                return False
            now, old = parsed(versions[name]), parsed(then)
            if now > old if self.needs_older else now < old:
                return False
        return True

    def __str__(self) -> str:
        return f"{self.cause}, as {self.cell} showed: it needs {self.name}{self.wanted}"


def learn(cell: str, text: str, versions: Versions, chosen: Iterable[str]) -> list[VersionFix]:
    """The ranges that an error calls for. ``chosen`` names the packages that may differ between cells."""
    named = [name for name in chosen if name in versions and _is_named(name, text)]
    fixes = []
    for finding in diagnose(text):
        for name, wanted in finding.wants.items():
            suspects = {other: versions[other] for other in named if other != name}
            fix = VersionFix(finding.cause, name, wanted, versions.get(name, ""), cell, suspects)
            # A cell that already had the remedy failed for some other reason.
            if fix.applies_to(versions):
                floors = (it for it in SpecifierSet(wanted) if it.operator in (">", ">=", "==", "~="))
                is_too_old = any(parsed(it.version) >= parsed(fix.found) for it in floors)
                fixes.append(replace(fix, needs_older=not is_too_old))
    return fixes


def _is_named(name: str, text: str) -> bool:
    module = PACKAGES[name].module if name in PACKAGES else name
    spellings = "|".join(re.escape(each).replace(r"\-", "[-_]") for each in (name, module))
    return re.search(rf"\b({spellings})\b", text, re.IGNORECASE) is not None

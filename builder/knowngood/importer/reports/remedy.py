"""What all the known errors of a report ask for, taken together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.facts.causes import Finding, causes
from knowngood.importer.repository.needs import intersection


@dataclass
class Remedy:
    wants: dict[str, SpecifierSet] = field(default_factory=dict)
    """The range of each package, of Python or of CUDA."""
    checks: list[str] = field(default_factory=list)
    is_unchecked: bool = False
    """Whether some error that versions cure has no check that shows it."""

    def narrow(self, ranges: Mapping[str, str]) -> bool:
        """Adds all of the ranges, or none if one contradicts what is already wanted."""
        both = {name: intersection(str(self.wants.get(name, "")), it) for name, it in ranges.items()}
        if None in both.values():
            return False
        self.wants |= {name: SpecifierSet(it or "") for name, it in both.items()}
        return True


def remedy_for(findings: Sequence[Finding], driver_cuda: str | None, notes: list[str]) -> Remedy:
    """Of two fixes that contradict each other, that of the likelier cause is followed."""
    remedy = Remedy()
    followed = []
    for finding in findings:
        helps = (
            "" if finding.blame == "environment" else f" The {finding.blame} is to blame, not the versions."
        )
        notes.append(f"Known error: {finding.cause}.{helps} {finding.fix}")
        if remedy.narrow(finding.wants):
            followed.append(finding)
        else:
            notes.append(f"Not followed, as it contradicts the fix of another error: {shown(finding.wants)}.")
    if driver_cuda and not remedy.narrow({"cuda": _cuda_limit(driver_cuda)}):
        notes.append(f"The fix needs a newer driver: the reported one stops at CUDA {driver_cuda}.")
    for finding in followed:
        # With no network, only a release that the cause names can stand for a range of most packages.
        remedy.narrow(causes()[finding.id].nearest)
    remedy.checks = list(dict.fromkeys(finding.check for finding in followed if finding.check))
    remedy.is_unchecked = any(finding.wants and not finding.check for finding in followed)
    return remedy


def shown(wants: Mapping[str, object]) -> str:
    return " ".join(f"{name}{versions}" for name, versions in wants.items())


def _cuda_limit(driver_cuda: str) -> str:
    """The CUDA versions that a driver runs. From CUDA 11 on, that is every minor version of its major."""
    major = Version(driver_cuda).major
    return f"<{major + 1}" if major >= 11 else f"<={driver_cuda}"

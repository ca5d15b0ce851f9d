"""Which torch goes with a release of mmcv, judged by the wheels that OpenMMLab built."""

from functools import cache
from pathlib import Path

from packaging.version import Version

from knowngood import facts
from knowngood.facts.tables import items, minor, read_csv


@cache
def _variants() -> dict[tuple[str, str], tuple[str, ...]]:
    rows = read_csv(Path(__file__).with_name("wheels.csv"))
    return {(row["mmcv"], row["torch"]): items(row["variants"]) for row in rows}


def has_wheel(mmcv: str, torch: str, cuda: str) -> bool:
    """Whether OpenMMLab documents one. An undocumented wheel may still exist."""
    return facts.variant(cuda) in _variants().get((mmcv, minor(torch)), ())


def is_likely_to_compile(mmcv: str, torch: str) -> bool:
    if Version(torch) >= Version("2.1"):
        # This torch needs C++17, and only these releases ask for it.
        return mmcv == "1.7.2" or Version(mmcv) >= Version("2.1")
    release = facts.torch_release(torch)
    listed = "1.7.1" if mmcv == "1.7.2" else mmcv  # The list of wheels lacks 1.7.2.
    return bool(release and any(has_wheel(listed, torch, facts.cuda_of(each)) for each in release.variants))


def usual_torch(mmcv: str) -> str:
    """The newest torch on PyPI for which this release has a wheel, or else a common one of its time."""
    for torch in reversed(facts.torch_releases()):
        is_on_pypi = torch.released and torch.pypi_variant
        if is_on_pypi and any(has_wheel(mmcv, torch.version, cuda) for cuda in ("cpu", "10.1")):
            return torch.version
    return "1.13.1" if Version(mmcv).major < 2 else "2.1.2"


def torch_range(mmcv: str | None) -> str:
    """The torch releases under which it trains. mmcv 1.x builds under torch 2, but its DDP wrapper fails."""
    return "<2" if mmcv and Version(mmcv).major < 2 else ""

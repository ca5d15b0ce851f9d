"""The container images that a report names, and the versions that their tags stand for."""

import re
from functools import cache

from knowngood.facts.tables import rows
from knowngood.importer.repository.dockerfile import image_versions

_IMAGE = re.compile(r"(?<![\w./$-])(?:[\w.-]{1,60}/){1,4}[\w.-]{1,60}:\w[\w.-]{1,127}", re.ASCII)
# A source file with its line or function has the shape of an image too.
_FILE = re.compile(r"\.(?:py|c|cc|cpp|cu|cuh|h|hpp|so|txt|sh|ya?ml|whl|json)\w?:")
_NGC = re.compile(r"nvidia/pytorch:(\d\d\.\d\d)")
_NGC_INSIDE = re.compile(
    r"NVIDIA Release (\d\d\.\d\d) \(build \d+\)\W{1,8}PyTorch Version|NVIDIA_PYTORCH_VERSION=(\d\d\.\d\d)"
)
# How images other than PyTorch's own spell versions: RunPod's, AWS's, ROCm's and people's own.
_OTHER_TAGS = {
    "torch": (
        r"[:_-](?:py)?torch[_-]?(\d\.\d+(?:\.\d+)?)",
        r"[:_-]torch(\d)(\d\d?)(\d)\b",
        r"pytorch(?:-training|-inference)?:v?(\d\.\d+(?:\.\d+)?)",
    ),
    "cuda": (r"[:_-]cu(1\d)(\d)\d?(?!\d)", r"cudagl:(\d+\.\d)"),
    "python": (r"[:_-]py(?:thon)?(3)\.?(\d\d?)(?!\d)",),
}


def named_images(text: str) -> list[str]:
    """Those whose tag says something, in order. The banner of an NGC image counts as its name."""
    inside = (f"nvcr.io/nvidia/pytorch:{''.join(each)}-py3" for each in _NGC_INSIDE.findall(text))
    names = dict.fromkeys([*(name.rstrip(".") for name in _IMAGE.findall(text)), *inside])
    return [name for name in names if not _FILE.search(name) and (_NGC.search(name) or versions_in(name))]


def versions_in(image: str) -> dict[str, str]:
    """Its ``torch``, ``cuda`` and ``python``, as far as the name tells."""
    if ngc := _NGC.search(image):
        return _ngc_release(ngc[1])
    found = image_versions(image)
    for name, patterns in _OTHER_TAGS.items():
        if match := next(filter(None, (re.search(pattern, image) for pattern in patterns)), None):
            found.setdefault(name, ".".join(match.groups()))
    if "torch" in found and re.search(r"[:-](cpu|nocuda)\b", image):
        found["cuda"] = "cpu"
    return found


@cache
def _ngc_rows() -> list[dict[str, str]]:
    return rows("ngc_pytorch")


def _ngc_release(release: str) -> dict[str, str]:
    """A month that the table lacks has what the months on both sides of it have in common."""
    before = [row for row in _ngc_rows() if row["release"] <= release]
    after = [row for row in _ngc_rows() if row["release"] >= release]
    if not (before and after):
        return {}
    return {
        name: it for name in ("torch", "cuda", "python") if (it := before[-1][name]) and it == after[0][name]
    }

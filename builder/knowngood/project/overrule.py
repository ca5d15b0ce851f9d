"""A cell's own versions win over what a requirements file or a source's metadata asks for."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from knowngood.core.model import Dependency
from knowngood.facts import packages
from knowngood.facts.packages import is_in_range

Own = Mapping[str, str | None]
"""Each package that the cell decides, with its version or its range. ``None`` leaves it out."""

# A freeze lists these at the versions of the torch that it was taken with.
_FOLLOWS_TORCH = re.compile(
    r"torchaudio|(pytorch-)?triton|cuda-(toolkit|bindings)"
    r"|nvidia-(cu(blas|dnn|fft|file|rand|solver|sparse|sparselt)|cuda-(cupti|nvrtc|runtime)"
    r"|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)


def overrule(needs: Iterable[tuple[str, Dependency]], own: Own) -> tuple[list[Dependency], list[str]]:
    """What is left of the needs, each of which comes with its place, and a note on each change."""
    kept, notes = [], []
    for where, need in needs:
        name = packages.main_name(need.name)
        asked = f"{where}: {need.name}{need.versions}"
        if name in own:
            version = own[name]
            if version is None:
                notes.append(f"{asked} is left out, as the cell has no {name}")
                continue
            if need.source or (need.versions not in ("", version) and not _holds(need, version)):
                source = " from a source" if need.source else ""
                notes.append(f"{asked}{source} gives way to the cell's {name} {version or '*'}")
            if need.extras and not packages.get(name).compiled:
                kept.append(Dependency(need.name, extras=need.extras, marker=need.marker))
        elif follows_torch(name) and (need.versions or need.source):
            notes.append(f"{asked} gives way to the one that goes with the cell's torch")
            if name in ("torchaudio", "triton"):
                kept.append(Dependency(name, marker=need.marker))
        else:
            kept.append(replace(need, versions=_without_torch_label(need.versions)))
    return kept, notes


def follows_torch(name: str) -> bool:
    """Whether a requirement's version of it gives way to the one that goes with the cell's torch."""
    return bool(_FOLLOWS_TORCH.fullmatch(name))


def exact(need: Dependency) -> str | None:
    """The one version that it pins, without its label."""
    found = re.fullmatch(r"===?([^,*+]+)(\+[\w.]+)?", need.versions)
    return found[1] if found else None


def _holds(need: Dependency, version: str) -> bool:
    version = exact(Dependency(need.name, version)) or version
    return version == "auto" or (version[:1].isdigit() and is_in_range(version, need.versions))


def _without_torch_label(versions: str) -> str:
    """A label such as ``+pt21cu121`` names the build for one torch. The lock finds that for the cell's."""
    return re.sub(r"\+(pt|torch|cu|cpu)[\w.]*", "", versions)

"""Which files a cell's torch, torchvision and torchaudio are, and what CUDA that makes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from knowngood import facts
from knowngood.core import net, redact
from knowngood.core.errors import CellFailure
from knowngood.core.model import Cell, Indexes
from knowngood.facts import packages
from knowngood.facts.tables import minor
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import PackageFile, Target

TORCH_INDEX = "https://download.pytorch.org/whl"
SURE_PAGE = "cpu/torch/"
"""A page that PyTorch's index always has."""
OWN_PACKAGES = ("torch", "torchvision", "torchaudio")


@dataclass(frozen=True)
class TorchFiles:
    """torch, and those of torchvision and torchaudio that the cell has, each by name."""

    source: str
    versions: dict[str, str]
    requirements: dict[str, str]
    files: dict[str, PackageFile]
    """Those that come from PyTorch's index."""


def torchaudio_for(torch: str) -> str:
    """The newest release that the facts pair with this torch, or else the one that its number suggests."""
    audio = packages.get("torchaudio")
    paired = [
        each for each in audio.releases if audio.bounds(each) and not audio.refused(each, {"torch": torch})
    ]
    return paired[-1] if paired else f"0{torch[1:]}" if torch.startswith("1.") else torch


def cuda_of(files: Mapping[str, PackageFile]) -> str | None:
    """The CUDA that a resolution's NVIDIA wheels belong to."""
    for name, file in sorted(files.items()):
        if name == "cuda-toolkit" or name.startswith("nvidia-cuda-runtime"):
            return minor(file.version)
    return None


def choose(cell: Cell, resolver: Resolver, index: str | None, torchaudio: str | None = None) -> TorchFiles:
    named = {
        "torch": cell.torch,
        "torchvision": cell.torchvision,
        "torchaudio": torchaudio,
        **dict(cell.packages),
    }
    versions = {name: version for name in OWN_PACKAGES if (version := named.get(name))}
    source = cell.torch_source
    if source is None or cell.torchvision == "auto":
        wanted = [f"torch=={cell.torch}"]
        if cell.torchvision == "auto":
            # The floor keeps the resolver from falling back on releases that accept any torch.
            wanted.append("torchvision>=0.3")
        on_pypi = resolver.resolve(wanted, (), None)
        if cell.torchvision == "auto":
            versions["torchvision"] = on_pypi["torchvision"].version
        if source is None:
            is_on_pypi = cell.cuda in (None, cuda_of(on_pypi))
            source = "pypi" if is_on_pypi else f"torch:{facts.variant(str(cell.cuda))}"
    if source == "pypi":
        pins = {name: f"{name}=={version}" for name, version in versions.items()}
        return TorchFiles(source, versions, pins, files={})

    path = source.partition(":")[2]
    files, requirements = {}, {}
    for name, version in versions.items():
        file = find(index, path, name, version, resolver.target)
        if not file:
            raise CellFailure(
                f"PyTorch's index has no {path} wheel of {name} {version} for Python {cell.python}"
            )
        # A direct reference is exempt from the lock's date, which this index reports unreliably.
        url = file.url
        if not file.sha256:
            copy, sha256 = wheels.fetch(file)
            file, url = replace(file, sha256=sha256), copy.as_uri()
        files[name], requirements[name] = file, f"{name} @ {url}#sha256={file.sha256}"
    return TorchFiles(source, versions, requirements, files)


def find(index: str | None, path: str, name: str, version: str, target: Target) -> PackageFile | None:
    """The wheel, or ``None`` if the index has none.

    PyTorch's index answers 403 for a page that it lacks. So does a mirror that refuses the credentials, or a
    proxy that forbids the host, but those also refuse the page that is always there.
    """
    redact.learn(Indexes(torch=index))
    root = (index or TORCH_INDEX).rstrip("/")

    def look() -> PackageFile | None:
        return wheels.find_wheel(f"{root}/{path}/{name}/", name, version, path.rpartition("/")[2], target)

    try:
        return look()
    except net.Forbidden:
        if not any(".whl" in link for link in wheels.links(f"{root}/{SURE_PAGE}") or ()):
            raise
    try:
        return look()  # The first 403 may have come from an outage that has since ended.
    except net.Forbidden:
        return None

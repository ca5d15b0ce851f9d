"""What a report says about an environment. What it does not say stays ``None``."""

import re

from msgspec import Struct

from knowngood import facts
from knowngood.core.redact.shapes import without_url_secrets
from knowngood.core.text import one_line
from knowngood.facts.tables import minor
from knowngood.importer.choose import installed_versions
from knowngood.importer.claims import IN_REPORT, Claim, Trust, is_plausible
from knowngood.importer.dockerfile import image_claims, named_images
from knowngood.importer.indexes import IndexUse
from knowngood.importer.reports.cuda import VALUE, first, partner_cuda, torch_cuda, typed_cuda
from knowngood.importer.reports.forms import in_one_form
from knowngood.importer.reports.gpu import read_gpu
from knowngood.importer.reports.listed import (
    PackageList,
    add_install,
    find_dockerfile,
    index_uses,
    read_listed,
)
from knowngood.importer.reports.versions import version_claims

_ROCM = re.compile(
    r"(?:ROCM used to build PyTorch|torch hip version|\bHIP): \d|HIP Runtime \d|\brocm/pytorch:"
    r"|(?:index-url|-i)[ =]\S{1,100}/whl/rocm|\d(?:\+|%2B)rocm\d"
)
_PYTHON_IN_PATH = re.compile(r"(?i)python(3)\.?(\d\d?)(?:[/\\]{1,2}lib)?[/\\]{1,2}(?:site|dist)-packages")
_PYTHON_IN_TRACEBACK = re.compile(r'File "[^"\n]{0,200}/lib/python(3)\.(\d\d?)/')
_QUOTE = re.compile(r"(?m)^(?:> |>$)+")


class Environment(Struct, frozen=True, kw_only=True):
    python: str | None
    torch: str | None
    torchvision: str | None
    cuda: str | None
    """What torch was built with: never nvcc's CUDA, nor the driver's. With no torch, that of the image."""
    mmcv: str | None
    gpu: str | None
    packages: dict[str, str]
    driver: str | None
    driver_cuda: str | None
    """The newest CUDA that the driver supports."""
    image_cuda: str | None
    """That of an image with no torch in it. A torch from pip brings its own, which may be another."""
    typed_cuda: str | None
    """One that a person wrote down without saying whose it is."""
    python_in_paths: str | None
    """``python`` again, if only the paths in the report give it."""
    doubts: tuple[str, ...]
    is_rocm: bool
    listed: PackageList
    indexes: tuple[IndexUse, ...] = ()

    def names_packages(self) -> bool:
        return bool(self.torch or self.torchvision or self.mmcv or self.packages or self.listed.needs)


def read_environment(text: str) -> Environment:
    text = _QUOTE.sub("", text)
    in_paths = _python_in_paths(text)
    is_rocm = bool(_ROCM.search(text))
    dockerfile = find_dockerfile(text)
    listed = read_listed(dockerfile.rest.replace("\\_", "_"))
    for install in dockerfile.installs:
        add_install(install, listed)
    # The last stage of a Dockerfile is the one that runs.
    names = dockerfile.images[::-1] or named_images(text)
    in_images = [claim for name in names for claim in image_claims(name, IN_REPORT)]
    text = dockerfile.pins() + in_one_form(dockerfile.rest)
    in_packages = (claim for claim in in_images if claim.name != "cuda")
    claims, doubts = installed_versions([*version_claims(text), *in_packages])
    if names and not in_images:
        doubts.append(
            f"The versions in the image {one_line(without_url_secrets(names[0]))[:120]} are not known."
        )
    if stray := _stray_torchvision(claims):
        del claims["torchvision"]
        doubts.append(f"torchvision {stray} is only spoken of, and is for another torch; it is not taken.")
    versions = {name: found[0].version for name, found in claims.items()}
    torch = versions.pop("torch", None)
    is_rocm = is_rocm or bool(_ROCM.search(text))

    image_cuda = next((claim.version for claim in in_images if claim.name == "cuda"), None)
    image_cuda = image_cuda if image_cuda and is_plausible("cuda", image_cuda) else None
    cuda = torch_cuda(text, claims.get("torch", []))
    if not cuda and torch:
        cuda = partner_cuda(torch, claims.get("torchvision", []))
    if not cuda and (not torch or facts.pypi_cuda(torch) == image_cuda):
        cuda = image_cuda
    in_paths = None if "python" in versions else in_paths
    driver = first(r"too old \(found version (\d{4,5})\)", text)
    return Environment(
        python=versions.pop("python", in_paths),
        torch=torch,
        torchvision=versions.pop("torchvision", None),
        cuda=None if is_rocm else cuda,
        mmcv=versions.pop("mmcv", None),
        gpu=read_gpu(text),
        packages=dict(sorted(versions.items())),
        driver=first(rf"(?i)driver version{VALUE}(\d{{3}}\.\d{{1,3}}(?:\.\d{{1,3}})?)", text),
        driver_cuda=f"{int(driver) // 1000}.{int(driver) % 1000 // 10}" if driver else None,
        image_cuda=image_cuda,
        typed_cuda=typed_cuda(text),
        python_in_paths=in_paths,
        doubts=tuple(doubts),
        is_rocm=is_rocm,
        listed=listed,
        indexes=tuple(index_uses(dockerfile, listed)),
    )


def _stray_torchvision(claims: dict[str, list[Claim]]) -> str | None:
    """One from a quoted command for another torch than the one that a program has reported."""
    if "torch" not in claims or "torchvision" not in claims:
        return None
    torch, vision = claims["torch"][0], claims["torchvision"][0]
    release = facts.torch_release(torch.version)
    if torch.trust is not Trust.PRINTED or vision.trust is not Trust.PROSE or not release:
        return None
    # What pip says of a torchvision that is installed.
    is_installed = vision.rest.startswith(" requires ")
    return None if is_installed or minor(vision.version) == minor(release.torchvision) else vision.version


def _python_in_paths(text: str) -> str | None:
    found = {".".join(parts) for parts in _PYTHON_IN_PATH.findall(text) or _PYTHON_IN_TRACEBACK.findall(text)}
    return python if len(found) == 1 and is_plausible("python", python := found.pop()) else None

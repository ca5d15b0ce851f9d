"""What a report says about an environment. What it does not say stays ``None``."""

import re

from msgspec import Struct

from knowngood import facts
from knowngood.core.redact.shapes import without_url_secrets
from knowngood.core.text import one_line
from knowngood.facts.gpus import NO_ARM, NO_ROCM
from knowngood.facts.tables import minor
from knowngood.importer.choose import installed_versions
from knowngood.importer.claims import Claim, Trust, exact_claim, is_plausible
from knowngood.importer.dockerfile import image_claims, named_images
from knowngood.importer.reports.cuda import VALUE, cuda_claims, first
from knowngood.importer.reports.forms import in_one_form
from knowngood.importer.reports.gpu import gpu_claims
from knowngood.importer.reports.listed import find_dockerfile, read_listed
from knowngood.importer.reports.versions import version_claims
from knowngood.importer.survey import Survey

ITS_IMAGE = "its image"
_ROCM = re.compile(
    r"(?:ROCM used to build PyTorch|torch hip version|\bHIP): \d|HIP Runtime \d|\brocm/pytorch:"
    r"|(?:index-url|-i)[ =]\S{1,100}/whl/rocm|\d(?:\+|%2B)rocm\d"
)
_ARM = re.compile(
    r"(?i)\b(?:OS|platform|Architecture|Machine)\b[^\n]{0,80}(?:aarch64|arm64)|linux_aarch64\.whl"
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
    doubts: tuple[str, ...]
    is_rocm: bool
    survey: Survey
    """Its claims are the versions above, what the report asks for, and each CUDA that may be torch's."""

    def asked(self) -> list[Claim]:
        """What its lists and install commands name."""
        return [claim for claim in self.survey.claims if claim.trust is Trust.DECLARED]

    def names_packages(self) -> bool:
        return bool(self.torch or self.torchvision or self.mmcv or self.packages or self.asked())


def read_environment(text: str) -> Environment:
    text = _QUOTE.sub("", text)
    in_paths = _python_in_paths(text)
    is_rocm = bool(_ROCM.search(text))
    dockerfile = find_dockerfile(text)
    # The last stage of a Dockerfile is the one that runs.
    names = dockerfile.images[::-1] or named_images(text)
    in_images = [claim for name in names for claim in image_claims(name, ITS_IMAGE)]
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
    is_rocm = is_rocm or bool(_ROCM.search(text))

    survey = read_listed(dockerfile, versions)
    survey.claims = [claim for claim in survey.claims if claim.name != "cuda"]
    if in_paths and "python" not in versions:
        versions["python"] = in_paths
        survey.note(f"The report names no Python; {in_paths} is taken from the paths in it.")
    image = [it for it in in_images if it.name == "cuda" and is_plausible("cuda", it.version)][:1]
    cudas = sorted([*image, *cuda_claims(text, claims)], key=lambda claim: claim.trust)
    # A torch from pip brings its own CUDA, which may be another than the image's.
    is_images = image and ("torch" not in versions or facts.pypi_cuda(versions["torch"]) == image[0].version)
    if is_rocm:
        survey.claims.append(exact_claim("cuda", "cpu", Trust.LISTING))
        survey.note(f"Swapped: a CPU build of torch in place of the reported ROCm build. {NO_ROCM}.")
    elif cudas and (cudas[0].is_observed or is_images):
        versions["cuda"] = cudas[0].version
    else:
        survey.claims += cudas
    if _ARM.search(text):
        survey.note(f"The report is from an Arm host, and only its versions are taken. {NO_ARM}.")
    survey.claims[:0] = (exact_claim(name, version, Trust.LISTING) for name, version in versions.items())
    driver = first(r"too old \(found version (\d{4,5})\)", text)
    return Environment(
        python=versions.pop("python", None),
        torch=versions.pop("torch", None),
        torchvision=versions.pop("torchvision", None),
        cuda=versions.pop("cuda", None),
        mmcv=versions.pop("mmcv", None),
        gpu=next((claim.spelling for claim in gpu_claims(text)), None),
        packages=dict(sorted(versions.items())),
        driver=first(rf"(?i)driver version{VALUE}(\d{{3}}\.\d{{1,3}}(?:\.\d{{1,3}})?)", text),
        driver_cuda=f"{int(driver) // 1000}.{int(driver) % 1000 // 10}" if driver else None,
        doubts=tuple(doubts),
        is_rocm=is_rocm,
        survey=survey,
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

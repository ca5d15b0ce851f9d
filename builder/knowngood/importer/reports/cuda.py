"""The CUDA that a report's torch was built with. It is neither nvcc's nor the driver's."""

import re
from collections.abc import Iterator, Mapping

from knowngood import facts
from knowngood.importer.choose import cuda_builds
from knowngood.importer.claims import Claim, Trust, exact_claim, is_plausible

VALUE = r"['\"*]{0,3}[ \t]{0,4}[:,]?[\s'\"*]{0,40}"
"""What stands between a key and its value."""
_CUDA = r"(\d\d?\.\d)(?!\d)"
_STATED = (
    rf"CUDA used to build PyTorch{VALUE}{_CUDA}",
    rf"CUDA Runtime {_CUDA}",
    rf"CUDA_VERSION={_CUDA}[.\d]*, CUDNN_VERSION",
    rf"torch\.version\.cuda\)?['\"]?(?:[\s:='\"#>-]|Out ?\[\d+\]){{1,8}}{_CUDA}",
    rf"used to compile\s+PyTorch \({_CUDA}\)",
    rf"(?:torch was compiled with|binaries were compiled with Cuda|PyTorch has CUDA Version=) ?{_CUDA}",
    # ds_report, and the scripts of torch.compile.
    rf"(?i)\b(?:py)?torch[ _]cuda(?:[ _]version)?:\s{{1,8}}{_CUDA}",
    # The system information of Stable Diffusion's web UI.
    rf"cuda_compiled_version{VALUE}{_CUDA}",
    # Lightning.
    rf"available:\s+(?:True|False)[\s>-]+version:\s+{_CUDA}",
    # bitsandbytes.
    rf"\bCUDA: {_CUDA}[\s>]+HIP: ",
    r"PyTorch settings found: CUDA_VERSION=(\d\d)(\d)\b",
    # Unsloth, whose "CUDA" is the compute capability.
    rf"\. CUDA Toolkit(?::| =) {_CUDA}\.",
    # kohya_ss.
    rf"Torch backend: nVidia CUDA {_CUDA}",
    # `yolo checks`.
    rf"(?:\bCPU(?: count)?|GPU count) {{3,}}[^\r\n]{{1,80}}[\s>]+CUDA {{3,}}{_CUDA}",
)
_TYPED = re.compile(
    rf"(?i)(?<![\w/.-])cuda(?: ?toolkit|/cudnn)?(?: version)?(?:[\s:=|v\u4e3a\u662f-]{{0,40}}| is ){_CUDA}",
    re.ASCII,
)
_OF_THE_SYSTEM = re.compile(r"(?i)Driver Version: [\d.]{3,12} {1,20}CUDA Version: [\d.]{3,5}")


def first(pattern: str, text: str) -> str | None:
    """The groups of the first match, joined by dots."""
    match = re.search(pattern, text, re.ASCII)
    return ".".join(match.groups()) if match else None


def cuda_claims(text: str, installed: Mapping[str, list[Claim]]) -> Iterator[Claim]:
    """The firmest first. ``cpu`` stands for a build without CUDA."""
    torch = installed.get("torch", [])
    is_cpu = re.search(
        rf"(?:CUDA used to build PyTorch|torch cuda version){VALUE}None|, USE_CUDA=(?:OFF|0),", text
    )
    stated = [*(first(pattern, text) for pattern in _STATED), "cpu" if is_cpu else None]
    implied = [*map(_of_build, torch)]
    if torch:
        implied += [_selected(text, torch), _of_partner(torch[0].version, installed.get("torchvision", []))]
    for trust, cudas in ((Trust.PRINTED, stated), (Trust.LISTING, implied), (Trust.PROSE, [_typed(text)])):
        plausible = (it for it in cudas if it and (it == "cpu" or is_plausible("cuda", it)))
        yield from (exact_claim("cuda", cuda, trust) for cuda in plausible)


def _of_build(torch: Claim) -> str | None:
    """From a wheel's label, conda's build string, or words such as "torch 1.3.1 with CUDA 10.1"."""
    if label := re.fullmatch(r"cpu|cu\d{2,3}", torch.label):
        return facts.cuda_of(label[0])
    if build := re.match(rf"[ =(]+(?:py[\d.]+_)?(?:cuda{_CUDA}|cuda(\d{{2,3}})|(cpu))", torch.rest):
        return build[1] or build[3] or facts.cuda_of(f"cu{build[2]}")
    if re.match(r"(?i)[ (,]{1,3}cpu[ -](?:only|build|version)", torch.rest):
        return "cpu"
    if typed := re.match(r"(?i) ?(?:[-_(+,/ ]|with) ?(cu\d{2,3})\b", torch.rest):
        return facts.cuda_of(typed[1].lower())
    # People often mean their system's CUDA here, so it counts only if torch has such a build.
    cuda = first(rf"(?i)^ ?(?:[-_+(]|\(?(?:built |compiled )?with) ?cuda ?{_CUDA}", torch.rest)
    return cuda if cuda in cuda_builds(torch.version) else None


def _typed(text: str) -> str | None:
    """The only CUDA that a person wrote down. It may be torch's, nvcc's or the driver's."""
    found = {cuda for cuda in _TYPED.findall(_OF_THE_SYSTEM.sub("", text)) if is_plausible("cuda", cuda)}
    # A page of wheels, such as mmcv's, is chosen to match torch.
    found = set(map(facts.cuda_of, re.findall(r"/(cu\d{2,3})/torch\d", text))) or found
    return str(found.pop()) if len(found) == 1 else None


def _selected(text: str, torch: list[Claim]) -> str | None:
    """What a list of requirements selects. conda's CUDA packages say nothing about a torch from pip."""
    from_conda = all(each.spelling == "pytorch" and "pypi" not in each.rest for each in torch)
    if from_conda and torch[0].trust is not Trust.PRINTED:
        for name in ("pytorch-cuda", "cudatoolkit"):
            if cuda := first(rf"(?<![\w-]){name}[ \t=]{{1,60}}{_CUDA}", text):
                return cuda
        if re.search(r"\bcpuonly\b", text):
            return "cpu"
    builds = set(cuda_builds(torch[0].version))
    command = (
        r"(?:conda|mamba) install [^\r\n]{0,100}\bpytorch\b[^\r\n]{0,200} (?:cudatoolkit|pytorch-cuda)==?"
    )
    # In a list that a person typed, unlike in conda's own, cudatoolkit is there because of torch.
    typed = r"(?i)(?<![\w-])(?:cudatoolkit|pytorch-cuda) ?(?:\([a-z ]{3,20}\))?(?::|\u7248\u672c)? ?"
    for pattern in (command, typed):
        cudas = set(re.findall(pattern + _CUDA, text))
        if len(cudas) == 1 and cudas <= builds and "pypi" not in torch[-1].rest:
            return str(cudas.pop())
    if cuda := first(rf"(?i)\bcuda ?{_CUDA} with (?:py)?torch ?{re.escape(torch[0].version)}(?!\.?\d)", text):
        return cuda if cuda in builds else None
    # The libraries that a wheel of torch pins. Those of an earlier torch may have been left behind.
    cudas = set(
        re.findall(rf"nvidia[-_]cuda[-_](?:runtime|nvrtc|cupti)(?:[-_]cu1\d)?[ \t=:-]{{1,60}}{_CUDA}", text)
    )
    if len(cudas) == 1 and cudas <= builds and all(each.spelling == "torch" for each in torch):
        return str(cudas.pop())
    indexes = set(re.findall(r"(?:index-url|-i|-f)[ =]\S{1,100}/whl/(?:nightly/)?(cpu|cu\d{2,3})\b", text))
    cudas = set(map(facts.cuda_of, indexes))
    return cudas.pop() if len(cudas) == 1 and builds and cudas <= {"cpu", *builds} else None


def _of_partner(torch: str, torchvision: list[Claim]) -> str | None:
    """The label of torch's own torchvision, which refuses to import beside a torch of another CUDA."""
    release = facts.torch_release(torch)
    if not (release and torchvision and torchvision[0].version == release.torchvision):
        return None
    labels = (each.label for each in torchvision if each.label != "cpu" and each.label in release.variants)
    return next(map(facts.cuda_of, labels), None)

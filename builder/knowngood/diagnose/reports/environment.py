"""What a report says about an environment. What it does not say stays ``None``."""

import re

from msgspec import Struct

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.diagnose.reports.listed import Listed, read_listed
from knowngood.diagnose.reports.versions import Mention, installed
from knowngood.facts.gpus import find_gpu

_VALUE = r"['\"*]{0,3}[ \t]{0,4}[:,]?[\s'\"*]{0,40}"
_CUDA = r"(\d\d?\.\d)(?!\d)"
_GPU_KEY = re.compile(
    rf"\bGPU \d[\d,]{{0,60}}{_VALUE}|GPU models and configuration:[ \t]*(?=[^\s]) ?(?!GPU \d)"
)
_GPU_END = re.compile(
    r"[\r\n'\",;|]|\s\s|\s(?:CUDA_HOME|MUSA_HOME|NVCC|GCC|MSVC|GPU \d)"
    r"|\s(?:Nvidia driver|Driver version|cuDNN|PyTorch)|\s(?:C|CU\w*|GC?|GPU?|NV?C?|Nvidia ?\w*)$"
    r"|\s?\((?:arch|UUID)|$"
)
_GPU_ELSEWHERE = re.compile(
    r"\| +\d+ +(\w[\w -]{2,40}?) +(?:On|Off|WDDM|TCC) +\|"
    r"|(?i:\bGPUs?)[ *]{0,4}[:=\uff1a][ *`]{0,8}([^\r\n,]{2,50})"
)
_ROCM = re.compile(
    r"ROCM used to build PyTorch: \d|HIP Runtime \d|(?:index-url|-i)[ =]\S{1,100}/whl/rocm|\d(?:\+|%2B)rocm\d"
)
_MAKES = re.compile(r"NVIDIA|GeForce|Tesla|Quadro|TITAN|GRID|[RG]TX|AMD|Radeon", re.IGNORECASE)


class Environment(Struct, frozen=True, kw_only=True):
    python: str | None
    torch: str | None
    torchvision: str | None
    cuda: str | None
    """What torch was built with: never nvcc's CUDA, nor the driver's."""
    mmcv: str | None
    gpu: str | None
    packages: dict[str, str]
    driver: str | None
    driver_cuda: str | None
    """The newest CUDA that the driver supports."""
    python_in_paths: str | None
    doubts: tuple[str, ...]
    is_rocm: bool
    listed: Listed


def read_environment(text: str) -> Environment:
    text = re.sub(r"\\[nt](?=sys\.|torch|numpy|mm|cuDNN|python)|\\t(?= )", "\n", text).replace("\\_", "_")
    text = re.sub(r"(?i)<br ?/?>|</?(?:p|li|pre|code)>", "\n", text)
    mentions, doubts = installed(text)
    versions = {name: found[0].version for name, found in mentions.items()}
    paths = set(re.findall(r"python(3\.\d\d?)/(?:site|dist)-packages", text))
    found = _first(r"too old \(found version (\d{4,5})\)", text)
    is_rocm = bool(_ROCM.search(text))
    return Environment(
        python=versions.pop("python", None),
        torch=versions.pop("torch", None),
        torchvision=versions.pop("torchvision", None),
        cuda=None if is_rocm else _torch_cuda(text, mentions.get("torch", [])),
        mmcv=versions.pop("mmcv", None),
        gpu=_gpu(text),
        packages=dict(sorted(versions.items())),
        driver=_first(rf"(?i)driver version{_VALUE}(\d{{3}}\.\d{{1,3}}(?:\.\d{{1,3}})?)", text),
        driver_cuda=f"{int(found) // 1000}.{int(found) % 1000 // 10}" if found else None,
        python_in_paths=paths.pop() if len(paths) == 1 else None,
        doubts=tuple(doubts),
        is_rocm=is_rocm,
        listed=read_listed(text),
    )


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.ASCII)
    return match[1] if match else None


def _torch_cuda(text: str, torch: list[Mention]) -> str | None:
    for pattern in (
        rf"CUDA used to build PyTorch{_VALUE}{_CUDA}",
        rf"CUDA Runtime {_CUDA}",
        rf"CUDA_VERSION={_CUDA}[.\d]*, CUDNN_VERSION",
        rf"torch\.version\.cuda\)?[\s:='\"]{{1,8}}{_CUDA}",
        rf"used to compile\s+PyTorch \({_CUDA}\)",
    ):
        if cuda := _first(pattern, text):
            return cuda
    if re.search(rf"CUDA used to build PyTorch{_VALUE}None|, USE_CUDA=(?:OFF|0),", text):
        return "cpu"
    for mention in torch:
        if re.fullmatch(r"cpu|cu\d{2,3}", mention.label):
            return facts.cuda_of(mention.label)
        if build := re.match(rf"[ =]+(?:py[\d.]+_)?(?:cuda{_CUDA}|cuda(\d{{2,3}})|(cpu))", mention.rest):
            return build[1] or build[3] or facts.cuda_of(f"cu{build[2]}")
    return _selected_cuda(text, torch) if torch else None


def _selected_cuda(text: str, torch: list[Mention]) -> str | None:
    """What a list of requirements selects. conda's CUDA packages say nothing about a torch from pip."""
    from_conda = all(each.spelling == "pytorch" and "pypi" not in each.rest for each in torch)
    if from_conda and torch[0].trust:
        for name in ("pytorch-cuda", "cudatoolkit"):
            if cuda := _first(rf"(?<![\w-]){name}[ \t=]{{1,60}}{_CUDA}", text):
                return cuda
        return "cpu" if re.search(r"\bcpuonly\b", text) else None
    indexes = set(re.findall(r"(?:index-url|-i)[ =]\S{1,100}/whl/(cpu|cu\d{2,3})\b", text))
    release = facts.torch_release(torch[0].version)
    if len(indexes) == 1 and release and indexes <= set(release.variants):
        return facts.cuda_of(indexes.pop())
    return None


def _gpu(text: str) -> str | None:
    for key in _GPU_KEY.finditer(text):
        name = _GPU_END.split(text[key.end() : key.end() + 80], maxsplit=1)[0].strip(" *`")
        if name.isprintable() and (
            _is_gpu(name) or (_MAKES.match(name) and key.end() + len(name) < len(text))
        ):
            return name
    for match in _GPU_ELSEWHERE.finditer(text):
        name = _GPU_END.split(match[1] or match[2], maxsplit=1)[0].strip(" *`.")
        if len(name.split()) <= 5 and re.match(rf"(?i){_MAKES.pattern}|[a-z]\d", name) and _is_gpu(name):
            return name
    return None


def _is_gpu(name: str) -> bool:
    try:
        return name.isprintable() and find_gpu(name).name is not None
    except InputError:
        return False

"""The GPU that a report names, as the report spells it."""

import re
from collections.abc import Iterator

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.facts.gpus import find_gpu
from knowngood.importer.claims import IN_REPORT, Claim, Trust

_MAKES = re.compile(r"NVIDIA|GeForce|Tesla|Quadro|TITAN|GRID|[RG]TX|AMD|Radeon", re.IGNORECASE)
# What tools print before a name.
_KEY = re.compile(
    r"(?:\bGPU \d[\d,]{0,60}(?: Name)?|\bGPU type|\bgpu\.name|\bAccelerator(?=:))"
    r"['\"*]{0,3}[ \t]{0,4}[:,]?[\s'\"*]{0,60}"
    r"|GPU models and configuration:[ \t]*(?=[^\s]) ?(?!GPU \d)"
    r"|\bTorch detected GPU: |get_device_name\(\d?\)\)?\s{1,4}'?"
    r"|\bCUDA:\d \(|: cuda:\d (?=[A-Z])|DeviceProperties\(name='"
)
_END = re.compile(
    r"[\r\n'\",;|]|\s\s|\s(?:CUDA_HOME|MUSA_HOME|NVCC|GCC|MSVC|GPU \d|GPU (?:number|count|memory))"
    r"|\s- |: |\. |\s(?:Nvidia driver|Driver version|cuDNN|PyTorch|build\.|dcgm)"
    # The start of the next key, in a report that is cut short.
    r"|\s(?:C|CU\w*|GC?|(?<!Laptop )GPU?|NV?C?|Nvidia ?\w*)$"
    r"|\s?\((?:arch|UUID)|\sVRAM|$"
)
_SMI_ROW = re.compile(r"\| +\d+ +(\w[\w -]{2,40}?) +(?:On|Off|WDDM|TCC) +\|")
_REFUSED = re.compile(r"If you want to use the (\w[\w -]{2,60}) GPU with PyTorch")
_TYPED_KEY = re.compile(
    r"(?i)(?:\bGPUs?(?: models?| names?| types?| version| count and types)?"
    r"|(?:graphics|video) cards?|\u663e\u5361) {0,4}[:=|] {0,8}"
)

_MAKE = r"(?:(?:NVIDIA|GeForce|Tesla|Quadro|GRID)[ -]){1,2}"
_FORM = r"(?:[- ](?:SXM\d?|PCIe|NVL|HBM\de?|\d\d\d?GB?))*"
_EDITION = (
    r"(?: ?(?:Ti|SUPER|D)\b| (?:Ada|Generation|Blackwell|Max-Q|(?:Workstation|Server) Edition|Laptop GPU))*"
)
_MODEL = rf"(?:[RG]TX[ -]?(?:PRO )?A?\d{{3,4}}{_EDITION}|(?:GTX )?TITAN (?:RTX|Xp?|V))"
_NAME = re.compile(
    rf"(?<![\w/.=-])(?:(?:{_MAKE})?{_MODEL}|{_MAKE}(?:(?:G[BHPV]|MX|[ABHKLMPTV])\d{{1,4}}[GSM]?{_FORM}|\d0[5-9]0{_EDITION})"
    # With no make, only names that mean nothing else.
    rf"|(?-i:[AH][128]00|[PV]100|B200|L40S|A10G|A[456]000){_FORM})(?![\w/-])",
    re.IGNORECASE | re.ASCII,
)
_SHORT_NAME = re.compile(rf"(?i)(?:\d ?[x*] ?)?([a-z]\d{{1,4}}[gs]?{_FORM}|\d0[5-9]0{_EDITION})\b")
# A GeForce's number alone counts beside a word or a count that makes it a card.
_NUMBER = r"(?:[1-5]0[5-9]0|16[56]0)"
_MODEL_ALONE = r"(?-i:T4|L4|L[24]0|A10|A[34]0|H20|K80|P40)"
_BY_NUMBER = re.compile(
    rf"(?i)(?<![\w/.:=#-])(?:(?:\d ?[x*\u00d7] ?)?({_NUMBER} ?(?:Ti|SUPER))\b"
    rf"|(?:\d ?[x*\u00d7] ?|(?:on|with|using|use|have|is) (?:an?|my|one|two|four|single) |(?:on|my) )"
    rf"({_NUMBER})(?![\w/-]|\.\d| ?[x*] ?\d| (?:images|samples|steps|iter\w*|epochs|frames|[MG]i?B))"
    rf"|({_NUMBER})(?= ?[x*\u00d7] ?\d\b| (?:GPUs?|cards?|graphics|machine|server)\b| ?\u663e\u5361))"
    # So does the model of a data centre's card.
    rf"|(?<![\w/.=-])(?:(?:on an? |\d ?[x*] ?)({_MODEL_ALONE})(?![\w/-])"
    rf"|({_MODEL_ALONE})(?= (?:GPUs?|cards?)\b))"
    rf"|\u663e\u5361[\u662f\u4e3a]? ?({_NUMBER}{_EDITION})(?!\d)",
    re.ASCII,
)
_EXAMPLE_BEFORE = re.compile(
    r"(?i)(?:e\.g\.|such as|like|requires?|at least|supports?|tested on)\W{1,3}(?:an? )?$"
)
_EXAMPLE_AFTER = re.compile(r"(?i)\+| (?:GPUs? )?(?:or|and) (?:newer|later|above|better|higher)")


def gpu_claims(text: str) -> Iterator[Claim]:
    """A tool's own line comes first, then a typed line, then a name anywhere if it is the only one."""
    for trust, names in ((Trust.PRINTED, _after_keys(text)), (Trust.PROSE, _only_name(text))):
        yield from (Claim(Dependency("gpu"), IN_REPORT, trust, spelling=name) for name in names if name)


def _after_keys(text: str) -> Iterator[str | None]:
    for key in _KEY.finditer(text):
        name = _END.split(text[key.end() : key.end() + 80], maxsplit=1)[0].strip(" *`")
        if key[0].startswith("GPU models"):
            yield _first_name(name)
        is_whole = name.isprintable() and _MAKES.match(name) and key.end() + len(name) < len(text)
        if is_whole or (_card(name) and len(name.split()) <= 5):
            yield name
    yield from filter(_card, _SMI_ROW.findall(text))
    for key in _TYPED_KEY.finditer(text):
        yield _first_name(text[key.end() : key.end() + 60].partition("\n")[0])
    yield from filter(_card, _REFUSED.findall(text))


def _only_name(text: str) -> Iterator[str]:
    names = [
        match[match.lastindex or 0]
        for match in [*_NAME.finditer(text)] or _BY_NUMBER.finditer(text)
        if not _EXAMPLE_BEFORE.search(text[max(match.start() - 20, 0) : match.start()])
        and not _EXAMPLE_AFTER.match(text, match.end())
    ]
    if len({_card(name) or name.lower() for name in set(names)}) == 1:
        yield max(names, key=len)


def _first_name(line: str) -> str | None:
    if (short := _SHORT_NAME.match(line)) and _card(short[1]):
        return short[1]
    match = _NAME.search(re.sub(r"^\d ?x", "", line))
    return match[0] if match else None


def _card(name: str) -> str | None:
    """Its name in the facts, if it is known."""
    try:
        return find_gpu(name).name if name.isprintable() else None
    except InputError:
        return None

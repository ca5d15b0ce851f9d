"""From a GPU's name, as nvidia-smi prints it or as a person types it, to its compute capability.

A name is read as a set of words. A card of ``gpus.csv`` fits if the name has all of the card's words, so
memory sizes, form factors, "Laptop GPU", "Max-Q", vGPU profiles and MIG slices need no rows of their own.
"""

import difflib
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from unicodedata import normalize

from msgspec import Struct

from knowngood.core.errors import InputError
from knowngood.core.versions import numbers
from knowngood.facts.cuda import toolkits
from knowngood.facts.tables import items, rows

Words = frozenset[str]

_CAPABILITY = re.compile(r"(?:sm|compute)[-_ ]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d)|(\d)(\d)", re.ASCII)
_ARCHITECTURES = {
    "kepler": (3, 0),
    "maxwell": (5, 0),
    "pascal": (6, 0),
    "volta": (7, 0),
    "turing": (7, 5),
    "ampere": (8, 0),
    "ada": (8, 9),
    "hopper": (9, 0),
    "blackwell": (10, 0),
}
"""Each with its first compute capability."""
NO_ROCM = "AMD GPUs and ROCm are not supported: cells are for NVIDIA's GPUs, or for the CPU"
NO_ARM = "Arm hosts are not supported: cells are for x86_64"
_AMD = re.compile(
    r"(?<![a-z])(amd(?!64)|radeon|instinct|firepro|rocm|hip\b|mi[ -]?\d\d|gfx\d|rx[ -]?\d{3})",
    re.IGNORECASE,
)
_OTHER_MAKERS = {"intel", "arc", "apple", "ascend"}
_RUN_TOGETHER = re.compile(
    r"(geforce|quadro|tesla|titan|rtx|gtx|pro(?=\d)|ada\b|ti\b|super\b|sxm|pcie|nvl|^\d+x(?=\D))"
)
# Letters after a model mark a board or a vGPU type of the same chip: A100D, H100XM, K40m, RTX 4090D.
# After three digits they do not: a GT 750M is no GTX 750.
_VARIANT = re.compile(r"([a-z]{1,2}\d+)(?:[abcdehlmstx]|dx|st|x[lms])|(\d{4})[demp]")
# PG509 and the like are boards, which some names give after the model.
_MODEL = re.compile(r"(?!pg)[a-z]{1,2}\d+|\d{4}")
_BY_CAPABILITY = (
    "Any GPU can be named by its compute capability, as sm_86: "
    "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
)


class GpuModel(Struct, frozen=True):
    name: str | None
    """``None`` when only the compute capability was given."""
    sm: str


def gpu_name(gpu: str | None, sm: str | None) -> str:
    """As ``Tesla T4 (sm_75)``, or whichever part is known."""
    code = f"sm_{sm.replace('.', '')}" if sm else None
    return f"{gpu} ({code})" if gpu and code else gpu or code or "an unknown GPU"


def architecture(sm: str) -> str:
    """As ``ampere``."""
    return [name for name, first in _ARCHITECTURES.items() if first <= max(numbers(sm), (3, 0))][-1]


def is_amd(text: str) -> bool:
    """Whether it names an AMD GPU or a ROCm build, as ``MI300X``, ``gfx90a`` and ``2.4.0+rocm6.1`` do."""
    return bool(_AMD.search(text))


def has_arm_host(gpu: GpuModel) -> bool:
    """Whether it is sold only with an Arm CPU, as a Jetson or a Grace Hopper is."""
    cards = (row for row in _rows() if gpu.name in (None, row["name"]))
    return {row["host"] for row in cards if gpu.sm in items(row["compute_capability"])} == {"arm"}


def unambiguous_cards() -> list[dict[str, str]]:
    """The rows of ``gpus.csv``, without the cards that were sold with either of two chips."""
    return [row for row in _rows() if len(items(row["compute_capability"])) == 1]


def check_gpu(gpu: str) -> None:
    """Raises ``InputError`` if no cell can run on it."""
    if reason := why_unsupported(find_gpu(gpu)):
        raise InputError(reason)


def why_unsupported(gpu: GpuModel) -> str | None:
    """Why no cell can run on this GPU, whatever its versions."""
    return f"{gpu_name(gpu.name, gpu.sm)} comes only with an Arm CPU. {NO_ARM}" if has_arm_host(gpu) else None


@lru_cache(maxsize=1024)
def find_gpu(text: str) -> GpuModel:
    """Takes ``a100``, ``NVIDIA A100-SXM4-80GB``, ``3090``, ``sm_86`` or ``8.6``."""
    said = normalize("NFKC", text).strip().lower()
    if match := _CAPABILITY.fullmatch(said):
        return _by_capability(".".join(str(int(part)) for part in match.groups() if part))
    shown, words = repr(text[:80]), frozenset(map(_without_variant, _words(said)))
    if is_amd(said):
        raise InputError(f"{shown} is AMD's. {NO_ROCM}")
    if words & _OTHER_MAKERS:
        raise InputError(f"unknown GPU {shown}", "Only NVIDIA's GPUs run CUDA.")
    fitting = [(key, card) for key, card in _of_named_architecture(words) if key <= words]
    found = list(dict.fromkeys(card for key, card in fitting if not any(key < other for other, _ in fitting)))
    spare = (words & _vocabulary()).difference(*(key for key, _ in fitting))
    has_second_model = bool(found) and any(map(_MODEL.fullmatch, spare))
    if len(found) == 1 and not has_second_model:
        return found[0]
    if has_second_model or len({card.name for card in found}) > 1:
        raise InputError(f"{shown} names more than one GPU", "Give each one separately.")
    if found := found or _sharing_the_model(words):
        raise InputError(f"{shown} could be {_either(found)}", f"Give the whole name. {_BY_CAPABILITY}")
    if words & {"jetson", "tegra", "grace"}:
        raise InputError(f"{shown} comes only with an Arm CPU. {NO_ARM}")
    guess = _misspelt(words)
    raise InputError(
        f"unknown GPU {shown}", f"Did you mean {guess.name}? {_BY_CAPABILITY}" if guess else _BY_CAPABILITY
    )


def _by_capability(sm: str) -> GpuModel:
    known = sorted({each for kit in toolkits().values() for each in kit.all_sm}, key=numbers)
    if sm in known or numbers(sm)[0] > numbers(known[-1])[0]:
        return GpuModel(None, sm)
    same = [each for each in known if numbers(each)[0] == numbers(sm)[0]]
    fix = f"Those of {numbers(sm)[0]}.x are {', '.join(same)}." if same else _BY_CAPABILITY
    raise InputError(f"no GPU that torch supports has compute capability {sm}", fix)


def _words(text: str) -> list[str]:
    spaced = _RUN_TOGETHER.sub(r" \1 ", text.replace("_", " "))
    joined = re.sub(r"\b([abhklmptv]|mx)[ -](?=\d{2,4}\b)", r"\1", spaced)
    return re.findall(r"[a-z0-9]+", joined)


def _without_variant(word: str) -> str:
    match = None if word in _vocabulary() else _VARIANT.fullmatch(word)
    return (match[1] or match[2]) if match else word


def _key(name: str) -> Words:
    """The words that tell a card from all others. "3090" needs no "RTX", but "Quadro RTX 4000" does."""
    words = set(_words(name.lower())) - {"geforce", "tesla"}
    if "pro" in words:
        words.discard("blackwell")
    if "titan" in words or ("rtx" in words and words & {"quadro", "grid"}):
        return frozenset(words)
    return frozenset(words - {"quadro", "grid", "rtx", "gtx", "gt"})


@cache
def _rows() -> list[dict[str, str]]:
    return rows("gpus")


@cache
def _cards() -> list[tuple[Words, GpuModel]]:
    return [
        (_key(name), GpuModel(row["name"], sm))
        for row in _rows()
        for name in (row["name"], *items(row["also"]))
        for sm in items(row["compute_capability"])
    ]


@cache
def _vocabulary() -> Words:
    return frozenset(word for key, _ in _cards() for word in key)


def _of_named_architecture(words: Words) -> list[tuple[Words, GpuModel]]:
    """All cards, unless the name says which architecture it is: an "RTX A6000 Ada" is no RTX A6000."""
    named = words & _ARCHITECTURES.keys()
    return [(key, card) for key, card in _cards() if not named or architecture(card.sm) in named]


def _sharing_the_model(words: Words) -> list[GpuModel]:
    """The cards that a part of a name leaves open, as "RTX 4000" or "TITAN X" does."""
    given = words - {"nvidia", "geforce", "rtx", "gpu", "laptop"}
    is_model = any(word.isdigit() or word == "titan" for word in given)
    found = dict.fromkeys(card for key, card in _of_named_architecture(words) if is_model and given < key)
    return list(found) if len(found) > 1 else []


def _either(cards: Iterable[GpuModel]) -> str:
    *others, last = (gpu_name(card.name, card.sm) for card in cards)
    return f"{', '.join(others)} or {last}"


def _series(word: str) -> str | None:
    """What models of one generation have in common: ``p`` for a P4000, and ``30`` for a 3090."""
    match = re.fullmatch(r"([a-z]{1,2})\d+[a-z]?|(\d\d?)\d\d[a-z]?", word)
    return (match[1] or match[2]) if match else None


def _misspelt(words: Words) -> GpuModel | None:
    """The closest card of the architecture that the name itself points to. ``None`` if it points to none."""
    models = {re.sub(r"(?<=\d)o+", lambda found: "0" * len(found[0]), word) for word in words}
    models = {word for word in models if _series(word) and not word.startswith(("sm", "v2"))}
    if len(models) != 1:
        return None
    model = models.pop()
    is_named = bool(words & _ARCHITECTURES.keys())
    if not is_named and model.isdigit() and words & {"quadro", "pro", "tesla"}:
        return None  # Their numbers rank the cards, and every generation uses them again.
    family = [
        (word, card)
        for key, card in _of_named_architecture(words)
        for word in key
        if _series(word) and (is_named or (_series(word) == _series(model) and key - {word} <= words))
    ]
    if len({architecture(card.sm) for _, card in family}) != 1:
        return None
    choices: dict[str, GpuModel] = {}
    for word, card in family:
        # A Tesla M2070 is older than every Quadro M, and an "RTX 4090 Blackwell" need be no RTX 5090.
        is_other_line = "tesla" in words and "Quadro" in str(card.name)
        is_other_model = is_named and model in _vocabulary() and word not in model
        if not is_other_line and not is_other_model:
            choices.setdefault(word, card)
    close = difflib.get_close_matches(model, choices, n=1, cutoff=0.7)
    return choices[close[0]] if close else None

"""GPUs by any of their names, and which compiled code runs on them."""

import difflib
import re
from functools import cache
from typing import Literal

from msgspec import Struct

from knowngood.core.errors import InputError
from knowngood.core.versions import numbers
from knowngood.facts.cuda import toolkit, toolkits
from knowngood.facts.pytorch import Kernels, torch_kernels
from knowngood.facts.tables import rows

_CAPABILITY = re.compile(r"(?:sm|compute)[-_ ]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d)|(\d)(\d)", re.ASCII)
_FILLER = {"nvidia", "geforce", "tesla", "blackwell"}
# nvcc lists these too, but torch's extension builder knows few of them, and no card for x86_64 is one.
_EMBEDDED = ("3.2", "5.3", "6.2", "7.2", "8.7", "8.8", "10.1", "11.0")


class Gpu(Struct, frozen=True):
    name: str | None
    """``None`` when only the compute capability was given."""
    sm: str


def gpu_name(gpu: str | None, sm: str | None) -> str:
    """As ``Tesla T4 (sm_75)``, or whichever part is known."""
    code = f"sm_{sm.replace('.', '')}" if sm else None
    return f"{gpu} ({code})" if gpu and code else gpu or code or "an unknown GPU"


def _words(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(rtx|gtx|tesla|titan|ti\b|super\b|(?<=\d{4})d\b)", r" \1 ", text.lower())
    words = [word for word in re.findall(r"[a-z0-9]+", spaced) if word not in _FILLER]
    # "3090" needs no "RTX", but "TITAN RTX" and "GTX TITAN X" do.
    return tuple(words if "titan" in words else (word for word in words if word not in ("rtx", "gtx")))


@cache
def _cards() -> dict[tuple[str, ...], Gpu]:
    return {_words(row["name"]): Gpu(row["name"], row["compute_capability"]) for row in rows("gpus")}


def find_gpu(text: str) -> Gpu:
    """Takes ``a100``, ``NVIDIA A100-SXM4-80GB``, ``3090``, ``sm_86`` or ``8.6``."""
    if match := _CAPABILITY.fullmatch(text.strip().lower()):
        return _by_capability(".".join(str(int(part)) for part in match.groups() if part))
    words, cards = _words(text), _cards()
    spans = (words[start : start + size] for size in (3, 2, 1) for start in range(len(words) - size + 1))
    found = [span for span in spans if span in cards]
    if found and all(set(span) <= set(found[0]) for span in found):
        return cards[found[0]]
    if found:
        raise InputError(f"{text[:80]!r} names more than one GPU", "Give each one separately.")
    names = {" ".join(key): card.name for key, card in cards.items()}
    close = difflib.get_close_matches(" ".join(words)[:80], names, n=1, cutoff=0.4)
    guess = f"Did you mean {names[close[0]]}? " if close else ""
    raise InputError(
        f"unknown GPU {text[:80]!r}", f"{guess}Any GPU can be named by its compute capability, as sm_86."
    )


def _by_capability(sm: str) -> Gpu:
    known = sorted({each for kit in toolkits().values() for each in kit.all_sm}, key=numbers)
    if sm in known or numbers(sm)[0] > numbers(known[-1])[0]:
        return Gpu(None, sm)
    close = min(known, key=lambda each: abs(float(each) - float(sm)))
    raise InputError(f"no GPU that torch supports has compute capability {sm}", f"Did you mean {close}?")


def runs_on(code: str, sm: str) -> bool:
    """Machine code runs on its own compute capability and on later minors of the same major."""
    return numbers(code)[0] == numbers(sm)[0] and numbers(code) <= numbers(sm)


def serves(kernels: Kernels, sm: str) -> Literal["native", "ptx"] | None:
    if any(runs_on(code, sm) for code in kernels.sm):
        return "native"
    return "ptx" if any(numbers(code) <= numbers(sm) for code in kernels.ptx) else None


def may_serve(kernels: Kernels, sm: str) -> bool:
    """Like ``serves``, but PTX that the data says nothing about counts as there."""
    if serves(kernels, sm):
        return True
    return not kernels.ptx_known and any(numbers(code) <= numbers(sm) for code in kernels.sm)


@cache
def compile_targets(torch: str, cuda: str | None, gpus: tuple[Gpu, ...]) -> tuple[str, ...]:
    """For each GPU that torch can serve, the closest architecture that this CUDA's nvcc can compile for."""
    kernels, kit = torch_kernels(torch, cuda), toolkit(cuda)
    needs_ptx: dict[str, bool] = {}
    for gpu in gpus:
        if kernels and not may_serve(kernels, gpu.sm):
            continue
        targets = [sm for sm in kit.all_sm if sm == gpu.sm or sm not in _EMBEDDED] if kit else [gpu.sm]
        if older := [sm for sm in targets if numbers(sm) <= numbers(gpu.sm)]:
            native = runs_on(older[-1], gpu.sm) and (not kernels or serves(kernels, gpu.sm) == "native")
            needs_ptx[older[-1]] = needs_ptx.get(older[-1], False) or not native
    return tuple(f"{sm}+PTX" if needs_ptx[sm] else sm for sm in sorted(needs_ptx, key=numbers))

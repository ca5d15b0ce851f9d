"""Which torch build, CUDA toolkit or compiler suits the GPU, driver or nvcc of a log."""

import re
from functools import cache

from knowngood import facts
from knowngood.core.versions import numbers
from knowngood.explain.advice.clues import Advice, Clues
from knowngood.facts.cuda import toolkits
from knowngood.facts.gpus import gpu_name, runs_on, serves
from knowngood.facts.tables import minor

# Jetson boards run no code that was compiled for another member of their family.
_JETSON = ("5.3", "6.2", "7.2", "8.7")
# By major compute capability: the first NCCL that works, and the first torch that brings it.
_BLACKWELL = {"10": ("2.25.1", "2.7"), "12": ("2.26.5", "2.8")}


@cache
def _builds() -> list[tuple[str, str]]:
    """The torch and CUDA of every published build, oldest first."""
    releases = (release for release in facts.torch_releases() if release.released)
    return [(it.version, cuda) for it in releases for cuda in sorted(it.cudas, key=numbers)]


def _has_kernels(torch: str | None, cuda: str | None, sm: str) -> bool | None:
    kernels = facts.torch_kernels(torch or "", cuda)
    return serves(kernels, sm) == "native" if kernels else None


def _name(torch: str, cuda: str) -> str:
    return f"torch {torch}+{facts.variant(cuda)}"


def _serving(sm: str) -> Advice:
    """The builds of torch that have machine code for a compute capability."""
    gpu = gpu_name(None, sm)
    if sm in _JETSON:
        return Advice(f"{gpu} is a Jetson, which needs NVIDIA's own build of torch for its JetPack.")
    known = [build for build in _builds() if _has_kernels(*build, sm) is not None]
    good = [build for build in known if _has_kernels(*build, sm)]
    if not good:
        return Advice(f"No known release of torch has kernels for {gpu}.")
    if good[-1] != known[-1]:
        torch, cuda = good[-1]
        wants = {"cuda": f"<={cuda}"} | ({"torch": f"<={torch}"} if torch != known[-1][0] else {})
        lead = f"Newer builds dropped {gpu}: the last with kernels for it is {_name(torch, cuda)}"
        return Advice(f"{lead}, built with CUDA {cuda}.", wants)
    torch, cuda = minor(good[0][0]), min((cuda for _, cuda in good), key=numbers)
    return Advice(
        f"{gpu} needs torch {torch} or later, built with CUDA {cuda} or later.",
        {"torch": f">={torch}", "cuda": f">={cuda}"},
    )


def _listed_capabilities(clues: Clues) -> list[str]:
    """What torch's warning says that the build has kernels for, in any of its three wordings."""
    if listed := clues.near(r"supports cuda capabilities((?: sm_\d+a?)+)"):
        return [f"{digits[:-1]}.{digits[-1]}" for digits in re.findall(r"\d+", listed)]
    listed = clues.near(r"(\(\d+\.\d\) - \(\d+\.\d\))") or clues.near(r"(\d+\.\d which supports hardware.*)")
    return re.findall(r"(\d+\.\d)(?:\)| which)", listed or "")


def torch_for_gpu(clues: Clues) -> Advice | None:
    """torch also warns of a GPU that merely is newer than its kernels, as 12.1 is than 12.0."""
    sm = clues.sm
    if sm is None:
        return Advice()
    listed = _listed_capabilities(clues)
    if not listed and (build := clues.near(r"torch==(\d[\d.]+\+cu\d+)")):
        torch, _, variant = build.partition("+")
        kernels = facts.torch_kernels(torch, facts.cuda_of(variant))
        listed = list(kernels.sm) if kernels else []
    is_harmless = sm not in _JETSON and any(runs_on(code, sm) for code in listed)
    return None if is_harmless else _serving(sm)


def kernels_for_gpu(clues: Clues) -> Advice:
    """Whether it is torch or an extension that lacks the GPU's kernels."""
    sm, found = clues.sm, clues.environment
    if sm is None:
        return Advice()
    in_torch = _has_kernels(found.torch, found.cuda, sm)
    if in_torch:
        return Advice(
            f"This torch has kernels for {gpu_name(None, sm)}, so an extension lacks them: "
            f"rebuild it with TORCH_CUDA_ARCH_LIST={sm}."
        )
    advice = _serving(sm)
    # With torch's build unknown the fault may be an extension's, which other versions would not cure.
    return advice if in_torch is False else Advice(advice.lead)


def cuda_for_gpu(clues: Clues) -> Advice:
    """The toolkits that can compile for the architecture, and the first torch built with one."""
    sm = clues.sm
    able = sorted((cuda for cuda, kit in toolkits().items() if sm in kit.all_sm), key=numbers)
    if not able:
        return Advice()
    gpu = gpu_name(None, sm)
    if able[-1] != max(toolkits(), key=numbers):
        lead = (
            f"Only CUDA {able[0]} to {able[-1]} compiles for {gpu}: use one, or leave {sm} out of the build."
        )
        return Advice(lead, {"cuda": f">={able[0]},<={able[-1]}"})
    torch = next((minor(torch) for torch, cuda in _builds() if cuda in able), None)
    also = f", and torch {torch} is the first built with it" if torch else ""
    return Advice(f"{gpu} needs CUDA {able[0]} or later{also}.", {"cuda": f">={able[0]}"})


def cuda_if_older_than_gpu(clues: Clues) -> Advice:
    kit, sm = facts.toolkit(clues.environment.cuda), clues.sm
    is_older = kit and sm and numbers(sm) > max(map(numbers, kit.all_sm))
    return cuda_for_gpu(clues) if is_older else Advice()


def only_on_blackwell(clues: Clues) -> Advice | None:
    return Advice() if clues.sm and numbers(clues.sm) >= (10,) else None


def nccl_for_gpu(clues: Clues) -> Advice | None:
    """An old NCCL's errors on Blackwell are vague, so the log must show that GPU, and no newer NCCL."""
    needed = _BLACKWELL.get((clues.sm or "").partition(".")[0])
    if needed is None:
        return None
    nccl, torch = needed
    if found := clues.near(r"nccl version (\d+\.\d+\.\d+)"):
        is_old = numbers(found) < numbers(nccl)
    else:
        is_old = numbers(clues.environment.torch or "0") < numbers(torch)
    return Advice(wants={"torch": f">={torch}"}) if is_old else None


def toolkit_for_torch(clues: Clues) -> Advice:
    nvcc = clues.near(r"(?:detected cuda version \(|installed cuda version |%s\)[^\d]{1,120}')(\d+\.\d)")
    built = clues.near(r"(?:compile ?pytorch \(|was compiled with |with cuda |\d', ')(\d+\.\d)")
    if not (nvcc and built):
        return Advice()
    family = [build for build in _builds() if numbers(build[1])[0] == numbers(nvcc)[0]]
    other = [build for build in family if build[1] == nvcc] or family
    instead = f", or keep nvcc {nvcc} and install a build such as {_name(*other[-1])}" if other else ""
    return Advice(f"Install the CUDA {built} toolkit{instead}.")


def gcc_for_toolkit(clues: Clues) -> Advice:
    newest = clues.near(r"gcc versions later than (\d+)")
    if not newest and (kit := facts.toolkit(clues.near(r"maximum required version by cuda (\d+\.\d)"))):
        newest = str(kit.max_gcc)
    return Advice(f"This nvcc takes gcc {newest} or older." if newest else "")


def torch_for_driver(clues: Clues) -> Advice:
    code = clues.near(r"too old \(found version (\d{4,5})\)")
    if not code:
        return Advice()
    limit = (int(code) // 1000, int(code) % 1000 // 10)
    fitting = [build for build in _builds() if tuple(numbers(build[1])) <= limit]
    newest = f"; the newest build within that is {_name(*fitting[-1])}" if fitting else ""
    return Advice(f"This driver is for CUDA {limit[0]}.{limit[1]}{newest}.")

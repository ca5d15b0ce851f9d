"""Which release of a library fits a fix, or goes with the torch of a log."""

from knowngood import facts
from knowngood.explain.advice.clues import Advice, Clues
from knowngood.facts import packages


def newest_wanted(clues: Clues) -> Advice:
    for name, versions in clues.wants.items():
        if (only := clues.groups.get("oldest")) and only == clues.groups.get("limit"):
            return Advice(f"Only {name} {only} fits.", {name: f"=={only}"})
        package = packages.get(name)
        if fitting := [release for release in package.releases if packages.is_in_range(release, versions)]:
            return Advice(
                f"The newest release that fits is {package.distribution(fitting[-1])} {fitting[-1]}."
            )
    return Advice()


def torchvision_for_torch(clues: Clues) -> Advice:
    release = facts.torch_release(clues.environment.torch or "")
    return Advice(f"torch {release.version} goes with torchvision {release.torchvision}." if release else "")


def xformers_for_torch(clues: Clues) -> Advice:
    """xformers' own warning gives the torch that it was built for, and the one installed."""
    built, installed = (
        clues.near(r"built for:.{0,40}?pytorch (\d[\w.+]+)"),
        clues.near(r"pytorch \S+ with cuda \w+ \(you have (\d[\w.+]+)\)") or clues.environment.torch,
    )
    torch, _, variant = (installed or "").partition("+")
    if variant == "cpu":
        return Advice(f"This torch is a CPU build: install torch {built or 'with CUDA'}.")
    releases = packages.get("xformers").releases if facts.torch_release(torch) else {}
    fitting = [it for it, bounds in releases.items() if packages.is_in_range(torch, bounds["torch"])]
    if not fitting:
        return Advice(f"This xformers is for torch {built}." if built else "")
    return Advice(f"torch {torch} goes with xformers {fitting[-1]}.", {"xformers": f"=={fitting[-1]}"})

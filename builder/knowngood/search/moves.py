"""The edits that take one cell to other versions."""

from collections.abc import Iterator, Mapping
from functools import partial

from knowngood import facts
from knowngood.core import threads
from knowngood.core.model import Project
from knowngood.core.versions import nearest_first, numbers, parsed
from knowngood.explain.lookup import Index
from knowngood.facts import packages
from knowngood.facts.gpus import find_gpu, serves
from knowngood.facts.packages import is_in_range
from knowngood.importer.choose import runtimes_for_gpu
from knowngood.matrix.parse.model import AUTO, NONE
from knowngood.matrix.plan import rules
from knowngood.matrix.plan.nearest import runtimes_near
from knowngood.matrix.plan.runtime import (
    OLDEST_PYTHON,
    Runtime,
    default_cuda,
    neighbour,
    pythons,
    released_torches,
)
from knowngood.project.overrule import exact, follows_torch
from knowngood.recipe.lock.releases import Release
from knowngood.search import blocks
from knowngood.search.edits import Change, Edit
from knowngood.search.space import Candidate, SearchSpace


def needs_compiler(release: Release, python: str) -> bool:
    """Whether it has wheels, and none for this Python. One with only an sdist may well be pure Python."""
    return any(it.filename.endswith(".whl") for it in release.files) and not release.has_wheel(python)


class Moves:
    def __init__(self, space: SearchSpace, candidate: Candidate, gpu: str | None) -> None:
        """With ``gpu``, it moves only to builds of torch that serve it."""
        self._block, self.cell, self._gpu = candidate.block, candidate.cell, gpu
        self.gpus = tuple(map(find_gpu, [gpu] if gpu else space.spec.gpus))
        cell, self._origin = self.cell, candidate.origin
        self.index = Index(partial(space.releases, cell=cell))
        self.runtime = Runtime(cell.python, cell.torch, cell.torchvision, cell.cuda)
        project = cell.project or Project()
        needs = [it for it in (*project.constraints, *project.needs) if not follows_torch(it.name)]
        needs += [need for local in space.spec.locals.values() for need in local.needs if not need.marker]
        self.sourced = {need.name for need in needs if need.source}
        """The packages that come from a path or from git, and so have no other release."""
        self.listed = {need.name for need in needs} - {*blocks.OWN_KEYS, *self.sourced}
        """The packages that the author's files ask of an index."""
        self.asked: dict[str, str] = {}
        """The author's range or pin of each package that has one."""
        for need in needs:
            if need.versions and need.name not in (*blocks.OWN_KEYS, *self.sourced):
                self.asked.setdefault(need.name, need.versions)
        self.pins = {
            it.name: pin for it in needs if (pin := exact(it)) and self.asked.get(it.name) == it.versions
        }
        self.pins |= dict(cell.packages)
        self.asked |= {name: f"=={version}" for name, version in cell.packages}

    def edit(self, name: str, value: str) -> Edit:
        """Sets a package, or ``python`` or ``cuda``."""
        (own,) = blocks.values_of(self._block, name)
        if name in blocks.OWN_KEYS:
            before = getattr(self.cell, name) if own == AUTO else own
            return Edit((name,), before, value.removeprefix("==="))
        if own[0].isdigit():
            value = value.removeprefix("===")  # It stays in the cell's id.
        return Edit(("packages", name), self.asked.get(name) if own == AUTO else blocks.typed(own), value)

    def add(self, name: str, versions: str = "*") -> Edit:
        return self.edit(name, AUTO if name == "torchvision" else versions)

    def to_release(self, name: str, version: str, now: str) -> Edit:
        """An unpinned package that moves down gets only a limit, which leaves the resolver some room."""
        is_limit = parsed(version) < parsed(now) and name not in (*self.asked, *blocks.OWN_KEYS)
        return self.edit(name, f"<={version}" if is_limit else f"==={version}")

    def around(self, name: str, version: str) -> tuple[list[Release], list[Release]]:
        """The older and the newer releases that this Python can install, each nearest first."""
        python, now = self.cell.python, parsed(version)
        listed = [] if name in self.sourced or follows_torch(name) else self.index.releases(name)
        usable = [
            it for it in listed if it.is_regular and it.suits(python) and not needs_compiler(it, python)
        ]
        older = [each for each in reversed(usable) if parsed(each.version) < now]
        return older, [each for each in usable if parsed(each.version) > now]

    def pythons(self) -> list[str]:
        """The others that this torch has wheels for, nearest first."""
        release = neighbour(self.cell.torch)
        known = pythons(release, self.cell.torchvision and release.torchvision)
        if not facts.torch_release(self.cell.torch):  # The lock finds out which of them it has.
            known = sorted({it for torch in released_torches() for it in torch.pythons})
        others = (it for it in known if it != self.cell.python and numbers(it) >= OLDEST_PYTHON)
        return nearest_first(self.cell.python, others)

    def runtimes_within(self, wants: Mapping[str, str]) -> Iterator[Runtime]:
        """Those whose Python, torch and CUDA are in these ranges, nearest first."""
        start = self.runtime
        for python in self.pythons() if wants.keys() == {"python"} else ():
            if is_in_range(python, wants["python"]):
                yield start._replace(python=python)
        for torch in nearest_first(start.torch, (each.version for each in released_torches())):
            # PyPI's build of one torch is followed by PyPI's build of the next.
            keeps_index = self.cell.torch_source == "pypi" and "cuda" not in wants
            cudas = [default_cuda(torch)] if keeps_index else ["cpu"] if start.cuda == "cpu" else None
            for other in runtimes_near(start, torch, cudas):
                fits = all(is_in_range(other.versions().get(it, ""), wants[it]) for it in wants)
                if fits and other != start and self._serves_gpus(other):
                    yield other

    def _serves_gpus(self, runtime: Runtime) -> bool:
        """Whether it is possible, and has machine code for the GPU that was asked for."""
        if rules.of_runtime(runtime, self.gpus).objections:
            return False
        kernels = facts.torch_kernels(runtime.torch, runtime.cuda)
        return not self._gpu or bool(kernels and serves(kernels, find_gpu(self._gpu).sm) == "native")

    def for_gpu(self, gpu: str) -> Runtime | None:
        """The nearest runtime that has machine code for the GPU. It may be the cell's own."""
        from_pypi = self.cell.torch_source == "pypi" or self.cell.cuda == "cpu"
        found = next(runtimes_for_gpu(self.runtime, gpu, pypi_builds=from_pypi), None)
        return found and found._replace(torchvision=self.cell.torchvision)

    def to_runtime(self, runtime: Runtime) -> tuple[Edit, ...]:
        """Only what differs. A key that the block leaves out stays so, where the planner then agrees."""
        cell, said = self.cell, {it: blocks.values_of(self._block, it)[0] for it in blocks.RUNTIME}
        edits = []
        # A label, as in 2.1.2+cu118, fixes the CUDA too, so torch is written anew whichever of them moves.
        has_label = any(build.cuda for build in self._origin.torch)
        if runtime.torch != cell.torch or (has_label and runtime.cuda != cell.cuda):
            edits.append(self.edit("torch", runtime.torch))
            for partner, free in (("torchvision", AUTO), ("torchaudio", "*")):
                if blocks.values_of(self._block, partner)[0] not in (AUTO, NONE, free):
                    edits.append(self.edit(partner, free))
        is_derived = said["cuda"] == AUTO or (has_label and edits)
        if runtime.cuda != (default_cuda(runtime.torch) if is_derived else cell.cuda):
            edits.append(self.edit("cuda", runtime.cuda or AUTO))
        if runtime.python != cell.python or (edits and said["python"] == AUTO):
            edits.append(self.edit("python", runtime.python))
        return tuple(edits)

    def wheels_for(self, python: str) -> Iterator[Change]:
        """For each pin that has no wheel for this Python, a move to the nearest release that has one."""
        names = [name for name in self.pins if not packages.get(name).build.git]
        threads.in_order(self.index.releases, names, 6)
        for name in names:
            pin = self.pins[name]
            release, listed = self.index.release(name, pin), self.index.releases(name)
            if release.files and release.suits(python) and not needs_compiler(release, python):
                continue
            usable = [it.version for it in listed if it.is_regular and it.has_wheel(python)]
            for version in nearest_first(pin, usable)[:1]:
                lack = f"has no wheel for Python {python}" if release.files else "is not on the index"
                reason = f"{name} {pin} {lack}, and {version} is the nearest release that has one"
                yield Change((self.edit(name, f"==={version}"),), reason, "", {name: pin, "python": python})

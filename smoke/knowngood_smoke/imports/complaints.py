"""Decides whether each package imports, with its compiled modules."""

import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Container, List, Optional, Set

from knowngood_smoke import metadata
from knowngood_smoke.imports import contents, excuses
from knowngood_smoke.imports.attempts import Failure, Results, attempt

_AT_ONCE = 4


def find_complaints(
    names: List[str],
    on_gpu: bool,
    folder: str,
    seconds: float,
    cpu_build: bool = False,
    own: Container[str] = (),
) -> List[str]:
    """One line for each of those distributions that does not import.

    A ``cpu_build`` of torch has no GPU level to wait for, so there a package must import without the driver.
    ``own`` are those that were built from the user's source, and so must hold a module.
    """
    deadline = time.monotonic() + seconds

    def examine(name: str) -> str:
        distribution = metadata.find(name)
        if distribution is None:
            return f"{name} is not installed"
        package = _Package(distribution, on_gpu, folder, deadline)
        if name in own and not contents.has_modules(distribution, package.contents):
            return f"{name}: {_describe_empty(distribution)}"
        complaint = package.complaint(cpu_build)
        if complaint:  # The traceback of an excused failure would only mislead.
            print(package.last_output.encode("ascii", "replace").decode(), file=sys.stderr)
        return f"{name}: {complaint}" if complaint else ""

    with ThreadPoolExecutor(min(_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        return [complaint for complaint in pool.map(examine, names) if complaint]


class _Package:
    def __init__(
        self, distribution: metadata.Distribution, on_gpu: bool, folder: str, deadline: float
    ) -> None:
        self.distribution, self.on_gpu, self.folder, self.deadline = distribution, on_gpu, folder, deadline
        self.contents = contents.read(distribution)
        binaries = [os.path.join(distribution.folder, file) for file in distribution.files if ".so" in file]
        self.binaries = set(map(os.path.realpath, binaries))
        self.loaded: Set[str] = set()
        self.asked_for: Set[str] = set()
        self.last_output = ""

    def complaint(self, cpu_build: bool) -> str:
        """The first failure that has no excuse, or nothing."""
        if self.distribution.imports:
            return self.complaint_of_named(cpu_build)
        main, others, compiled, operators, defect = self.contents
        first = [main] if main else []
        then = [each for each in (*others, *compiled, *operators) if each != main]
        if defect or not (first or then):
            return defect
        results = self.attempt(first, then)
        if main:
            failure = results.outcomes.get(main)
            if failure and _may_need_torch(failure):
                first = ["torch", main]
                results = self.attempt(first, then)
                failure = results.outcomes.get(main, failure)
            if failure:
                can_wait = not cpu_build and self.waits_for_gpu(main, failure)
                return "" if can_wait else self.describe(main, failure)

        # The package may also have asked for a binary that is none of its modules, and hidden the error.
        known = set(compiled.values())
        hidden = {path: results.refused[path] for path in sorted(self.asked_for - self.loaded - known)}
        outcomes = {**results.outcomes, **hidden}
        for target in dict.fromkeys([*then, *hidden]):
            if target not in outcomes:  # An earlier target hung.
                outcomes[target] = self.alone(first, target, None)
            failure = outcomes[target]
            if failure and not self.is_excused(target, failure):
                failure = outcomes[target] = self.alone(first, target, failure)
                if failure and not self.is_excused(target, failure):
                    return self.describe(target, failure)

        failures = [outcomes.get(name) for name in others]
        if not main and failures and all(failures):  # They cannot all be optional.
            failure = failures[0]
            if failure and (cpu_build or not self.waits_for_gpu(others[0], failure)):
                return self.describe(others[0], failure)
        return ""

    def complaint_of_named(self, cpu_build: bool) -> str:
        """The user named these modules, so none of them is optional."""
        for target in self.distribution.imports:
            failure = self.alone(["torch"], target, None)
            if failure and (cpu_build or not self.waits_for_gpu(target, failure)):
                return self.describe(target, failure)
            complaint = "" if failure else self.complaint_of_namespace(target, cpu_build)
            if complaint:
                return complaint
        return ""

    def complaint_of_namespace(self, name: str, cpu_build: bool) -> str:
        """A folder with no ``__init__.py`` always imports and runs no code, so something in it must import.

        That is the main module, if it is there. Otherwise any will do, since some may be scripts.
        """
        inside, main = contents.below_namespace(self.distribution, name), self.contents.main
        complaints = []
        for target in [main] if main and main in inside else inside:
            failure = self.alone(["torch"], target, None)
            if not failure or (not cpu_build and self.waits_for_gpu(target, failure)):
                return ""
            complaints.append(self.describe(target, failure))
            if time.monotonic() > self.deadline:
                break
        return complaints[0] if complaints else ""

    def attempt(self, first: List[str], then: List[str]) -> Results:
        results = attempt(first, then, self.contents.compiled, self.folder, self.deadline)
        self.loaded |= results.loaded & self.binaries
        self.asked_for |= self.binaries.intersection(results.refused)
        self.last_output = results.output
        return results

    def alone(self, first: List[str], target: str, failure: Optional[Failure]) -> Optional[Failure]:
        """Tries a target in a new process, since a fork lacks its parent's threads and its CUDA context."""
        if failure and failure.hung and time.monotonic() > self.deadline:
            return failure
        with_torch = failure is not None and _may_need_torch(failure) and "torch" not in first
        first = ["torch", *first] if with_torch else first
        libraries = self.own_libraries(failure) if failure and failure.unasked else []
        outcomes = self.attempt([*first, *libraries, target], []).outcomes
        for each in (target, *libraries):
            if each in outcomes:
                return outcomes[each]
        return failure or Failure(["the process ended before it came to this"])

    def own_libraries(self, failure: Failure) -> List[str]:
        """The missing library, if the package has it: torchaudio loads its own just before their modules."""
        name = excuses.missing_library(failure)
        return sorted(path for path in self.binaries if os.path.basename(path) == name)[:1]

    def is_excused(self, target: str, failure: Failure) -> bool:
        path = self.path(target)
        if target == path and path not in self.asked_for and not excuses.is_for_another_torch(failure):
            return True  # Only the package knows what else such a library needs, and it has not asked for it.
        excuse = excuses.optional(failure, path, self.distribution, self.loaded)
        if excuse:
            self.note(target, excuse)
        return bool(excuse) or self.waits_for_gpu(target, failure)

    def waits_for_gpu(self, target: str, failure: Failure) -> bool:
        if self.on_gpu or not excuses.needs_gpu(failure):
            return False
        self.note(target, "it needs NVIDIA's driver, so only the GPU levels test it")
        return True

    def path(self, target: str) -> Optional[str]:
        """The real path of a target that is a binary."""
        return target if target.startswith("/") else self.contents.compiled.get(target)

    def note(self, target: str, excuse: str) -> None:
        print(f"{self.distribution.name}: {self.shorten(target)} is left out: {excuse}", file=sys.stderr)

    def describe(self, target: str, failure: Failure) -> str:
        """The target and its error. A loader's error is preferred to the advice that is wrapped around it."""
        lines = [line.strip() for message in failure.messages for line in message.splitlines()]
        decisive = next(filter(excuses.LOADER_ERROR.search, reversed(lines)), failure.messages[0])
        verb = "load" if target.startswith("/") else "import"
        return self.shorten(f"{verb} {target}: " + re.sub(r"\s+", " ", decisive))[:400]

    def shorten(self, text: str) -> str:
        return text.replace(self.distribution.folder + "/", "")


def _describe_empty(distribution: metadata.Distribution) -> str:
    tops = sorted({"".join(file.partition("/")[:2]) for file in distribution.files})
    held = ", ".join([top for top in tops if not top.endswith(("-info/", "__pycache__/"))][:5])
    return (
        f"its wheel holds no module to import, only {held or 'metadata'}\n"
        "See which packages its setup.py or pyproject.toml lists: find_packages() skips a folder that has no "
        "__init__.py, and a src layout needs package_dir. If the wheel does hold the code, name that under "
        f"`imports` in [package.{distribution.name}]. If the project only lists dependencies, name its file "
        "under `requirements` instead"
    )


def _may_need_torch(failure: Failure) -> bool:
    """An extension of torch finds torch's libraries, and often CUDA's, only once torch has loaded them."""
    return any(map(excuses.LOADER_ERROR.search, failure.messages))

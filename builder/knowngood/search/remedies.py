"""Reads one failure of a lock, a build or a check, and gives the changes that could mend it, least first."""

import datetime
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice, takewhile

from packaging.utils import canonicalize_name

from knowngood import facts
from knowngood.core.model import Project, SmokeSettings, UserCheck
from knowngood.core.text import headline
from knowngood.core.versions import nearest_first, numbers, parsed
from knowngood.explain import debian, examine
from knowngood.explain.lookup import Question, has_name, nearest_with, owner_and_name, wheel_of
from knowngood.explain.missing import Frame, Missing, frames, missing_in
from knowngood.facts import packages
from knowngood.facts.modules import distribution_of, distributions_of
from knowngood.facts.packages import is_in_range
from knowngood.matrix.parse.model import NONE
from knowngood.matrix.plan.nearest import nearest_cell
from knowngood.matrix.plan.runtime import Runtime, Stack, released_torches
from knowngood.recipe.lock.dating import ERA
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.lock.needs import has_cpu_ops_only
from knowngood.recipe.lock.releases import Release
from knowngood.search import blocks
from knowngood.search.code import Code
from knowngood.search.descent import Failure
from knowngood.search.edits import Change, Edit
from knowngood.search.moves import Moves
from knowngood.search.space import SearchSpace
from knowngood.trials.left_out import left_out

Remedy = Sequence[Change]

_OF_TORCH = ("torch", "torchvision", "torchaudio")
_MOST_GUESSES = 3
"""How many other releases of a package are built on no more than a suspicion."""
_ASSERTED = re.compile(r"assert\W+(\w+)\.__version__ *(==|>=|<=|<|>) *['\"](\d+(?:\.\d+)*)['\"]")
# A build that asks for a variable, or CMake for one of its own, which it also reads from the environment.
_VARIABLE = re.compile(
    r"(?:\b[Ss]et(?:ting)?\b|\bexport\b|\badd\b)[^=]{0,80}?(?:\b|-D)([A-Z]{2,}_[A-Z\d_]+)=([\w.]*\w)"
)
_EXIT_STATUS = re.compile(r"^.*?\bexited with status \d+: ")
"""What the suite puts before the last line of a check that has failed."""
_TOO_EARLY = re.compile(r"exclude.newer|published after|only [^,]* (is|are) available|no versions? of")
_OF_AN_INTERFACE = re.compile(r"\b(Import|Attribute|Type|Runtime)Error\b")
_TOOLS_ON_PYPI = ("cmake", "ninja", "swig", "meson", "patchelf")


def signature(failure: Failure) -> object:
    """What stays the same while a failure is not mended, whichever releases are installed."""
    if failure.stage == "check":
        error, last = examine(failure.text).first_error, frames(failure.text)[-1:]
        place = [frame.in_wheel or posixpath.basename(frame.path) for frame in last]
        said = error.line if error else headline(failure.text)
        return failure.check, *place, re.sub(r"\(?/\S+|0x\w+|\b\d[\d.]*", "", said)
    if failure.stage == "build":
        return _failed_package(failure), *(each.name for each in missing_in(failure.text)[:1])
    return frozenset(re.findall(r"[a-z][\w-]*(?=(?:\[[^\]]*\])?[=<>!~]| \d)", failure.reason.lower()))


def _from_traceback(failure: Failure) -> str:
    """A check's output without the warnings before its error, which may also speak of missing packages."""
    return failure.text[max(0, failure.text.find("Traceback (")) if failure.stage == "check" else 0 :]


def _ranges_needed(name: str, text: str) -> list[str]:
    """Those in which uv says that other packages need this one. It puts a marker in braces after the name."""
    clause = r"(?:[<>]=?|[=!]=)\d+(?:\.\d+)*"
    return re.findall(
        rf"depends? on {re.escape(name)}(?:{{[^}}]*}})?({clause}(?:,{clause})*)(?![\w*]|\.\S)", text
    )


def _likely_distribution(module: str) -> str:
    return distribution_of(module) or canonicalize_name(module.partition(".")[0])


def _failed_package(failure: Failure) -> str | None:
    """The one that does not build, or of which the lock cannot work out how to build it."""
    found = re.search(
        r"([\w.-]+) does not (?:build|install)|^building ([\w.-]+):|^`([\w.-]+)==", failure.reason
    )
    return found and canonicalize_name(found[found.lastindex or 0])


class Remedies:
    def __init__(
        self,
        failure: Failure,
        moves: Moves,
        lock: Lock | None,
        space: SearchSpace,
        code: Code,
        smoke: SmokeSettings,
    ) -> None:
        self._failure, self._moves, self._lock, self._code, self._smoke = failure, moves, lock, code, smoke
        self._space, self._cell, self._index = space, moves.cell, moves.index
        self._versions = (lock.packages() if lock else {}) | {"python": self._cell.python}
        self._versions |= {"cuda": self._cell.cuda} if self._cell.cuda else {}
        diagnosis = examine(failure.text or failure.reason)
        self.findings, self._missing = diagnosis.findings, missing_in(_from_traceback(failure))
        self._frames = frames(failure.text)
        lines = [each.line for each in (*self._missing, *self.findings, diagnosis.first_error) if each]
        lines = [frame.source for frame in self._frames[-1:] if frame.source.startswith("assert ")] + lines
        line = lines[0] if lines and failure.stage != "lock" else failure.reason
        self.line = headline(_EXIT_STATUS.sub("", line), 400)

    def __iter__(self) -> Iterator[Remedy]:
        if self.is_hosts_fault:
            return iter(())
        stages = {"plan": self._of_plan, "lock": self._of_lock, "build": self._of_build}
        return filter(None, stages.get(self._failure.stage, self._of_check)())

    @property
    def is_hosts_fault(self) -> bool:
        return any(finding.blame == "host" for finding in self.findings[:1])

    @property
    def is_final(self) -> bool:
        """Whether no choice of releases bears on it: the project lacks a module, or the cell CUDA kernels."""
        lacks_own = self._unfound_own and any(map(self._code.file_of, self._frames[-1:]))
        is_needed = _failed_package(self._failure) in (*self._moves.listed, *self._moves.sourced)
        return bool(lacks_own or self._left_out_of_lock or (self._has_no_cpu_ops and is_needed))

    def _change(
        self, edits: Iterable[Edit], reason: str, *evidence: str | None, is_guess: bool = False
    ) -> Remedy:
        """``evidence`` names the packages whose present versions cause the failure, if those are known."""
        needed_with = {name: self._versions.get(name) for name in evidence if name} if evidence else None
        made = tuple(edits)
        return [Change(made, reason, self.line, needed_with, is_guess)] if made else []

    def _to_runtime(self, runtime: Runtime, reason: str, *evidence: str | None) -> Remedy:
        """With the pins that have to follow another Python."""
        follow = self._moves.wheels_for(runtime.python) if runtime.python != self._cell.python else ()
        return [*follow, *self._change(self._moves.to_runtime(runtime), reason, *evidence)]

    # The plan and the lock

    def _of_plan(self) -> Iterator[Remedy]:
        cell, moves = self._cell, self._moves
        if not cell.reason:
            yield from self._of_lock()
            return
        pins = {name: pin for name, pin in moves.pins.items() if packages.main_name(name) != "mmcv"}
        stack = Stack(cell.mmcv, tuple(sorted(pins.items())))
        runtime, near = nearest_cell(moves.runtime, stack, moves.gpus, "cpu" in (cell.ops, cell.cuda))
        kept = dict(near.pins())
        edits = [
            moves.edit(name, f"==={kept[name]}" if name in kept else "*")
            for name, pin in stack.pins()
            if kept.get(name) != pin
        ]
        if runtime.torch == cell.torch and runtime.torchvision != cell.torchvision and runtime.torchvision:
            edits.append(moves.edit("torchvision", runtime.torchvision))
        reason = "the cell is impossible, and this gives the nearest possible one"
        yield [*self._change(edits, reason), *self._to_runtime(runtime, reason)]

    def _of_lock(self) -> Iterator[Remedy]:
        moves, python, text = self._moves, self._cell.python, f"{self._failure.reason}\n{self._failure.text}"
        if _failed_package(self._failure):
            yield from self._of_build()
        words = dict.fromkeys(map(canonicalize_name, re.findall(r"\w[\w.-]*\w", text)))
        named = [name for name in words if name in moves.asked]
        pinned = {name: self._index.release(name, moves.pins[name]) for name in named if name in moves.pins}
        unfit = [name for name, it in pinned.items() if not it.files or not it.suits(python)]
        if unfit:
            yield from self._python_with_wheels({name: pinned[name] for name in unfit})
            yield [each._replace(line=self.line) for each in moves.wheels_for(python)]
        yield [change for name in words if name in moves.listed for change in self._left_out(name)]
        if unfit:
            return
        # The one that uv names last is usually the dependency, whose move changes least for the user's code.
        for name in reversed(named):
            reason = f"{name}{moves.asked[name]} conflicts with another requirement"
            if name in pinned:
                yield from self._other_sides(name, moves.pins[name], reason)
            else:
                yield self._change([moves.edit(name, "*")], reason)
        if "python" in words:
            for other in moves.pythons()[:4]:
                yield self._to_runtime(
                    moves.runtime._replace(python=other), f"there is no lock for Python {python}"
                )
        if "torch" in words:
            for wanted in _ranges_needed("torch", text)[:1]:
                yield from self._wanted({"torch": wanted}, f"a package needs torch{wanted}")
        asked = self._cell.resolve_as_of
        if asked != "latest" and _TOO_EARLY.search(text) and not self._removed:
            start = asked if asked != "era" else self._day_of("torch", self._cell.torch)
            for days in (365, 3 * 365) if start else ():
                if (day := _after(str(start), days)) < datetime.date.today().isoformat():
                    yield self._change([Edit(("resolve_as_of",), asked, day)], "no releases of that time fit")
            yield self._change([Edit(("resolve_as_of",), asked, "latest")], "no releases of that time fit")

    @cached_property
    def _removed(self) -> str | None:
        """A library's dependency that the index has lost. A later date brings whoever took its name since."""
        names = re.findall(r"there are no versions of ([\w.-]*\w)", self._failure.reason)
        indirect = (it for it in names if it not in self._moves.listed)
        return next((it for it in indirect if not self._index.older_than(it, self._written)), None)

    def _left_out(self, name: str) -> Remedy:
        """A frozen list names what only Windows, conda or Ubuntu has. The code may not need it."""
        module = name.replace("-", "_")
        if any(it.suits(self._cell.python) for it in self._index.releases(name)) or (
            distribution_of(module) in (None, name) and self._code.imports(module)
        ):
            return []
        reason = f"the index has no {name} for Python {self._cell.python} on Linux, and no file imports it"
        return self._change([self._moves.edit(name, NONE)], reason, None)

    def _other_sides(self, name: str, pin: str, reason: str) -> Iterator[Remedy]:
        """The nearest release within a range that the resolver names, or else any on either side."""
        older, newer = self._moves.around(name, pin)
        stated = _ranges_needed(name, self._failure.text)
        fitting = [
            it.version for it in (*older, *newer) if stated and is_in_range(it.version, ",".join(stated))
        ]
        for version in nearest_first(pin, fitting)[:1]:
            yield self._change([self._moves.edit(name, f"==={version}")], reason)
        for sign, side in (("<", older), (">", newer)) if not fitting else ():
            yield self._change([self._moves.edit(name, f"{sign}{pin}")] if side else [], reason)

    def _python_with_wheels(self, releases: Mapping[str, Release]) -> Iterator[Remedy]:
        fitting = (
            it for it in self._moves.pythons() if all(each.has_wheel(it) for each in releases.values())
        )
        said = ", ".join(f"{name} {release.version}" for name, release in releases.items())
        for python in islice(fitting, 1):
            reason = f"{said} has a wheel for Python {python}, and none for {self._cell.python}"
            yield self._to_runtime(self._moves.runtime._replace(python=python), reason, "python", *releases)

    # The build

    def _of_build(self) -> Iterator[Remedy]:
        name, moves, python = _failed_package(self._failure), self._moves, self._cell.python
        if name and not self._lock:
            self._versions |= self._likely_version(name)
        if name is None or name not in self._versions:
            yield from self._known_causes()
            return
        version = self._versions[name]
        release = Release(version) if name in moves.sourced else self._index.release(name, version)
        older, newer = ([it for it in side if it.has_wheel(python)] for side in moves.around(name, version))
        is_ops = bool(self._lock and name in self._lock.kernels())

        def with_wheel(others: Iterable[Release]) -> Iterator[Remedy]:
            for other in others:
                reason = (
                    f"{name} {version} does not build, and {other.version} has a wheel for Python {python}"
                )
                yield self._change([moves.to_release(name, other.version, version)], reason, name, "python")

        allowed = [it for it in older if is_in_range(it.version, moves.asked.get(name, ""))]
        yield from with_wheel(allowed[:1])
        if self._has_no_cpu_ops:
            if name in moves.listed and name not in map(_likely_distribution, self._imported):
                reason = f"{name} has no CPU ops, and this cell compiles no others"
                yield self._change([moves.edit(name, NONE)], reason, name)
            return
        yield from self._build_tools(name)
        yield from self._system_packages(("header", "library"), name)
        yield from self._python_with_wheels({name: release})
        yield from self._known_causes()
        others = [*newer[:1], *([] if allowed else older[:1])]
        yield from with_wheel(others)
        # Last, since a compiler such as Rust's then wants to download more, which no build may.
        yield from self._system_packages(("program",), name)
        if not others and not is_ops:
            for other in moves.around(name, version)[1][-1:]:
                reason = f"{name} {version} does not build, and {other.version} may"
                yield self._change([moves.to_release(name, other.version, version)], reason, is_guess=True)

    @property
    def _has_no_cpu_ops(self) -> bool:
        """Whether a build asks for nvcc or a GPU in a cell that compiles no CUDA kernels."""
        wants_cuda = any(it.id in ("cuda-toolkit-missing", "no-gpu-at-build") for it in self.findings)
        return wants_cuda and self._failure.stage == "build" and has_cpu_ops_only(self._cell)

    def _likely_version(self, name: str) -> dict[str, str]:
        """For a lock that failed: the newest release of the cell's time that would have to be built."""
        cell, allowed = self._cell, self._moves.asked.get(name, "")
        listed = [
            it for it in self._index.releases(name) if it.is_regular and is_in_range(it.version, allowed)
        ]
        sdists = [it for it in listed if it.suits(cell.python) and not it.has_wheel(cell.python)]
        # "era" and "latest" sort after every date.
        dated = [it for it in sdists if "".join(it.days[:1]) <= cell.resolve_as_of]
        return {name: (dated[-1] if dated else sdists[0]).version} if sdists else {}

    def _build_tools(self, name: str) -> Iterator[Remedy]:
        def needing(key: tuple[str, ...], value: str, said: str = "") -> Remedy:
            return self._change([Edit(key, None, value)], f"the build of {name} needs {said or value}", name)

        requires = ("package", name, "build_requires")
        for finding in self.findings:
            for tool in sorted(finding.wants.keys() & {"setuptools", "numpy", "cython", "wheel"}):
                yield needing(requires, tool + finding.wants[tool])
        if "cython_sources" in self._failure.text:  # Cython 3 removed it.
            yield needing(requires, "cython<3")
        for missing in self._missing[:3]:
            if missing.kind == "module" and (found := self._distribution(missing.name)):
                yield needing(requires, found)
            elif missing.kind == "program" and missing.name.lower() in _TOOLS_ON_PYPI:
                yield needing(requires, missing.name.lower())
        for variable, value in _VARIABLE.findall(self._failure.text)[-1:]:
            yield needing(("package", name, "env", variable), value, f"{variable}={value}")

    # A check

    def _of_check(self) -> Iterator[Remedy]:
        if self._unfound_own:
            yield from self._own_module(self._unfound_own)
            return
        if self._left_out_of_lock:
            return
        yield from self._asserted_version()
        caller = self._caller
        if caller and caller[0] not in self._moves.pins and self._provider_is_authors:
            yield from self._other_caller()
        yield from self._known_causes()
        yield from self._missing_packages()
        # A missing file of data is reported in the same words as a missing program.
        is_program = "No such file" not in self.line or re.search("subprocess|executable", self._failure.text)
        kinds = ("library", "header", *(["program"] if is_program else []))
        yield from self._system_packages(kinds, caller and caller[0])
        yield from self._release_with_name()
        yield from self._newer_syntax()
        if self._lacked or any(finding.wants for finding in self.findings):
            yield from self._other_caller()
        blames_code = any(finding.blame == "code" for finding in self.findings[:1])
        if not (self._absent or blames_code or "FileNotFoundError" in self.line):
            yield from self._guesses()

    def _provider(self, module: str) -> str | None:
        return self._index.provider(module, self._versions)

    def _distribution(self, module: str) -> str | None:
        return self._index.distribution_for(module, self._written)

    def _system_packages(self, kinds: Sequence[str], needed_by: str | None) -> Iterator[Remedy]:
        for missing in [each for each in self._missing if each.kind in kinds][:3]:
            for package in debian.packages_with(missing, self._space.plan.indexes.debian):
                reason = f"{needed_by or 'the code'} needs {missing.name}, which Debian's {package} has"
                yield self._change([Edit(("apt",), None, package)], reason, needed_by)

    @cached_property
    def _written(self) -> str:
        """The day of the project's code, or else of its lock."""
        return self._code.written or (self._lock and self._lock.date) or datetime.date.today().isoformat()

    @cached_property
    def _libraries(self) -> list[tuple[str, Frame]]:
        """The frames in installed packages that have other releases, from the error up to the user's code."""
        below = takewhile(lambda frame: not self._code.file_of(frame), reversed(self._frames))
        found = ((frame.module and self._provider(frame.module), frame) for frame in below)
        return [(it, frame) for it, frame in found if it and it not in (*_OF_TORCH, *self._moves.sourced)]

    @cached_property
    def _caller(self) -> tuple[str, Frame] | None:
        """The library whose line asked for what is missing. ``None`` if that line is the user's."""
        providers = {self._lacked[0]} if self._lacked else {it for each in self.findings for it in each.wants}
        return next((each for each in self._libraries if each[0] not in providers), None)

    @cached_property
    def _lacked(self) -> tuple[str, Missing] | None:
        """The installed package that lacks a name or a submodule, with that name."""
        for missing in self._missing:
            owner = owner_and_name(missing)[0] if missing.kind in ("module", "name") else ""
            if (
                owner
                and not self._is_own(owner)
                and (provider := self._provider(missing.name if missing.kind == "module" else owner))
            ):
                return provider, missing
        return None

    @cached_property
    def _absent(self) -> list[Missing]:
        """The modules that are not found, and that belong to no installed package."""
        return [it for it in self._missing if it.kind == "module" and not self._provider(it.name)]

    @cached_property
    def _unfound_own(self) -> str | None:
        """The module that a check does not find, if it is the project's own. No other release has that."""
        absent = [it.name for it in self._missing if it.kind == "module" and self._failure.stage == "check"]
        return next(filter(self._is_own, absent[:1]), None)

    @cached_property
    def _left_out_of_lock(self) -> str | None:
        """A package that the checks import, and that the lock lacks because it has only CUDA kernels."""
        if not (self._lock and self._lock.own.left_out and self._failure.stage == "check"):
            return None
        names = (self.unfound_package, *map(_likely_distribution, self._imported))
        return next((it for it in names if it in self._lock.own.left_out), None)

    @property
    def unfound_package(self) -> str | None:
        """The likely package of the module that is not found."""
        return next((_likely_distribution(it.name) for it in self._missing[:1] if it.kind == "module"), None)

    @cached_property
    def _imported(self) -> list[str]:
        """The modules of other packages that the required checks load."""
        return self._code.foreign_imports(check for check in self._smoke.checks if check.required)

    @property
    def _provider_is_authors(self) -> bool:
        wanted = [name for finding in self.findings for name in finding.wants]
        names = wanted or ([self._lacked[0]] if self._lacked else [])
        return any(name in (*self._moves.pins, *blocks.OWN_KEYS, *_OF_TORCH) for name in names)

    @property
    def _check(self) -> UserCheck | None:
        return next((check for check in self._smoke.checks if check.name == self._failure.check), None)

    def _is_own(self, module: str) -> bool:
        """A namesake deep in the project counts too, unless the module is a well-known one."""
        places = self._code.places_of(module)
        script = (self._check and self._check.script) or ""
        is_on_path = any(posixpath.dirname(it) in ("", "src", posixpath.dirname(script)) for it in places)
        return is_on_path or (
            bool(places) and distributions_of(module) is None and not self._provider(module)
        )

    def _own_module(self, module: str) -> Iterator[Remedy]:
        check, top = self._check, module.partition(".")[0]
        if check and (path := left_out(module, check, self._code.folder)):
            edit = Edit(("smoke", "check", check.name, "files"), None, path)
            yield self._change([edit], f"{module} is the project's own, and the check's files lack it", None)
        is_installed = self._provider(top) in self._moves.sourced
        for place in [] if is_installed else self._code.places_of(module)[:1]:
            root = re.sub(r"(^|/)(src|python)$", "", posixpath.dirname(place)) or "."
            if any((self._code.folder / root / it).is_file() for it in ("setup.py", "pyproject.toml")):
                edit = Edit(("package", canonicalize_name(top), "path"), None, root)
                yield self._change([edit], f"{top} is the project's own, and is not installed")

    def _missing_packages(self) -> Iterator[Remedy]:
        """The one that the error names, with all others that the checks import and the lock lacks."""
        caller, found = self._caller and self._caller[0], {}
        for missing in self._absent[:1]:
            # Of google.protobuf, the error names only google.
            whole = re.findall(rf"(?:from|import) ({missing.name}\.[\w.]+)", self._failure.text)[-1:]
            if name := next(map(distribution_of, whole), None) or self._distribution(missing.name):
                found[name] = f"{missing.name} is imported, and the lock lacks {name}"
        for missing in (it for it in self._missing if it.kind == "distribution" and not found):
            name = canonicalize_name(missing.name)
            if distribution_of(name.replace("-", "_")) == name or self._index.older_than(name, self._written):
                found[name] = f"{caller or 'the code'} asks for {name}"
        names = [name for name in found if name not in self._versions]
        seen = [
            it for name in names for it in self._change([self._moves.add(name)], found[name], name, caller)
        ]
        if not seen:
            return
        further: dict[str, Change] = {}
        for module in self._imported:
            known, top = distributions_of(module), module.partition(".")[0]
            if any(packages.main_name(it) in self._versions for it in known or [canonicalize_name(top)]):
                continue
            if (
                (name := self._distribution(module))
                and name not in found
                and (known or not self._provider(top))
            ):
                reason = f"the project imports {module if top == 'torch' else top}, and the lock lacks {name}"
                further.setdefault(name, Change((self._moves.add(name),), reason, "", {name: None}))
        yield [*seen, *further.values()]
        yield seen if further else []

    def _asserted_version(self) -> Iterator[Remedy]:
        source = self._frames[-1].source if self._frames else ""
        for module, sign, version in _ASSERTED.findall(source):
            name = self._provider(module)
            reason = f"the code asserts {name}{sign}{version}"
            if (
                name and sign == "==" and name not in blocks.RUNTIME
            ):  # As a pin, it is the last to move again.
                yield self._change([self._moves.edit(name, f"==={version}")], reason, name)
            elif name:
                yield from self._wanted({name: sign + version}, reason)

    def _known_causes(self) -> Iterator[Remedy]:
        for finding in self.findings:
            wanted = " and ".join(map("".join, finding.wants.items()))
            yield from self._wanted(finding.wants, f"{finding.cause}, so it needs {wanted}")

    def _wanted(self, wants: Mapping[str, str], reason: str) -> Iterator[Remedy]:
        """Moves each package that is outside its range to the nearest release within it."""
        moves, caller = self._moves, self._caller and self._caller[0]
        now = self._versions | {"torch": self._cell.torch}
        unmet = {it: wants[it] for it in wants if it not in now or not is_in_range(now[it], wants[it])}
        if of_runtime := {name: wants[name] for name in wants if name in blocks.RUNTIME and name in now}:
            for runtime in islice(moves.runtimes_within(of_runtime), 1 if unmet.keys() & of_runtime else 0):
                yield self._to_runtime(runtime, reason, *of_runtime, caller)
            return
        changes: list[Change] = []
        for name, wanted in unmet.items():
            if name not in now:
                changes += self._change([moves.add(name, wanted)], reason, name, caller)
                continue
            fitting = [
                it.version for it in chain(*moves.around(name, now[name])) if is_in_range(it.version, wanted)
            ]
            for version in nearest_first(now[name], fitting)[:1]:
                changes += self._change([moves.to_release(name, version, now[name])], reason, name, caller)
            if not fitting:
                # Releases in that range may have wheels only for another Python.
                listed = {it.version: it for it in self._index.releases(name) if it.is_regular}
                for version in nearest_first(now[name], (it for it in listed if is_in_range(it, wanted)))[:1]:
                    move = self._change([moves.to_release(name, version, now[name])], reason, name, caller)
                    yield from ([*each, *move] for each in self._python_with_wheels({name: listed[version]}))
        yield changes

    def _release_with_name(self) -> Iterator[Remedy]:
        caller = self._caller and self._caller[0]
        for name, said, question in self._questions():
            now = self._versions[name]
            for release in nearest_with(question, *self._moves.around(name, now)):
                reason = f"{name} {now} has no {said}, and {release.version} is the nearest release with it"
                yield self._change([self._moves.to_release(name, release.version, now)], reason, name, caller)

    def _questions(self) -> Iterator[tuple[str, str, Question]]:
        """Each package that may lack the name, with the name in full, and the test of a wheel for it."""
        if self._lacked:
            name, missing = self._lacked
            owner, last = owner_and_name(missing)
            own = None if name in _OF_TORCH else wheel_of(self._index.release(name, self._versions[name]))
            if name not in _OF_TORCH and (question := has_name(owner, last, own)):
                yield name, f"{owner}.{last}", question
            return
        for missing in [it for it in self._missing if it.kind in ("member", "keyword")][:1]:
            # The error names no package. It is one in the traceback, or one that the failing file imports.
            imported = self._code.foreign_imports(filter(None, [self._check]))
            for name, frame in self._libraries[:1]:
                wheel = wheel_of(self._index.release(name, self._versions[name]))
                imported = re.findall(
                    r"(?m)^(?:from|import) (\w+)", wheel.source(frame.module or "") if wheel else ""
                )
            tops = dict.fromkeys(it.partition(".")[0] for it in imported)
            known = map(_likely_distribution, tops)
            for name in dict.fromkeys(chain((it for it, _ in self._libraries), known)):
                if name in self._versions and name not in (*_OF_TORCH, *self._moves.sourced):
                    yield from self._part_of(name, missing)

    def _part_of(self, name: str, missing: Missing) -> Iterator[tuple[str, str, Question]]:
        wheel = wheel_of(self._index.release(name, self._versions[name]))
        owner, part = missing.owner, missing.name
        lacking = [it for it in wheel.defining(owner) if not wheel.has_part(it, owner, part)] if wheel else []
        if lacking:
            said = f"{owner}.{part}" if missing.kind == "member" else f"{owner}({part}=)"
            yield name, said, lambda other: any(other.has_part(it, owner, part) for it in lacking[:3])

    def _other_caller(self) -> Iterator[Remedy]:
        """The nearest release of the calling library that no longer has the failing line, or does not yet."""
        if not self._caller or not self._caller[1].source:
            return
        name, frame = self._caller
        now, module = self._versions[name], frame.module or ""
        wanted = [it for finding in self.findings for it in finding.wants if it in self._versions]
        other = self._lacked[0] if self._lacked else next(iter(wanted), "torch")
        word = owner_and_name(self._lacked[1])[1] if self._lacked else ""
        older, newer = self._moves.around(name, now)
        limits = "".join(finding.wants.get(other, "") for finding in self.findings)
        is_too_old = (
            "<" in limits if limits else self._day_of(name, now) < self._day_of(other, self._versions[other])
        )

        def is_rid_of_it(source: str) -> bool:
            return frame.source not in source or not re.search(rf"\b{word}\b", source)

        side = newer if is_too_old else older
        for release in nearest_with(lambda wheel: is_rid_of_it(wheel.source(module)), side):
            reason = f"{name} {now} does not suit {other} {self._versions[other]}"
            reason += f", and {release.version} is the nearest release without the failing line"
            yield self._change([self._moves.to_release(name, release.version, now)], reason, name, other)

    def _newer_syntax(self) -> Iterator[Remedy]:
        file = self._frames and "SyntaxError" in self._failure.text and self._code.file_of(self._frames[-1])
        if file:
            newer = (it for it in self._moves.pythons() if numbers(it) > numbers(self._cell.python))
            for python in islice((it for it in newer if self._code.parses_in(file, numbers(it))), 2):
                runtime = self._moves.runtime._replace(python=python)
                yield self._to_runtime(runtime, f"{file} is written for a newer Python", "python")

    def _day_of(self, name: str, version: str) -> str:
        """When it was released. Empty if that is not known."""
        torch = facts.torch_release(self._cell.torch) if name in (*blocks.RUNTIME, *_OF_TORCH) else None
        if torch and torch.released:
            return torch.released.isoformat()
        return "" if name in blocks.RUNTIME else "".join(self._index.release(name, version).days[:1])

    def _guesses(self) -> Iterator[Remedy]:
        """For an error that names nothing. Libraries of one time are likely to work together."""
        moves, names = self._moves, list(dict.fromkeys(name for name, _ in self._libraries))
        days = [self._day_of(name, self._versions[name]) for name in names if name in moves.pins]
        day = _after(min(filter(None, [*days, self._written])), ERA.days)
        for name in names[:2]:
            now = self._versions[name]
            older, newer = moves.around(name, now)
            if name in moves.pins:
                others = [*_each_minor(newer)[:1], *_each_minor(older)[:1]]
            else:
                older = [it for it in older if is_in_range(it.version, moves.asked.get(name, ""))]
                of_the_time = [it for it in older if it.days and it.days[0] <= day < self._day_of(name, now)]
                others = [*of_the_time[:1], *older[:1], *_each_minor(older)]
            for version in [*dict.fromkeys(it.version for it in others)][:_MOST_GUESSES]:
                reason = f"the error is raised through {name} {now}"
                yield self._change([moves.to_release(name, version, now)], reason, is_guess=True)
        is_in_torch = any((it.module or "").partition(".")[0] in _OF_TORCH for it in self._frames[-1:])
        if not (names or is_in_torch or self.findings or _OF_AN_INTERFACE.search(self.line)):
            return
        if self._lock and day < (self._lock.date or datetime.date.today().isoformat()):
            edit = Edit(("resolve_as_of",), self._cell.resolve_as_of, day)
            yield self._change([edit], "the code and its pinned libraries are of that time", is_guess=True)
        earlier = [it.version for it in released_torches() if str(it.released) <= self._written]
        if earlier and numbers(earlier[-1])[:2] < numbers(self._cell.torch)[:2]:
            for runtime in islice(moves.runtimes_within({"torch": f"=={earlier[-1]}"}), 1):
                remedy = self._to_runtime(runtime, "the code is of that torch's time")
                yield [change._replace(is_guess=True) for change in remedy]

    # When nothing helps

    def advice(self) -> list[str]:
        """Where the user's code meets the failure, and what would have to change."""
        lines = []
        for frame in reversed(self._frames):
            if file := self._code.file_of(frame):
                lines.append(f"{file}:{frame.line_number}: {frame.source}")
                break
        if name := _failed_package(self._failure) if self._has_no_cpu_ops else self._left_out_of_lock:
            how = 'Remove ops = "cpu" from the matrix, which --pypi-builds writes, and name a CUDA and `gpus`'
            return [
                f"The project needs {name}, which has no CPU ops, and this cell compiles no others. {how}."
            ]
        if name := self._removed:
            said = f"The index has no {name} as old as the code, and a later one may be a stranger's."
            return [f"{said} Name its source under [package.{name}], or move the package that needs it."]
        if module := self._unfound_own:
            top = module.partition(".")[0]
            how = "Correct the import, check out the git submodule, or put its folder on sys.path."
            if file := self._code.in_other_case(module):
                how = f"Linux tells capitals from small letters: rename {file}, or correct the import."
            place = self._code.places_of(top)[0]
            return [*lines, f"{top} is the project's own, at {place}, and {module} is not found. {how}"]
        for missing in self._absent[:1]:
            top = missing.name.partition(".")[0]
            if (name := _likely_distribution(top)) in (self._cell.project or Project()).without:
                return [*lines, f'The code needs {name}, which is set to "{NONE}".']
            if not self._distribution(missing.name):
                said = f"No package that is known, or is older than {self._written}, holds {top}."
                return [*lines, f"{said} Correct the import, or name its source under [package.NAME]."]
        exact = [finding.fix for finding in self.findings if finding.wants or finding.blame != "environment"]
        if self._lacked and not exact:
            name, missing = self._lacked
            said = f"{name} {self._versions[name]} has no {'.'.join(owner_and_name(missing))}"
            return [*lines, f"{said}, and no release that has it works here. Use another name in its place."]
        fixes = exact or [finding.fix for finding in self.findings]
        return [
            *lines,
            *(fixes[:1] or [f"Change this line so that it does not raise {self.line}"][: len(lines)]),
        ]


def _each_minor(releases: Sequence[Release]) -> list[Release]:
    """The first of each run of releases that share their minor version."""
    return [next(group) for _, group in groupby(releases, lambda it: parsed(it.version).release[:2])]


def _after(day: str, days: int) -> str:
    return (datetime.date.fromisoformat(day) + datetime.timedelta(days)).isoformat()

"""A cell's project: the user's requirements and sources, with the cell's own versions overriding theirs."""

from typing import NamedTuple

from msgspec.structs import replace

from knowngood.core.model import BuildOptions, Dependency, Pairs, Project, fingerprint
from knowngood.core.redact.sources import url_without_secrets
from knowngood.facts import packages
from knowngood.matrix.parse.model import NONE, Block, Spec, is_range
from knowngood.matrix.plan.indexes import with_indexes
from knowngood.matrix.plan.runtime import BASE, Runtime, Stack
from knowngood.project.overrule import follows_torch, overrule
from knowngood.project.requirements import Requirements, applies


class CellProject(NamedTuple):
    project: Project | None = None
    trees: Pairs = ()
    notes: tuple[str, ...] = ()


def _is_makers(need: Dependency) -> bool:
    url, makers = need.source and need.source.git, packages.get(need.name).build.git
    return bool(url and makers and url.lower().rstrip("/").removesuffix(".git") == makers.lower())


class BlockRequirements:
    """A block's ranges, requirements files and sources, with one value chosen for each of its packages."""

    def __init__(self, spec: Spec, block: Block, chosen: Pairs) -> None:
        self._spec, self._settings = spec, block.project
        extras = dict(block.extras)
        self._ranges = {name: "" if it == "*" else it for name, it in chosen if is_range(it)}
        self._without = {name for name, it in chosen if it == NONE}
        self._without |= {each.need.name for each in spec.packages if each.name in self._without}
        self._own = [
            Dependency(name, self._ranges.get(name, ""), extras.get(name, ()))
            for name, it in chosen
            if is_range(it) or (name in extras and it != NONE)
        ]
        tables = [(f"[package.{each.name}]", each.need) for each in spec.packages]
        sourced = {need.name for _, need in tables if need.source}
        lines = [line for _, file in self._settings.requirements for line in file.needs]
        self._lines = [*tables, *(line for line in lines if line[1].name not in sourced)]
        self._notes = [
            f"{where}: {need.name}{need.versions} gives way to its [package] table"
            for where, need in lines
            if need.name in sourced and need.versions
        ]
        self.is_empty = not (self._own or self._lines or any(self._settings.lists()))
        # Ids hold this hash, so the keys for indexes, which came later, count only where they are set.
        lists = [[*map(url_without_secrets, each)] for each in self._settings.lists()]
        self.declared = fingerprint(
            [self._own, sorted(self._without), lists if any(lists[3:]) else lists[:3]]
        )
        """Tells blocks apart, and stays the same when a file or a source is edited."""
        has_tests = any(check.pytest is not None for check in spec.smoke.checks)
        self._for_checks = (Dependency("pytest"),) if has_tests and "pytest" not in dict(chosen) else ()

    def needs(self) -> list[Dependency]:
        """The requirements on packages from an index, local sources' too. They may call for an mmcv."""
        lines = [need for _, need in self._lines if need.name not in self._without]
        local = (self._spec.locals.get(need.source) for need in lines if need.source)
        lines += [need for each in local if each for need in each.needs]
        elsewhere = {need.name for need in lines if need.source} | self._without | set(self._ranges)
        kept = (need for need in lines if need.name not in elsewhere and applies(need, "3.10"))
        return [*self._own, *(need for need in kept if not follows_torch(need.name))]

    def from_makers(self) -> list[str]:
        """The known packages whose source is their maker's own repository, so that their rules hold."""
        return [need.name for _, need in self._lines if need.name not in self._without and _is_makers(need)]

    def unknown_limits(self, pins: Pairs) -> tuple[str, ...]:
        """A note on each package that has CUDA ops, or may have, and no rules that the plan could apply."""
        said = {each.need.name: each.options.kernels for each in self._spec.packages}
        notes = {}
        for need in (*(it for _, it in self._lines), *self.needs(), *(Dependency(name) for name, _ in pins)):
            name, place = need.name, need.source
            is_known = _is_makers(need) if place else name in packages.known()
            if is_known or name in self._without or said.get(name) == "none":
                continue
            local = place and self._spec.locals.get(place)
            if (
                said.get(name)
                or name in packages.get("torch").cuda_extensions
                or (local and local.has_kernels)
            ):
                notes[name] = (
                    f"{name} is compiled, and which CUDAs and GPUs it supports is unknown; it is tried"
                )
            elif place and not local:
                notes[name] = f"if {name} has CUDA ops, which CUDAs and GPUs they support is unknown"
        return tuple(notes.values())

    def _named_indexes(self) -> Requirements:
        """The indexes that the matrix file itself names."""
        found = Requirements()
        for key in ("index_url", "extra_index_url"):
            for url in getattr(self._settings, key):
                found.add_index(key, url, is_main=key == "index_url")
        for each in self._spec.packages:
            if each.index_url:
                found.index_of[each.need.name] = (f"[package.{each.name}]", each.index_url)
        return found

    def for_cell(self, runtime: Runtime, stack: Stack) -> CellProject:
        if self.is_empty:
            return CellProject(Project(self._for_checks) if self._for_checks else None)
        own: dict[str, str | None] = dict.fromkeys(self._without)
        own |= {
            **self._ranges,
            "torch": runtime.torch,
            "torchvision": runtime.torchvision,
            **dict(stack.pins()),
        }
        lines = [
            (where, replace(it, marker=None)) for where, it in self._lines if applies(it, runtime.python)
        ]
        if not any(need.source and packages.main_name(need.name) == BASE for _, need in lines):
            own[BASE] = stack.mmcv
        files = [file for _, file in self._settings.requirements]
        needs, notes = overrule(lines, own)
        needs += [each for each in self._for_checks if all(each.name != need.name for need in needs)]
        limits = (line for file in files for line in file.constraints if applies(line[1], runtime.python))
        constraints, more = overrule(limits, own)
        notes += [*more, *self._notes, *(note for file in files for note in file.notes)]
        local = {it.name: self._spec.locals[it.source] for it in needs if it.source in self._spec.locals}
        options = ((each.need.name, each.options) for each in self._spec.packages)
        project = Project(
            needs=tuple(sorted({*self._own, *needs}, key=repr)),
            constraints=tuple(sorted({it for it in constraints if it.versions}, key=repr)),
            ranged=tuple(sorted(self._ranges)),
            without=tuple(sorted(self._without)),
            options=tuple(sorted(pair for pair in options if pair[1] != BuildOptions())),
            apt=tuple(sorted(self._settings.apt)),
            find_links=self._settings.wheel_indexes,
        )
        declared = (each.declared for each in local.values() if each.declared)
        project = with_indexes(project, [self._named_indexes(), *files, *declared], notes)
        notes += [each.note for each in local.values() if each.note]
        trees = tuple(sorted((name, each.hash) for name, each in local.items()))
        return CellProject(project, trees, tuple(dict.fromkeys(notes)))

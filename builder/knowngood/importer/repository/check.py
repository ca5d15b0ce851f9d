"""The checks that ``import`` writes: that the project imports, and that each entry point starts."""

import ast
import contextlib
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from knowngood.importer.claims import Claim
from knowngood.importer.repository import stated
from knowngood.importer.repository.entry_points import EntryPoint
from knowngood.importer.repository.layout import NOT_ITS_OWN, PackageFolder
from knowngood.importer.repository.modules import Modules
from knowngood.importer.survey import Survey, some
from knowngood.matrix.write import TomlValue, table
from knowngood.project import files as project_files

MAX_STARTS = 4
MAX_MODULES = 8
MAX_READ = 2000
MAX_BYTES = 50 * 10**6
_LEVELS = ["cpu", "gpu"]
_NOT_LIBRARY = re.compile(
    r"tests?|testing|docs?|examples?|demos?|scripts?|tools|benchmarks?|configs?|setup|conftest|notebooks|src"
    r"|third_?party|assets|evals?|evaluation|recipes"
)
# Examples for these come beside those for torch, and need what the project does not install.
_OTHER_FRAMEWORKS = {"jax", "flax", "mlx", "tensorflow", "paddle", "tensorrt"}


@dataclass
class Checks:
    tables: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    imported: dict[str, str] = field(default_factory=dict)
    """The other packages' modules that the required checks load, each with the script or check that does."""
    asserted: list[Claim] = field(default_factory=list)
    """The versions on which their code insists."""

    def add(self, name: str, why: str, keys: dict[str, TomlValue | None], is_required: bool = True) -> None:
        keys = {"name": name, **keys, "levels": _LEVELS, "required": None if is_required else False}
        self.tables.append(table("[[smoke.check]]", keys, {"name": why}))
        self.summary.append(f"The check {name}{'' if is_required else ', which is not required'}: {why}")

    def require(self, modules: Modules, reached: set[str], by: str, scripts: Iterable[str] = ()) -> None:
        """Records what a required check needs."""
        self.imported = dict.fromkeys(modules.outside(reached), by) | self.imported
        own = (modules.files.get(name, "") for name in sorted(reached))
        asserted = stated.in_asserts(modules, [*scripts, *(file for file in own if file.endswith(".py"))])
        self.asserted = list(dict.fromkeys([*self.asserted, *asserted]))


def modules_of(survey: Survey, files: list[str], folders: list[PackageFolder]) -> Modules:
    """The modules of the root and of these packages."""
    built = [it for it in folders if it.is_buildable and not NOT_ITS_OWN.search(it.path)]
    roots = [posixpath.normpath(f"{it.path}/{sub}") for it in built for sub in ("src", "python", ".")]
    roots += [".", "src"]
    packages = [posixpath.dirname(name) for name in files if name.endswith("/__init__.py")]
    if packages and not built and not any(re.fullmatch(r"[^/]+(/__init__)?\.py", name) for name in files):
        roots.insert(0, posixpath.dirname(packages[0]))  # All the code lies in a subfolder.
    return Modules(survey.folder, files, dict.fromkeys(roots))


def make_checks(
    survey: Survey,
    files: list[str],
    folders: list[PackageFolder],
    documents: list[str],
    entries: list[EntryPoint],
) -> Checks:
    """``folders`` are those that are installed."""
    built = [folder for folder in folders if folder.is_buildable]
    modules, checks = modules_of(survey, files, built), Checks()
    installed = {top: folder for folder in reversed(built) for top in _installed_names(folder, modules)}
    startable = list(
        islice((it for it in entries if _can_fail(modules.beside(it.file), it.file)), MAX_STARTS)
    )
    for main in startable[:1]:
        seen = modules.beside(main.file)
        checks.require(seen, seen.reached_by(main.file), main.file, [main.file])
    scripts = [entry.file for entry in startable[:1]]
    # The modules of a script that sets its own path may import only under that script.
    if installed or not any(map(modules.path_changes, scripts)):
        _add_import_check(checks, survey, files, documents, modules, installed, scripts)
    compiled = [top for top, folder in installed.items() if folder.compiles]
    to_start = _files_without(survey, files, modules, compiled) if startable else []
    counts = Counter[str]()
    for entry in startable:
        name = "start-" + re.sub(r"[^a-z0-9_]+", "-", entry.name.lower())[:50]
        counts[name] += 1
        keys = _how_to_start(entry, modules, installed)
        keys |= {"start": True, "files": to_start}
        why = f"{entry.where} starts {entry.file}" if entry.where else f"{entry.file} is a script by its name"
        checks.add(name + (f"-{counts[name]}" if counts[name] > 1 else ""), why, keys, entry is startable[0])
    if left := [entry.file for entry in entries if entry not in startable]:
        survey.note(
            f"No check starts these, as only the first {MAX_STARTS} scripts that import another package, "
            f"and no other framework, get one: {some(left)}."
        )
    if not checks.tables:
        survey.note(
            "There is no check of the project, as no module or script was found that imports anything."
        )
    return checks


def _can_fail(modules: Modules, script: str) -> bool:
    """Whether the environment has a say in its start, and is one for it."""
    is_foreign = modules.outside(modules.reached_by(script)) & _OTHER_FRAMEWORKS
    return not is_foreign and bool(modules.outside(modules.reached_by(script, is_certain=False)))


def _how_to_start(
    entry: EntryPoint, modules: Modules, installed: dict[str, PackageFolder]
) -> dict[str, TomlValue | None]:
    """As the documents do. But ``python FILE`` finds neither a relative import nor the root's own modules."""
    module = modules.name_of(entry.file)
    if entry.command and (entry.command[0] == "python" or module.partition(".")[0] in installed):
        return {"command": entry.command}
    seen = modules.beside(entry.file)
    reached = seen.reached_by(entry.file)
    tops = {top for top in reached & seen.roots.keys() if seen.roots[top] == "." and "/" in entry.file}
    is_in_root = any(
        it not in installed or _missed_by_wheel(installed[it], it, reached, modules) for it in tops
    )
    is_relative = any(isinstance(it, ast.ImportFrom) and it.level for it in modules.statements(entry.file))
    if module.partition(".")[0] not in installed:
        module = entry.file.removesuffix(".py").replace("/", ".")
    if module in modules.files and (is_relative or (is_in_root and not modules.path_changes(entry.file))):
        return {"command": ["python", "-m", module.removesuffix(".__main__")]}
    return {"script": entry.file}


def _files_without(survey: Survey, files: list[str], modules: Modules, installed: Iterable[str]) -> list[str]:
    """All of them, but for source that would hide these installed packages, and for too much data."""
    hidden = {top for top in installed if modules.roots[top] == "."}
    is_too_large = _size(survey, files) > project_files.MAX_BYTES or len(files) > project_files.MAX_FILES
    if not (hidden or is_too_large):
        return ["."]
    places = [it for it in dict.fromkeys(name.partition("/")[0] for name in files) if it not in hidden]
    return (
        [path for place in places for path in _without_data(survey, files, place)] if is_too_large else places
    )


def _add_import_check(
    checks: Checks,
    survey: Survey,
    files: list[str],
    documents: list[str],
    modules: Modules,
    installed: dict[str, PackageFolder],
    scripts: list[str],
) -> None:
    # An extension in a subfolder is a part of the project, and its modules are not the project's.
    own = [top for top, folder in installed.items() if folder.path == "." or not folder.compiles]
    chosen, why = _choose(survey, scripts, documents, modules, own)
    if not chosen:
        return
    reached = modules.reach(chosen, is_certain=False)
    mounted = {name.partition(".")[0] for name in reached} & modules.roots.keys()
    for top in sorted(mounted & installed.keys()):
        missed = _missed_by_wheel(installed[top], top, modules.reach(chosen), modules)
        if missed and not installed[top].compiles:
            survey.note(
                f"The package's own list of modules misses {missed}, so it only works from the checkout. "
                f"The check imports {top} from there."
            )
        else:
            mounted.remove(top)  # Its source would hide the installed package, and any extension in it.
    if not installed and _size(survey, files) <= MAX_BYTES:
        paths = _files_without(survey, files, modules, ())  # A module may read any file as it is imported.
    else:
        places = (modules.files[top].removesuffix("/__init__.py") for top in sorted(mounted))
        paths = [path for place in places for path in _without_data(survey, files, place)]
    further = sorted({modules.roots[top] for top in mounted} - {"."})
    code = f"import sys; sys.path[:0] = {further!r}; " if further else ""
    command = ["python", "-c", f"{code}import {', '.join(chosen)}"]
    checks.add("project-imports", why, {"command": command, "files": paths or None})
    checks.require(modules, modules.reach(chosen), "the project")


def _size(survey: Survey, files: Collection[str]) -> int:
    return sum((survey.folder / name).stat().st_size for name in files)


def _without_data(survey: Survey, files: list[str], place: str) -> list[str]:
    """A package such as ``datasets`` may hold the data too, and a check's files are copied for each test."""
    inside = [name for name in files if name.startswith(f"{place}/")]
    if _size(survey, inside) <= MAX_BYTES:
        return [place]
    return [name for name in inside if name.endswith(".py")]


def _installed_names(folder: PackageFolder, modules: Modules) -> list[str]:
    """The top-level names that its wheel is likely to hold."""
    roots = {posixpath.normpath(f"{folder.path}/{sub}") for sub in ("src", "python", ".")}
    tops = [top for top, root in modules.roots.items() if root in roots and not _NOT_LIBRARY.fullmatch(top)]
    tops = [
        top
        for top in tops
        if not modules.files[top].endswith(f"{top}.py") or top in str(folder.metadata.name)
    ]
    said = f"{folder.setup} {folder.pyproject.get('tool')}"
    own = re.sub("[-_.]", "", folder.metadata.name or "")
    named = [top for top in tops if top.lower().replace("_", "") == own]
    packages = [top for top in tops if modules.files[top].endswith("__init__.py")]
    if "find_packages" in folder.setup:
        return list(dict.fromkeys([*named, *packages]))
    return named or [top for top in tops if re.search(rf"['\"/]{top}[*'\"]", said)] or packages or tops


def _missed_by_wheel(folder: PackageFolder, top: str, reached: set[str], modules: Modules) -> str | None:
    """A subpackage that is imported, and that only an editable install would find."""
    listed = folder.pyproject.get("tool", {}).get("setuptools", {}).get("packages")
    if literal := re.search(r"\bpackages\s*=\s*\[([^\]]*)\]\s*[,)]", folder.setup):
        listed = re.findall(r"[\w.]+", literal[1])
    for name in sorted(it for it in reached if it.startswith(f"{top}.") and it in modules.files):
        file = modules.files[name]
        is_bare_folder = not file.endswith(".py")
        if isinstance(listed, list):
            if name not in listed and (is_bare_folder or file.endswith("__init__.py")):
                return name
        elif is_bare_folder and "find_packages" in folder.setup:
            return name
    return None


def _choose(
    survey: Survey, scripts: list[str], documents: list[str], modules: Modules, installed: list[str]
) -> tuple[list[str], str]:
    """The first choice that loads torch, or else another package. One that loads none could not fail."""
    shown = [name for document in documents for name in _in_document(survey.text(document), modules)]
    by_scripts = [name for script in scripts for name in modules.imports(script)]
    choices: list[tuple[Callable[[], list[str]], str]] = [
        (lambda: shown, "what the documents' examples import"),
        (lambda: installed, "the installed package"),
        (lambda: by_scripts, f"what is imported by {', '.join(scripts)}"),
        (lambda: _most_used(modules, installed), "the modules that its own code imports most"),
        (
            lambda: [] if scripts else [it for it in modules.roots if not _NOT_LIBRARY.fullmatch(it)],
            "its modules",
        ),
    ]
    second_best = None
    for choice, why in choices:
        own = (name for name in dict.fromkeys(choice()) if name in modules.files)
        usable = list(
            islice((it for it in own if not _others(modules, [it]) & _OTHER_FRAMEWORKS), MAX_MODULES)
        )
        if "torch" in (others := _others(modules, usable)):
            return usable, why
        second_best = second_best or ((usable, why) if others else None)
    return second_best or ([], "")


def _most_used(modules: Modules, installed: list[str]) -> list[str]:
    """Modules that others import are libraries, so importing them starts no training run."""
    counts = Counter(
        name
        for module, file in islice(modules.files.items(), MAX_READ)
        if file.endswith(".py")
        for name in dict.fromkeys(modules.imports(file, module))
        if name in modules.files and not any(map(_NOT_LIBRARY.fullmatch, name.split(".")))
        if name.partition(".")[0] in installed or not installed
    )
    return [name for name, _ in counts.most_common(5 * MAX_MODULES) if _others(modules, [name])]


def _others(modules: Modules, names: list[str]) -> set[str]:
    return modules.outside(modules.reach(names))


def _in_document(text: str, modules: Modules) -> Iterator[str]:
    for line in re.findall(r"(?m)^[ \t>]*((?:from [\w.]+ )?import [\w., (]+)", text):
        with contextlib.suppress(SyntaxError):
            statement = re.sub(r"\(.*", "_", line).rstrip(", ")
            yield from modules.named_by(ast.parse(statement).body)

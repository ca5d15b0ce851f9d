"""The check that the project imports: which modules, and which files it needs for that."""

import ast
import contextlib
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from knowngood.importer.repository.layout import PackageFolder
from knowngood.importer.repository.modules import Modules
from knowngood.importer.survey import Survey

MAX_MODULES = 8
MAX_READ = 2000
MAX_BYTES = 50 * 10**6
_NOT_LIBRARY = re.compile(
    r"tests?|testing|docs?|examples?|demos?|scripts?|tools|benchmarks?|configs?|setup|conftest|notebooks|src"
    r"|third_?party|assets|evals?|evaluation|recipes"
)
_SCRIPT = re.compile(
    r"((tools|scripts)/)?(train|main|run|infer|demo|test|eval|predict|sample|generate)\w*\.py"
)
# Examples for these come beside those for torch, and need what the project does not install.
_OTHER_FRAMEWORKS = {"jax", "flax", "mlx", "tensorflow", "paddle", "tensorrt"}


@dataclass(frozen=True)
class ImportCheck:
    code: str
    files: list[str]
    why: str


def import_check(
    survey: Survey, files: list[str], folders: list[PackageFolder], documents: list[str]
) -> ImportCheck | None:
    built = [folder for folder in folders if folder.is_buildable]
    roots = [posixpath.normpath(f"{it.path}/{sub}") for it in built for sub in ("src", "python", ".")]
    modules = Modules(survey.folder, files, dict.fromkeys([*roots, ".", "src"]))
    installed = {top: folder for folder in reversed(built) for top in _installed_names(folder, modules)}
    # An extension in a subfolder is a part of the project, and its modules are not the project's.
    own = [top for top, folder in installed.items() if folder.path == "." or not folder.compiles]
    chosen, why = _choose(survey, files, documents, modules, own)
    if not chosen:
        survey.note(
            "There is no check that the project imports, as no module was found that imports anything."
        )
        return None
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
    places = (modules.files[top].removesuffix("/__init__.py") for top in sorted(mounted))
    paths = [path for place in places for path in _without_data(survey, files, place)]
    further = sorted({modules.roots[top] for top in mounted} - {"."})
    code = f"import sys; sys.path[:0] = {further!r}; " if further else ""
    return ImportCheck(f"{code}import {', '.join(chosen)}", paths, why)


def _without_data(survey: Survey, files: list[str], place: str) -> list[str]:
    """A package such as ``datasets`` may hold the data too, and a check's files are copied for each test."""
    inside = [name for name in files if name.startswith(f"{place}/")]
    if sum((survey.folder / name).stat().st_size for name in inside) <= MAX_BYTES:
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
    survey: Survey, files: list[str], documents: list[str], modules: Modules, installed: list[str]
) -> tuple[list[str], str]:
    """The first choice that loads torch, or else another package. One that loads none could not fail."""
    scripts = sorted(filter(_SCRIPT.fullmatch, files), key=lambda name: ("train" not in name, "/" in name))[
        :3
    ]
    shown = [name for document in documents for name in _in_document(survey.text(document), modules)]
    by_scripts = [name for script in scripts for name in modules.imports(script)]
    choices: list[tuple[Callable[[], list[str]], str]] = [
        (lambda: shown, "what the documents' examples import"),
        (lambda: installed, "the installed package"),
        (lambda: by_scripts, f"what is imported by {', '.join(scripts)}"),
        (lambda: _most_used(modules, installed), "the modules that its own code imports most"),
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
    if second_best:
        return second_best
    # Scripts run when they are imported, so only their own imports are tried.
    scripts = scripts or [name for name in files if re.fullmatch(r"(?!setup\.py)[^/]+\.py", name)][:3]
    names = [name for script in scripts for name in modules.imports(script)]
    return [
        it for it in dict.fromkeys(names) if _others(modules, [it])
    ], f"what is imported by {', '.join(scripts)}"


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
    tops = {name.partition(".")[0] for name in modules.reach(names)}
    return tops - modules.roots.keys() - sys.stdlib_module_names


def _in_document(text: str, modules: Modules) -> Iterator[str]:
    for line in re.findall(r"(?m)^[ \t>]*((?:from [\w.]+ )?import [\w., (]+)", text):
        with contextlib.suppress(SyntaxError):
            statement = re.sub(r"\(.*", "_", line).rstrip(", ")
            yield from modules.named_by(ast.parse(statement).body)

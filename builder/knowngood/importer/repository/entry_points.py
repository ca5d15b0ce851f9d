"""The scripts that a user of the repository starts, the main one first."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from knowngood.importer.commands import ShellCommand, script_commands
from knowngood.importer.repository import documents
from knowngood.importer.repository.layout import NOT_ITS_OWN, PackageFolder
from knowngood.importer.repository.modules import Modules
from knowngood.importer.survey import Survey, some

MAX_CANDIDATES = 40
_NAMED = re.compile(r"((\w+_)?(pre)?train|main|finetune)[\w-]*\.py")
_OTHER = re.compile(r"((scripts|tools)/)?(?!setup|test|conf|nox)[\w-]+\.py")
_LIKELY = re.compile("run|example|demo|infer|predict|sample|generate|app")
_STARTS_PYTHON = re.compile(
    r"(?i)python[\d.]*|torchrun|accelerate|deepspeed|horovodrun|colossalai|fabric|srun|mpirun|exec|nohup"
    r"|uv|poetry|pdm|pipenv|pixi|\$.*"
)
_TRAINS = re.compile(r"\.backward\(|\.fit\(|\btrain\w*\(|Trainer\b")
_DECLARES = re.compile(r"requirements\.txt|environment\.ya?ml|setup\.py|pyproject\.toml")


@dataclass(frozen=True)
class EntryPoint:
    file: str
    command: tuple[str, ...] = ()
    """If a document starts it as a module or as a console script."""
    where: str | None = None
    """The line of a document that starts it."""

    @property
    def name(self) -> str:
        """As ``train`` for ``tools/train.py`` and for ``train/__main__.py``."""
        return re.sub(r"(/__(main|init)__)?\.py$", "", self.file).rpartition("/")[2]


def find_entry_points(
    survey: Survey, modules: Modules, files: list[str], folders: list[PackageFolder], guides: list[str]
) -> list[EntryPoint]:
    """Those that the documents start and those named like ``train*.py``, or else any script near the root."""
    finder = _Finder(survey, modules, files, dict(pair for it in folders for pair in _console_scripts(it)))
    found: dict[str, EntryPoint] = {}
    for guide in (name for name in guides if not name.endswith(".sh")):
        for entry in finder.started_by(documents.commands(survey, guide)):
            found.setdefault(entry.file, entry)
    for name in (it for it in finder.console_scripts if re.search("train", it)):
        for entry in finder.console_script(name, None):
            found.setdefault(entry.file, entry)
    own = [name for name in files if name.endswith(".py") and not NOT_ITS_OWN.search(name)]
    named = [name for name in own if _NAMED.fullmatch(posixpath.basename(name)) and name.count("/") < 5]
    for name in named[:MAX_CANDIDATES]:
        # One that lies deep in a library is a part of it, or a copy of another project's.
        parts = modules.name_of(name).split(".")
        is_internal = len(parts) > 3 and modules.files[parts[0]].endswith("/__init__.py")
        if not is_internal and _is_script(modules, name):
            found.setdefault(name, EntryPoint(name))
    if not found:
        others = sorted(filter(_OTHER.fullmatch, own), key=lambda name: not _LIKELY.search(name))
        found = {name: EntryPoint(name) for name in others[:MAX_CANDIDATES] if _is_script(modules, name)}
    # A folder that declares an environment beside that of the root is another project.
    declaring = {posixpath.dirname(name) for name in files if _DECLARES.fullmatch(posixpath.basename(name))}
    apart = tuple(f"{folder}/" for folder in declaring if folder and "" in declaring)
    if foreign := [name for name, entry in found.items() if name.startswith(apart) and not entry.where]:
        survey.note(
            f"No check starts these, as their folders have environments of their own: {some(foreign)}."
        )

    def rank(entry: EntryPoint) -> tuple[object, ...]:
        name = entry.name.lower()
        is_main = name.startswith("main")
        trains = bool(
            re.search("train|fine_?tune", name) or (is_main and _TRAINS.search(survey.text(entry.file)))
        )
        is_aside = not entry.where and bool(re.search("examples?/|benchmarks?/", entry.file))
        is_plain = trains and name in ("train", "pretrain", "main")
        loads_torch = "torch" in modules.beside(entry.file).reached_by(entry.file, is_certain=False)
        is_secondary = trains and not re.match(r"(main_)?(pre)?train", name)
        depth = entry.file.count("/")
        return is_aside, not trains, not is_plain, not loads_torch, not entry.where, is_secondary, depth

    return sorted([entry for name, entry in found.items() if name not in foreign], key=rank)


def _is_script(modules: Modules, file: str) -> bool:
    """Whether running it does something, unlike a module that only defines a trainer."""
    body = modules.statements(file)
    if any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body):
        return True
    calls = any(isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) for node in body)
    loops = any(isinstance(node, ast.For | ast.While) for node in body)
    defines = any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body)
    return (calls or loops or not defines) and not modules.is_in_package(file)


def _console_scripts(folder: PackageFolder) -> Iterator[tuple[str, str]]:
    """Each with its module."""
    pyproject = folder.pyproject
    tables = (pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {}))
    declared = [f'"{name}={it}"' for table in tables for name, it in dict(table.get("scripts", {})).items()]
    if folder.is_buildable:
        yield from re.findall(
            r"""["']([\w.-]+) *= *([\w.]+):[\w.]+["']""", " ".join([folder.setup, *declared])
        )


@dataclass
class _Finder:
    survey: Survey
    modules: Modules
    files: list[str]
    console_scripts: Mapping[str, str]

    def started_by(
        self, commands: Iterable[ShellCommand], home: str = ".", within: tuple[str, ...] = ()
    ) -> Iterator[EntryPoint]:
        """``home`` is the folder of the shell script that has the commands, and ``within`` its callers."""
        folder, block = ".", ""
        for command in commands:
            folder, block = folder if command.block == block else ".", command.block
            program, *rest = command.words
            program = program if program.startswith("$") else posixpath.basename(program)
            scripts = (self._file(word, folder, home) for word in command.words if word.endswith(".sh"))
            is_python = any(map(_STARTS_PYTHON.fullmatch, (program, *rest[:1])))
            if program == "cd" and rest:
                folder = posixpath.join(folder, rest[0])
            elif program in ("bash", "sh", "source", "sbatch") or program.endswith(".sh"):
                if (script := next(scripts, None)) and script not in within and len(within) < 2:
                    inner = script_commands(self.survey.text(script), script)
                    yield from self.started_by(inner, posixpath.dirname(script), (*within, script))
            elif program in self.console_scripts:
                yield from self.console_script(program, command.where)
            elif (is_python or program.endswith(".py")) and "install" not in rest:
                yield from self._argument(command, folder, home)

    def _argument(self, command: ShellCommand, folder: str, home: str) -> Iterator[EntryPoint]:
        """The first of its words that is the repository's own, and not a launcher."""
        for before, word in pairwise(("", *command.words)):
            if before in ("-m", "--module") and (file := self._module(word)):
                yield EntryPoint(file, ("python", "-m", word), command.where)
            elif before == "run" and word in self.console_scripts:
                yield from self.console_script(word, command.where)
            elif not word.endswith(".py"):
                continue
            elif (file := self._file(word, folder, home)) and posixpath.basename(file) != "setup.py":
                yield EntryPoint(file, where=command.where)
            return

    def console_script(self, name: str, where: str | None) -> Iterator[EntryPoint]:
        if (file := self.modules.files.get(self.console_scripts[name], "")).endswith(".py"):
            yield EntryPoint(file, (name,), where)

    def _module(self, name: str) -> str | None:
        file = self.modules.files.get(f"{name}.__main__") or self.modules.files.get(name, "")
        return file if file.endswith(".py") and not file.endswith("__init__.py") else None

    def _file(self, typed: str, folder: str, home: str) -> str | None:
        """Documents often forget which folder they are in, so a path that ends only one file's will do."""
        typed = re.sub(r"^.*(\$\w+|[)}`])/", "", typed)
        paths = (posixpath.normpath(posixpath.join(start, typed)) for start in (folder, ".", home))
        ends = [name for name in self.files if name.endswith(f"/{typed.removeprefix('./')}")]
        return next((path for path in paths if path in self.files), ends[0] if len(ends) == 1 else None)

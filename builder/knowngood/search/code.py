"""What ``fix`` reads of the user's code: its own modules, what its checks import, and its age."""

import ast
import contextlib
import posixpath
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from knowngood.core.model import UserCheck
from knowngood.explain.missing import Frame
from knowngood.importer.repository.modules import Modules
from knowngood.project import files
from knowngood.project.checkout import ask_git


class Code:
    def __init__(self, matrix_file: Path) -> None:
        self._matrix_file, self.folder = matrix_file, matrix_file.parent

    @cached_property
    def _files(self) -> list[str]:
        return [it for it in files.of_folder(self.folder, self._matrix_file).files if it.endswith(".py")]

    @cached_property
    def written(self) -> str | None:
        """The day of the last commit that changed Python code."""
        return ask_git(self.folder, "log", "-1", "--no-show-signature", "--format=%cs", "--", "*.py") or None

    def places_of(self, module: str) -> list[str]:
        """The project's files and folders that could be this top-level module, the shallowest first."""
        top, found = module.partition(".")[0], set()
        for parts in (name.split("/") for name in self._files):
            for depth in (at for at, part in enumerate(parts) if part in (top, f"{top}.py")):
                if not (depth and self.folder.joinpath(*parts[:depth], "__init__.py").exists()):
                    found.add("/".join(parts[: depth + 1]))
        if (self.folder / top).is_dir() and not any((self.folder / top).iterdir()):
            found.add(top)  # A git submodule that is not checked out.
        return sorted(found, key=lambda place: (place.count("/"), place))

    def in_other_case(self, module: str) -> str | None:
        """The file that Windows and macOS would take for this module."""
        ends = [f"/{module.replace('.', '/')}{it}" for it in (".py", "/__init__.py")]
        alike = (it for it in self._files for end in ends if f"/{it}".lower().endswith(end.lower()))
        return next((it for it in alike if not f"/{it}".endswith(tuple(ends))), None)

    def foreign_imports(self, checks: Iterable[UserCheck]) -> list[str]:
        """What the checks import as they load, other than the standard library and the project itself."""
        found: set[str] = set()
        for check in checks:
            script = check.script or next((it for it in check.command if it in self._files), "")
            roots = [posixpath.dirname(script) or ".", ".", "src"]
            modules = Modules(self.folder, self._files, dict.fromkeys(roots))
            start = modules.imports(script) if script else []
            if check.command[1:2] == ("-m",):
                start = [name for it in check.command[2:3] for name in (it, f"{it}.__main__")]
            elif check.command[1:2] == ("-c",):
                with contextlib.suppress(SyntaxError, ValueError):
                    start = [*modules.named_by(ast.parse("".join(check.command[2:3])).body)]
            found |= modules.reach(start)
        tops = {name.partition(".")[0] for name in found} - sys.stdlib_module_names
        foreign = {top for top in tops if not self.places_of(top)}
        return sorted(name for name in found if name.partition(".")[0] in foreign)

    def imports(self, module: str) -> bool:
        """Whether any line of the project does, even one that no check reaches."""
        modules = Modules(self.folder, [], [])
        names = (name for file in self._files for name in modules.imports(file, is_certain=False))
        return any(name.partition(".")[0].lower() == module for name in names)

    def file_of(self, frame: Frame) -> str | None:
        """The project's file of a frame. A check runs in a copy, so only the path's end is the same."""
        path = posixpath.normpath(frame.path)
        if frame.in_wheel:  # The project may be installed as a package.
            same = (it for it in self._files if it in (frame.in_wheel, f"src/{frame.in_wheel}"))
        elif "/lib/python3" in path or "/knowngood_smoke/" in path:
            return None
        else:
            same = (it for it in self._files if path == it or path.endswith(f"/{it}"))
        return max(same, key=len, default=None)

    def parses_in(self, file: str, python: tuple[int, ...]) -> bool:
        try:
            ast.parse((self.folder / file).read_bytes(), feature_version=(3, python[1]))
        except (SyntaxError, ValueError):
            return False
        return True

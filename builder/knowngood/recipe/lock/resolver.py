"""uv, asked to resolve for an image's Python and kept away from the host's own settings."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
import uv

from knowngood.core import net, processes, redact
from knowngood.core.errors import CellFailure, HostError, KnowngoodError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import Indexes
from knowngood.facts.packages import compiled_distributions
from knowngood.recipe.lock.wheels import File, Target, best_wheel

# Found once, at import: this reads sysconfig, whose first use is not thread-safe before Python 3.12.
UV = uv.find_uv_bin()
NO_DATES = (
    "the package index gives no upload dates, so no dated lock can be made",
    'Use a mirror that passes them on, or set resolve_as_of = "latest".',
)


def environment(index: str | None) -> dict[str, str]:
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_", "PYTHON"))
    }
    env |= {
        "UV_CACHE_DIR": str(cache_dir("uv")),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }
    if bundle := net.ca_bundle():
        env["SSL_CERT_FILE"] = str(bundle)
    return env | ({"UV_DEFAULT_INDEX": index} if index else {})


@dataclass(frozen=True)
class Resolver:
    target: Target
    interpreter: Path
    """The cell's own Python, which reads the metadata of a package that has no wheel."""
    index: str | None
    log: Callable[[str], object]

    def __post_init__(self) -> None:
        redact.learn(Indexes(pypi=self.index))

    def look_up(
        self, requirements: Iterable[str], names: Iterable[str], sdist: bool = False
    ) -> dict[str, File]:
        """The files of these packages alone. No setup.py is run."""
        flags = ["--no-deps", "--no-binary=:all:"] if sdist else ["--no-deps"]
        return self._compile(requirements, (), flags, names)

    def resolve(
        self, requirements: Iterable[str], limits: Iterable[str], date: str | None
    ) -> dict[str, File]:
        """These packages and all that they need, as of the end of ``date``.

        What a compiled package needs is left out, since uv would run its setup.py to find that.
        """
        flags = [f"--exclude-newer={date}T23:59:59Z"] if date else []
        return self._compile(requirements, limits, flags, compiled_distributions())

    def _compile(
        self,
        requirements: Iterable[str],
        limits: Iterable[str],
        flags: list[str],
        without_needs: Iterable[str],
    ) -> dict[str, File]:
        wanted = list(requirements)
        self.log(redact.hide(f"resolving {' '.join(wanted)} {' '.join(flags)}\n"))
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            (folder / "in.txt").write_text("\n".join(wanted))
            metadata = ", ".join(
                f"{{name = {json.dumps(n)}, requires-dist = []}}" for n in set(without_needs)
            )
            (folder / "uv.toml").write_text(f"dependency-metadata = [{metadata}]\n")
            if limits := list(limits):
                (folder / "limits.txt").write_text("\n".join(limits))
                flags = [*flags, "--constraints=limits.txt"]
            command = [
                *(UV, "pip", "compile", "in.txt", f"--directory={folder}", *flags),
                *("--config-file=uv.toml", "--output-file=pylock.toml", f"--python={self.interpreter}"),
                f"--python-platform=x86_64-manylinux_2_{self.target.glibc}",
            ]
            net.with_retries(lambda: self._run(command))
            packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
        return {package["name"]: self._file(package) for package in packages}

    def _run(self, command: list[str]) -> None:
        lines: list[str] = []
        if processes.run(command, lines.append, environment(self.index)):
            output = redact.hide("".join(lines))
            self.log(output)
            error = _blame(output)
            if isinstance(error, CellFailure) and "not found in the package registry" in output:
                self._check_index()
            raise error

    def _check_index(self) -> None:
        """A wrong path or token makes some servers answer 404 to everything, which is no fault of a cell."""
        if self.index and not net.exists(f"{self.index.rstrip('/')}/pip/"):
            raise HostError(
                "the pypi index answered 404 even for pip", "Check the path and the token in the index's URL."
            )

    def _file(self, package: dict[str, Any]) -> File:
        name = package["name"]

        def file(entry: dict[str, Any]) -> File:
            url = entry.get("url") or entry["path"]
            uploaded = entry["upload-time"].date().isoformat() if "upload-time" in entry else None
            sha256 = entry.get("hashes", {}).get("sha256")
            return File(name, package["version"], net.with_login(url, self.index), sha256, uploaded)

        wheel = best_wheel(map(file, package.get("wheels", ())), self.target)
        other = package.get("archive") or package.get("sdist")
        if not wheel and not other:
            raise CellFailure(f"{name} has no file for Python {self.target.python} on Linux x86_64")
        return wheel or file(other or {})


def _blame(output: str) -> KnowngoodError:
    excerpt = "\n".join(output.strip().splitlines()[-15:])
    if fault := host_fault(output, excerpt):
        return fault
    if "missing an upload date" in output:
        return HostError(*NO_DATES)
    if found := re.search(r"No solution found[^\n]*\n\W*(?:cause: )?([^\n]*)", output):
        return CellFailure(f"no resolution: {found[1][:400]}", None, excerpt)
    if found := re.search(r"Failed to (?:download and )?build (`[^`]+`)", output):
        return CellFailure(f"{found[1]} has no wheel, and its setup.py fails", None, excerpt)
    return HostError("uv could not resolve the cell", None, excerpt)

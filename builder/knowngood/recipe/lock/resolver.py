"""uv, asked to resolve for an image's Python and kept away from the host's own settings."""

import json
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
import uv

from knowngood.core import net, processes, redact
from knowngood.core.errors import CellFailure, HostError, InputError, KnowngoodError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import Indexes, Need, fingerprint
from knowngood.facts.packages import compiled, compiled_distributions
from knowngood.project import source
from knowngood.recipe.lock.wheels import File, Target, best_wheel, fetch, filename, listed

# Found once, at import: this reads sysconfig, whose first use is not thread-safe before Python 3.12.
UV = uv.find_uv_bin()
NO_DATES = (
    "the package index gives no upload dates, so no dated lock can be made",
    'Use a mirror that passes them on, or set resolve_as_of = "latest".',
)


MAX_SDISTS = 60
_REFUSED = "knowngood runs no setup.py on this host"
# uv asks an interpreter about itself in isolated mode, and runs build backends without it.
_REFUSAL = f"import os, sys; sys.flags.isolated or (os.write(2, b'{_REFUSED}\\n'), os._exit(1))\n"
_MAKING = threading.Lock()


class _NeedsSetup(Exception):
    """uv wants to run the setup.py of this name and version, to learn its dependencies."""


def _refusing(interpreter: Path) -> Path:
    """An environment of that Python in which no build backend starts."""
    venv = scratch_dir() / f"resolve-{fingerprint(str(interpreter))[:16]}"
    with _MAKING:
        if not (venv / "done").exists():
            lines: list[str] = []
            command = [
                UV,
                "venv",
                "--no-config",
                "--no-project",
                "--clear",
                f"--python={interpreter}",
                str(venv),
            ]
            if processes.run(command, lines.append, environment(None)):
                output = "".join(lines)
                raise host_fault(output, output) or HostError("uv cannot use the cell's Python", None, output)
            (next(venv.glob("lib/python*/site-packages")) / "knowngood.pth").write_text(_REFUSAL)
            (venv / "done").touch()
    return venv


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
    """The cell's own Python. uv only asks it for its version and platform."""
    index: str | None
    log: Callable[[str], object]
    further: tuple[str, ...] = ()
    """Indexes that come before PyPI."""
    pages: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Packages that the cell gets from elsewhere, whoever asks for them."""
    described: dict[tuple[str, str], list[Need]] = field(default_factory=dict)
    """The dependencies of each release with no wheel that has come up, as read from its sdist."""
    listed: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        redact.learn(Indexes(pypi=self.index))

    def look_up(
        self, requirements: Iterable[str], names: Iterable[str], sdist: bool = False, oldest: bool = False
    ) -> dict[str, File]:
        """The files of these packages alone."""
        flags = ["--no-deps", "--no-binary=:all:"] if sdist else ["--no-deps"]
        return self._compile(requirements, (), [*flags, "--resolution=lowest"] if oldest else flags, names)

    def resolve(
        self, requirements: Iterable[str], limits: Iterable[str], date: str | None, only_wheels: bool = False
    ) -> dict[str, File]:
        """These packages and all that they need, as of the end of ``date``, but for what mmcv needs."""
        flags = [f"--exclude-newer={date}T23:59:59Z"] if date else []
        flags += ["--only-binary=:all:"] if only_wheels else []
        wanted, limits = list(requirements), list(limits)
        opaque = compiled_distributions().difference(*(each.without_ops for each in compiled().values()))
        for _ in range(MAX_SDISTS):
            try:
                return self._compile(wanted, limits, flags, opaque)
            except _NeedsSetup as sdist:
                self._describe(*sdist.args)
        raise CellFailure(
            f"no resolution after reading {MAX_SDISTS} releases that have no wheel", "Pin more."
        )

    def _describe(self, name: str, version: str) -> None:
        if (name, version) in self.described:
            raise HostError(f"uv still wants to run the setup.py of {name} {version}")
        file = self.look_up([f"{name}=={version}"], [name], sdist=True)[name]
        try:
            needs = source.of_sdist(fetch(file)[0]).metadata().requires.needs
        except InputError as error:
            raise CellFailure(f"{name} {version}: {error.message}") from None
        self.described[name, version] = [need for _, need in needs if not need.source]

    def _settings(self, opaque: Iterable[str]) -> str:
        """uv's configuration. The URLs are in it and not on the command line, which any user can read."""
        names = set(opaque)
        tables = [f"{{name = {json.dumps(name)}, requires-dist = []}}" for name in names]
        for (name, version), needs in self.described.items():
            lines = [*map(str, needs)]
            extras = sorted(set(re.findall(r'extra == "([^"]+)"', " ".join(lines))))
            fields = {"name": name, "version": version, "requires-dist": lines, "provides-extra": extras}
            table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields.items())
            tables += [] if name in names else [f"{{{table}}}"]
        # Few indexes besides PyPI say when a file was uploaded.
        further = (f"{{url = {json.dumps(url)}, exclude-newer = false}}" for url in self.further)
        return (
            f"dependency-metadata = [{', '.join(tables)}]\n"
            f"index = [{', '.join(further)}]\nfind-links = {json.dumps(self.pages)}\n"
        )

    def _compile(
        self, requirements: Iterable[str], limits: Iterable[str], flags: list[str], opaque: Iterable[str]
    ) -> dict[str, File]:
        """``opaque`` names the packages whose dependencies are left out."""
        wanted = list(requirements)
        self.log(redact.hide(f"resolving {' '.join(wanted)} {' '.join(flags)}\n"))
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            (folder / "in.txt").write_text("\n".join(wanted))
            (folder / "uv.toml").write_text(self._settings(opaque))
            for option, lines in (("constraints", list(limits)), ("excludes", list(self.excluded))):
                if lines:
                    (folder / f"{option}.txt").write_text("\n".join(lines))
                    flags = [*flags, f"--{option}={option}.txt"]
            command = [
                *(UV, "pip", "compile", "in.txt", f"--directory={folder}", *flags),
                *("--config-file=uv.toml", "--output-file=pylock.toml", "--no-build-isolation"),
                f"--python={_refusing(self.interpreter)}",
                f"--python-platform=x86_64-manylinux_2_{self.target.glibc}",
            ]
            net.with_retries(lambda: self._run(command))
            packages = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
            return {package["name"]: self._file(package, folder) for package in packages}

    def _run(self, command: list[str]) -> None:
        lines: list[str] = []
        if processes.run(command, lines.append, environment(self.index)):
            output = redact.hide("".join(lines))
            sdist = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", output)
            if sdist and _REFUSED in output:
                raise _NeedsSetup(*sdist.groups())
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

    def _offered(self, name: str) -> dict[str, str]:
        """The URLs on the further indexes and pages, by file name. uv does not say where it found a file."""
        found: dict[str, str] = {}
        for page in (*(f"{index}/{name}/" for index in self.further), *self.pages):
            if page not in self.listed:
                self.listed[page] = {filename(link): link for link in listed(page)}
            found = self.listed[page] | found
        return found

    def _file(self, package: dict[str, Any], folder: Path) -> File:
        name = package["name"]

        def file(entry: dict[str, Any]) -> File:
            url = entry.get("url") or (folder / entry["path"]).resolve().as_uri()
            uploaded = entry["upload-time"].date().isoformat() if "upload-time" in entry else None
            sha256 = entry.get("hashes", {}).get("sha256")
            foreign = self._offered(name).get(filename(url))
            url = foreign.partition("#")[0] if foreign else net.with_login(url, self.index)
            return File(name, package["version"], url, sha256, uploaded, bool(foreign))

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
        return CellFailure(f"{found[1]} has no wheel, and its sdist cannot be read", None, excerpt)
    return HostError("uv could not resolve the cell", None, excerpt)

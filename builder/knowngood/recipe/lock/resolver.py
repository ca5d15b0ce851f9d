"""uv, asked to resolve for an image's Python and kept away from the host's own settings."""

import json
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli
import uv
from packaging.utils import canonicalize_name

from knowngood.core import net, processes, redact
from knowngood.core.errors import CellFailure, HostError, InputError, KnowngoodError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import Dependency, Indexes, fingerprint
from knowngood.facts.packages import compiled, compiled_distributions
from knowngood.project import source
from knowngood.recipe.lock.wheels import PackageFile, Target, best_wheel, fetch, filename, listed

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


NO_INDEX = "/nonexistent/no-index"
"""An index with nothing on it. uv's own --no-index would also take torch's packages from PyPI away."""


class _NeedsSetup(Exception):
    """uv wants to run the setup.py of this name and version, to learn its dependencies."""


class Unsolvable(CellFailure):
    """No versions fit together. ``output`` is all that uv said about it."""

    resolver: "Resolver"
    output: str


def index_name(url: str) -> str:
    """What a message calls one of the project's indexes. Its login and its path may be secret."""
    if url == NO_INDEX:
        return "the pages of links to which --no-index limits the project"
    host = redact.without_logins(url).partition("://")[2].partition("/")[0]
    return f"the index at {host or url}"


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
class Answers:
    """What uv and the sdists have said during one command, whose locks ask much the same."""

    resolutions: dict[str, dict[str, PackageFile] | Unsolvable] = field(default_factory=dict)
    described: dict[object, dict[tuple[str, str], list[Dependency]]] = field(default_factory=dict)
    """The ``described`` of the last lock with each Python, date and indexes."""


@dataclass(frozen=True)
class Resolver:
    target: Target
    interpreter: Path
    """The cell's own Python. uv only asks it for its version and platform."""
    index: str | None
    log: Callable[[str], object]
    further: tuple[str, ...] = ()
    """Indexes that come before PyPI."""
    is_closed: bool = False
    """Whether PyPI is asked only for the packages that ``places`` sends there."""
    places: Mapping[str, str | None] = field(default_factory=dict)
    """Packages that must come from this index, or with ``None`` from PyPI. Each is installed."""
    pages: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Packages that the cell gets from elsewhere, whoever asks for them."""
    described: dict[tuple[str, str], list[Dependency]] = field(default_factory=dict)
    """The dependencies of each release with no wheel that has come up, as read from its sdist."""
    listed: dict[str, dict[str, str]] = field(default_factory=dict)
    answers: Answers = field(default_factory=Answers)

    def __post_init__(self) -> None:
        redact.learn(Indexes(pypi=self.index))

    def look_up(
        self, requirements: Iterable[str], names: Iterable[str], sdist: bool = False, oldest: bool = False
    ) -> dict[str, PackageFile]:
        """The files of these packages alone."""
        flags = ["--no-deps", "--no-binary=:all:"] if sdist else ["--no-deps"]
        flags += ["--resolution=lowest"] if oldest else []
        names = set(names)
        places = {name: place for name, place in self.places.items() if name in names}
        return replace(self, places=places)._compile(requirements, (), flags, names)

    def resolve(
        self,
        requirements: Iterable[str],
        limits: Iterable[str],
        date: str | None,
        only_wheels: bool = False,
        exempt: Mapping[str, str] | None = None,
    ) -> dict[str, PackageFile]:
        """These packages and all that they need, as of the end of ``date``.

        What a package with a hook needs is left out, since the caller reads that from its file.
        ``exempt`` gives some packages a later day of their own.
        """
        flags = [f"--exclude-newer={date}T23:59:59Z"] if date else []
        later = {name: day for name, day in (exempt or {}).items() if date and day > date}
        flags += [f"--exclude-newer-package={name}={day}T23:59:59Z" for name, day in later.items()]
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
            tables += [] if name in names else [_table(fields)]
        return (
            f"dependency-metadata = [{', '.join(tables)}]\n"
            f"{self._indexes()}\nfind-links = {json.dumps(self.pages)}\n"
        )

    @property
    def _names(self) -> dict[str | None, str]:
        """What uv's settings call each index. Empty if there is only PyPI, which a variable then names."""
        urls = dict.fromkeys(filter(None, [*self.further, *self.places.values()]))
        names: dict[str | None, str] = {url: f"index-{position}" for position, url in enumerate(urls)}
        return names | {None: "pypi"} if names or self.places else {}

    def _indexes(self) -> str:
        """uv takes a name from the first index that has it, and asks its default index last."""
        tables = []
        for url, name in self._names.items():
            if url is None:
                url, is_default, is_explicit = self.index, not self.is_closed, self.is_closed
            else:
                is_default, is_explicit = self.is_closed and url == self.further[-1], url not in self.further
            fields = {"name": name, "url": url, "default": is_default, "explicit": is_explicit}
            # Few indexes besides PyPI say when a file was uploaded.
            tables.append(_table(fields if name == "pypi" else fields | {"exclude-newer": False}))
        return f"index = [{', '.join(tables)}]"

    def _placed(self, wanted: list[str]) -> str:
        """uv ties a package to an index only if it is a direct dependency in a pyproject.toml."""
        by_url = {line.partition(" @ ")[0] for line in wanted if " @ " in line}
        indexes = {name: self._names[url] for name, url in self.places.items() if name not in by_url}
        return (
            f'[project]\nname = "the-cell"\nversion = "0"\ndependencies = {json.dumps([*indexes])}\n'
            f"[tool.uv]\n{self._indexes()}\n[tool.uv.sources]\n"
        ) + "".join(f'{json.dumps(name)} = {{index = "{index}"}}\n' for name, index in indexes.items())

    def _compile(
        self, requirements: Iterable[str], limits: Iterable[str], flags: list[str], opaque: Iterable[str]
    ) -> dict[str, PackageFile]:
        """``opaque`` names the packages whose dependencies are left out."""
        wanted, limits, known = list(requirements), list(limits), self.answers.resolutions
        self.log(redact.hide(f"resolving {' '.join(wanted)} {' '.join(flags)}\n"))
        sources = self.index, self.further, self.is_closed, dict(self.places), self.pages, self.excluded
        key = repr((self.target, sources, wanted, limits, flags, sorted(opaque)))
        if isinstance(answer := known.get(key), Unsolvable):
            self.log(answer.output)
            again = Unsolvable(answer.message, answer.fix, answer.excerpt)
            again.resolver, again.output = self, answer.output
            raise again
        if answer is None:
            try:
                known[key] = answer = self._ask_uv(wanted, limits, flags, opaque)
            except Unsolvable as failure:
                known[key] = failure
                raise
        return dict(answer)

    def _ask_uv(
        self, wanted: list[str], limits: list[str], flags: list[str], opaque: Iterable[str]
    ) -> dict[str, PackageFile]:
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            (folder / "in.txt").write_text("\n".join(wanted))
            (folder / "uv.toml").write_text(self._settings(opaque))
            if self.further:
                flags = [*flags, "--preview-features=index-exclude-newer"]
            if self.places:
                (folder / "pyproject.toml").write_text(self._placed(wanted))
                flags = ["pyproject.toml", *flags]
            for option, lines in (("constraints", limits), ("excludes", list(self.excluded))):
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
        if processes.run(command, lines.append, environment(None if self._names else self.index)):
            output = redact.hide("".join(lines))
            sdist = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", output)
            if sdist and _REFUSED in output:
                raise _NeedsSetup(*sdist.groups())
            self.log(output)
            error = _blame(output)
            if isinstance(error, Unsolvable):
                error.resolver, error.output = self, output
            if isinstance(error, CellFailure) and "not found in the package registry" in output:
                self._check_index()
            elif isinstance(error, HostError):
                said = redact.without_logins("".join(lines))
                named = [
                    url for url in (*self._names, *self.pages) if url and redact.without_logins(url) in said
                ]
                error = _naming(max(named, key=len), error) if named else error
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
        for page in () if name in self.places else self.pages:
            found = self._listing(page) | found
        return found | self._listing(f"{index}/{name}/") if (index := self.holder(name)) else found

    def searched(self, name: str) -> tuple[str, ...]:
        """The further indexes that are asked for this package."""
        return tuple(filter(None, [self.places[name]])) if name in self.places else self.further

    def holder(self, name: str) -> str | None:
        """The further index from which this package comes, if any has it."""
        return next((index for index in self.searched(name) if self._listing(f"{index}/{name}/")), None)

    def _listing(self, page: str) -> dict[str, str]:
        if page not in self.listed:
            try:
                self.listed[page] = {filename(link): link for link in listed(page)}
            except HostError as error:
                raise _naming(page, error) from None
        return self.listed[page]

    def _file(self, package: dict[str, Any], folder: Path) -> PackageFile:
        name = package["name"]

        def file(entry: dict[str, Any]) -> PackageFile:
            url = entry.get("url") or (folder / entry["path"]).resolve().as_uri()
            uploaded = entry["upload-time"].date().isoformat() if "upload-time" in entry else None
            sha256 = entry.get("hashes", {}).get("sha256")
            offered = self._offered(name)
            foreign = offered.get(filename(url))
            is_on_page = any(canonicalize_name(each.partition("-")[0]) == name for each in offered)
            is_fallback = not foreign and bool(self.searched(name) or is_on_page)
            url = foreign.partition("#")[0] if foreign else net.with_login(url, self.index)
            return PackageFile(name, package["version"], url, sha256, uploaded, bool(foreign), is_fallback)

        wheel = best_wheel(map(file, package.get("wheels", ())), self.target)
        other = package.get("archive") or package.get("sdist")
        if not wheel and not other:
            raise CellFailure(f"{name} has no file for Python {self.target.python} on Linux x86_64")
        return wheel or file(other or {})


def _table(fields: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields.items()) + "}"


def _naming(url: str, error: KnowngoodError) -> KnowngoodError:
    """The same error, with the name of the project's index in place of a word for any index."""
    message, count = re.subn(r"(an|the \w+) index", lambda _: index_name(url), error.message, count=1)
    return type(error)(message if count else f"{index_name(url)}: {message}", error.fix, error.excerpt)


def _blame(output: str) -> KnowngoodError:
    excerpt = "\n".join(output.strip().splitlines()[-15:])
    if fault := host_fault(output, excerpt):
        return fault
    if "missing an upload date" in output:
        return HostError(*NO_DATES)
    if found := re.search(r"No solution found[^\n]*\n\W*(?:cause: )?([^\n]*)", output):
        return Unsolvable(f"no resolution: {found[1][:400]}", None, excerpt)
    if found := re.search(r"Failed to (?:download and )?build (`[^`]+`)", output):
        return CellFailure(f"{found[1]} has no wheel, and its sdist cannot be read", None, excerpt)
    return HostError("uv could not resolve the cell", None, excerpt)

"""Calling uv and compilers for a folder, with none of the host's own Python or compiler settings."""

import atexit
import contextlib
import functools
import shlex
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.backends.folder import uv_cache, verify
from knowngood.backends.folder.programs import link_programs
from knowngood.core import net, processes, redact
from knowngood.core.faults import blame_step
from knowngood.core.files import scratch_dir
from knowngood.core.model import Indexes, fingerprint
from knowngood.recipe.lock import conda, resolver
from knowngood.recipe.lock.model import Pin
from knowngood.recipe.render.actions import COMPILED
from knowngood.recipe.render.installers import requirements
from knowngood.trials.backend import Progress

CODE_PATHS = frozenset(
    {
        *("PATH", "BASH_ENV", "ENV", "PERL5LIB", "LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH"),
        *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPLATLIBDIR", "PYTHONPYCACHEPREFIX"),
        *("PYTHONSTARTUP", "PYTHONEXECUTABLE", "VIRTUAL_ENV", "CONDA_PREFIX", "TORCH_EXTENSIONS_DIR"),
        *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"),
        *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
    }
)
"""The variables that tell Python, a shell, the loader or a compiler where to find code."""


def plain_environment(venv: Path, apt: Sequence[str] = (), programs: Path | None = None) -> dict[str, str]:
    """The variables for a program of the folder, with none of the host's.

    ``programs`` holds the links to the host's programs. By default they are made here, with those of ``apt``.
    """
    programs = programs or link_programs(scratch_dir() / f"programs-{fingerprint(list(apt))[:16]}", apt)
    path = f"{venv}/bin:{(venv / 'bin/python').resolve().parent}:{programs}"
    return {"PATH": path, "VIRTUAL_ENV": str(venv), "LANG": "C.UTF-8", "PYTHONNOUSERSITE": "1"}


@dataclass(frozen=True)
class Tools:
    indexes: Indexes
    progress: Progress
    links_since: int | None = None
    """If set, large libraries are linked to uv's cache. It is ``uv_cache.now()`` before their download."""

    def run(self, command: Sequence[object], env: Mapping[str, str], failure: str | None = None) -> None:
        """``failure`` is what to say of the cell if the command fails. With none, the host is at fault."""

        def once() -> None:
            lines: deque[str] = deque(maxlen=400)

            def take(line: str) -> None:
                lines.append(redact.hide(line))
                self.progress.log(lines[-1])
                if found := COMPILED.search(line):
                    self.progress.show(f"compiling, {found[1]} files")

            if processes.run([*map(str, command)], take, env):
                raise blame_step(lines, failure)

        net.with_retries(once)

    def uv(
        self, *arguments: object, env: Mapping[str, str] | None = None, failure: str | None = None
    ) -> None:
        inherited = resolver.environment(self.indexes.pypi)
        unwanted = {name for name in inherited if name.endswith("FLAGS")} | CODE_PATHS - {"PATH"}
        own = {name: value for name, value in inherited.items() if name not in unwanted}
        # With hard links, an edit in one folder would change uv's cache and every other folder.
        own |= {"UV_NO_CONFIG": "1", "UV_HTTP_TIMEOUT": "120", "UV_LINK_MODE": "copy"}
        self.run([resolver.UV, *arguments], own | dict(env or {}), failure)

    def install(
        self,
        venv: Path,
        pins: Sequence[Pin],
        *options: str,
        env: Mapping[str, str] | None = None,
        failure: str | None = None,
    ) -> None:
        """Installs exactly these files. Index URLs go in ``env``, since any user can read a command line."""
        if pins:
            with _exactly(pins) as listed:
                self.pip_install(venv, *listed, *options, env=env, failure=failure)

    def download(self, venv: Path, pins: Sequence[Pin], env: Mapping[str, str] | None = None) -> None:
        """Puts the wheels in uv's cache. uv has no command for that, so they are linked to a spare folder."""
        with _exactly(pins) as listed, tempfile.TemporaryDirectory(dir=scratch_dir()) as spare:
            options = (f"--python={venv}", f"--target={spare}", "--link-mode=hardlink", "--no-deps")
            self.uv("pip", "install", *options, *listed, env=env)

    def pip_install(
        self, venv: Path, *arguments: object, env: Mapping[str, str] | None = None, failure: str | None = None
    ) -> None:
        """Installs wheels, and fetches again each one whose files have been edited in uv's cache.

        An edit of a hard link is an edit of that cache, and the folders of knowngood 0.2 are all hard links.
        """
        command = ["pip", "install", f"--python={venv}", "--no-deps", *arguments]
        before = verify.records(venv)
        if self.links_since is None:
            self.uv(*command, env=env, failure=failure)
        else:
            self.uv(*command, "--link-mode=hardlink", env=env, failure=failure)
            uv_cache.unshare(venv)
        added = verify.records(venv) - before
        fresh = range(self.links_since + 1, uv_cache.now() + 1) if self.links_since else range(0)
        for release, files in verify.differences(venv, added, fresh).items():
            # The wheel itself may differ so from its RECORD, and need not be fetched each time.
            if (as_published := uv_cache.note(release, files)).exists():
                continue
            name = release.partition("-")[0]
            self.progress.log(f"fetching {release} again, as its RECORD does not confirm {files[0][0]}\n")
            uncached = {**(env or {}), "UV_NO_CACHE": "1", "TMPDIR": str(scratch_dir())}
            self.uv(*command, f"--reinstall-package={name}", env=uncached, failure=failure)
            own = [record for record in added if record.parent.stem == release]
            if verify.differences(venv, own).get(release) == files:
                as_published.touch()
            else:
                self.uv("cache", "clean", name)

    def make_venv(self, venv: Path, python: Path) -> None:
        self.uv("venv", "--quiet", "--allow-existing", "--no-project", f"--python={python}/bin/python", venv)

    def conda(self, pins: Sequence[Pin], prefix: Path | None = None) -> Path:
        """By default it is for builds, and so at a path that needs no quotes."""
        return conda.install_on_host(pins, self.indexes.conda, prefix or unquoted(conda.host_prefix(pins)))


@contextlib.contextmanager
def _exactly(pins: Sequence[Pin]) -> Iterator[tuple[str, ...]]:
    """The arguments with which uv takes these files and no others."""
    with tempfile.NamedTemporaryFile(dir=scratch_dir(), suffix=".txt") as listing:
        listing.write(requirements("pins", pins).data)
        listing.flush()
        yield "--require-hashes", "-r", listing.name


def unquoted(path: Path) -> Path:
    """This path of the cache or, if it has a space or a quote, a temporary one to use in its place.

    setuptools, ninja and nvcc paste paths into command lines as they are.
    """
    return path if shlex.quote(str(path)) == str(path) else _temporary_folder() / path.name


@functools.cache
def _temporary_folder() -> Path:
    usual = tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="knowngood-", dir=usual if shlex.quote(usual) == usual else "/tmp")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)

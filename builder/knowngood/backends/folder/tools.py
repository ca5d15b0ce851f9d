"""Calling uv and compilers for a folder, with none of the host's own Python or compiler settings."""

import os
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from knowngood.core import net, processes, redact
from knowngood.core.faults import blame_step
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import Indexes
from knowngood.recipe.lock import conda, resolver
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.lock.torch import TORCH_INDEX
from knowngood.recipe.render.compiled import COMPILED
from knowngood.recipe.render.installers import requirements
from knowngood.trials.backend import Progress


def plain_environment(venv: Path) -> dict[str, str]:
    """The variables for a program of the folder. Of the host's, only those that find its programs stay."""
    path = f"{venv}/bin:{os.environ.get('PATH', os.defpath)}"
    return {"PATH": path, "VIRTUAL_ENV": str(venv), "LANG": "C.UTF-8", "PYTHONNOUSERSITE": "1"}


@dataclass(frozen=True)
class Tools:
    indexes: Indexes
    progress: Progress
    link_mode: str = "hardlink"
    """With hard links, every folder that has a wheel shares its files with the others and with uv's cache."""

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
        own = {name: value for name, value in inherited.items() if not name.endswith("FLAGS")}
        own |= {"UV_NO_CONFIG": "1", "UV_HTTP_TIMEOUT": "120", "UV_LINK_MODE": self.link_mode}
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
        if not pins:
            return
        with tempfile.NamedTemporaryFile(dir=scratch_dir(), suffix=".txt") as listing:
            listing.write(requirements("pins", pins).data)
            listing.flush()
            command = [
                "pip",
                "install",
                f"--python={venv}",
                "--no-deps",
                "--require-hashes",
                "-r",
                listing.name,
            ]
            self.uv(*command, *options, env=env, failure=failure)

    def make_venv(self, venv: Path, python: Path) -> None:
        self.uv("venv", "--quiet", "--allow-existing", "--no-project", f"--python={python}/bin/python", venv)

    def make_venv_with_torch(self, lock: Lock, venv: Path, python: Path) -> None:
        self.make_venv(venv, python)
        self.progress.show("installing torch")
        pins = [*lock.layer("nvidia"), *lock.layer("torch")]
        # Two uv's that fetch one wheel at once each keep a copy of it, and these are gigabytes.
        with FileLock(cache_dir("locks") / "torch.lock"):
            self.install(venv, [pin for pin in pins if pin.source == "pypi"])
            if own := [pin for pin in pins if pin.source != "pypi"]:
                root = (self.indexes.torch or TORCH_INDEX).rstrip("/")
                self.install(venv, own, env={"UV_DEFAULT_INDEX": f"{root}/{own[0].source.partition(':')[2]}"})

    def conda(self, pins: Sequence[Pin], prefix: Path | None = None) -> Path:
        return conda.install_on_host(pins, self.indexes.conda, prefix)

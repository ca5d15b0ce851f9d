"""Running the user's command in a proven environment, and leaving their folder as it was."""

import contextlib
import fcntl
import json
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends import launch
from knowngood.backends.launch import RunOptions
from knowngood.core.files import cache_dir
from knowngood.core.model import fingerprint
from knowngood.evidence.record import Interpreter
from knowngood.shell.inside import supervise
from knowngood.shell.workspace import SCRIPTS, Workspace
from knowngood.trials.backend import Say
from knowngood.trials.found import activated
from knowngood.trials.machine import detect, infiniband_devices

_MOST_LINKS = 1000


def run(
    backend: str,
    subject: str,
    tested: RunOptions,
    space: Workspace,
    command: Sequence[str],
    env: Mapping[str, str],
    say: Say,
    interpreter: Interpreter | None = None,
) -> int:
    """The command's exit status. ``tested`` is how the tests ran, and ``env`` holds the user's variables.

    ``interpreter`` is that of an existing image, which may need its entry point or not be on PATH.
    """
    hidden = {**tested.env, **tested.hidden_env, **space.env, **space.hidden_env}
    if "TERM" in os.environ:
        hidden["TERM"] = os.environ["TERM"]
    options = RunOptions(argv=command, hidden_env=hidden | dict(env), workdir=os.getcwd())
    if backend == "folder":
        if asked := options.hidden_env.get("PATH"):  # As in a test, [smoke] env adds to the host's programs.
            options = replace(options, env={"PATH": f"{asked}:{os.environ.get('PATH', os.defpath)}"})
    else:
        gpus = detect().gpus if tested.gpus else ()
        python = activated(interpreter, first_on_path="") if interpreter else ("python",)
        first = [*python, "-I", "-S", f"{launch.HOME}/{SCRIPTS}/supervise.py"]
        options = replace(
            options,
            argv=command if backend == "apptainer" and not interpreter else [*first, *command],
            gpus=gpus,
            devices=infiniband_devices() if gpus else (),
            mounts=space.mounts(),
            as_caller=True,
            home=space.home,
            network="host",
            stdin=True,
            # With a terminal, an engine joins standard error to standard output.
            terminal=all(os.isatty(stream) for stream in (0, 1, 2)),
        )
    # The image's own entry point would swallow the command, and its log would keep all that it prints.
    extra = ["--entrypoint=", "--log-driver=none"] if backend in ("docker", "podman") else []
    argv, whole_env, _ = launch.command(backend, subject, options, extra)
    with _placed(space, backend == "folder", say):
        return supervise.run(argv, whole_env)


@contextlib.contextmanager
def _placed(space: Workspace, as_links: bool, say: Say) -> Iterator[None]:
    """Makes the mount point or the link for each place of data. The last shell to end removes them.

    Removing a mount point would take the data from any other shell that uses it, so each holds a shared
    lock on the list of what was made. The list outlives a shell that is killed, and the next one clears it.
    """
    wanted = {place: source for place, source in space.data.items() if as_links or space.holds(place)}
    with (cache_dir("locks") / f"shell-{fingerprint(str(space.project))[:24]}").open("a+") as listing:
        fcntl.flock(listing, fcntl.LOCK_SH)
        try:
            for place, source in wanted.items():
                for path, link in _make(place, source, as_links, say):
                    print(json.dumps([str(path), link and str(link)]), file=listing, flush=True)
            yield
        finally:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(listing, fcntl.LOCK_EX | fcntl.LOCK_NB)
                listing.seek(0)
                for line in reversed(listing.readlines()):
                    _remove(*json.loads(line))
                listing.truncate(0)


def _make(place: Path, source: Path, as_link: bool, say: Say) -> Iterator[tuple[Path, Path | None]]:
    """Gives each path as it is made, with its target if it is a link."""
    for folder in (folder for folder in reversed(place.parents) if not folder.exists()):
        folder.mkdir(exist_ok=True)
        yield folder, None
    if not os.path.lexists(place):
        if as_link:
            place.symlink_to(source)
        elif source.is_dir():
            place.mkdir()
        else:
            place.touch()
        yield place, source if as_link else None
    elif as_link:
        # A folder cannot mount over what the user has there, so the data's entries go beside it.
        entries = (
            list(islice(source.iterdir(), _MOST_LINKS + 1)) if place.is_dir() and source.is_dir() else None
        )
        if entries is None or len(entries) > _MOST_LINKS:
            say(f"{place} is yours and not the check's data, which is {source}")
            return
        for entry in entries:
            if not os.path.lexists(link := place / entry.name):
                link.symlink_to(entry)
                yield link, entry
            elif not link.is_symlink() or link.readlink() != entry:
                say(f"{link} is yours and not the check's data, which is {entry}")


def _remove(path: str, link: str | None) -> None:
    """Leaves whatever the user has since put there."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) and not link:
            os.rmdir(path)
        elif os.readlink(path) == link if link else status.st_size == 0:
            os.unlink(path)

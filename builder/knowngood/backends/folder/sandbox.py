"""Starting the suite in a folder, so that the code which a check finds is the lock's or the check's own."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from knowngood.backends.folder.programs import SYSTEM_FOLDERS, link_programs
from knowngood.backends.folder.seal import is_intact
from knowngood.backends.folder.tools import CODE_PATHS, plain_environment
from knowngood.backends.launch import Command, driver_folders, gpu_variables, has_driver, jit_variables
from knowngood.backends.local.sandbox import Sandbox, Scratch
from knowngood.core.errors import HostError, NotRunnable
from knowngood.trials.job import MOUNT, SUITE, Job, Node

_SYSTEM_LIBRARIES = re.compile(r"(/usr)?/lib(64)?(/x86_64-linux-gnu)?(/[^/]+\.so[.\d]*)?")


@dataclass(frozen=True)
class InFolder(Sandbox):
    """Nothing of the host's home, Python or CUDA toolkit gets in. Its system libraries and driver do."""

    venv: Path
    apt: tuple[str, ...] = ()

    @contextlib.contextmanager
    def command(self, job: Job, node: Node, env: dict[str, str], scratch: Scratch) -> Iterator[Command]:
        programs = link_programs(scratch.home.with_name("bin"), self.apt)
        _refuse_hosts_programs(job, scratch.files, programs)
        own = plain_environment(self.venv, programs=programs)
        own |= {"HOME": str(scratch.home), "TMPDIR": str(scratch.tmp), "USER": "knowngood"}
        if driver := driver_folders():
            own["LD_LIBRARY_PATH"] = ":".join(driver)
        if scratch.jit_cache:
            own |= jit_variables(scratch.jit_cache)
        asked = _without_hosts_paths(env, scratch.files)
        env = own | asked | gpu_variables("folder", node.gpus) | {"PYTHONNOUSERSITE": "1"}
        env["PATH"] = ":".join(filter(None, [asked.get("PATH"), own["PATH"]]))
        env["PYTHONPATH"] = ":".join(filter(None, [str(scratch.files / SUITE), asked.get("PYTHONPATH")]))
        # `bash -l` takes the host's PATH from /etc/profile, and then reads the file that BASH_ENV names.
        startup = scratch.home.with_name("bash-env")
        startup.write_text(f"if shopt -q login_shell; then PATH={shlex.quote(env['PATH'])}; fi\n")
        env.setdefault("BASH_ENV", str(startup))
        # By its path: if the folder is missing on this node, the host's own Python must not stand in.
        yield Command([str(self.venv / "bin/python"), *job.command(node, str(scratch.files))[1:]], env)
        if job.fail_fast and job.user_checks and not is_intact(self.venv):
            raise HostError(
                "its folder was changed during the test, so the suite's checks were not those of the lock",
                "If a check of yours installs something, name that in the matrix, or pass --all-checks.",
            )

    def remarks(self, job: Job) -> list[str]:
        return [
            f"{each} is left out of {name}: as in an image, a check gets no code from the host's files"
            for name in sorted(CODE_PATHS.intersection(job.env))
            for each in _entries(name, job.env[name])
            if _is_hosts(name, each)
        ]


def _entries(name: str, value: str) -> list[str]:
    return re.split({"LD_PRELOAD": "[: ]", "LD_LIBRARY_PATH": "[:;]"}.get(name, ":"), value)


def _leaves(path: str) -> bool:
    """Whether the path leads out of a check's own files."""
    return path.startswith(("/", "~", "$")) or os.path.normpath(path).split("/")[0] == ".."


def _is_mounted(path: str) -> bool:
    return path.startswith(f"{MOUNT}/") and ".." not in path.split("/")


def _is_hosts(name: str, path: str) -> bool:
    is_systems = _SYSTEM_LIBRARIES.fullmatch(os.path.normpath(path)) or has_driver(path)
    return _leaves(path) and not _is_mounted(path) and not (name.startswith("LD_") and is_systems)


def _without_hosts_paths(env: Mapping[str, str], files: Path) -> dict[str, str]:
    """A path to the job's files in an image becomes the path to their copies in ``files``."""
    kept = {name: value for name, value in env.items() if name not in CODE_PATHS}
    for name in CODE_PATHS.intersection(env):
        if entries := [each for each in _entries(name, env[name]) if not _is_hosts(name, each)]:
            kept[name] = ":".join(f"{files}{it[len(MOUNT) :]}" if _is_mounted(it) else it for it in entries)
    return kept


def _refuse_hosts_programs(job: Job, files: Path, programs: Path) -> None:
    """A command, or the first line of its script, can name a program by its path and so bypass ``PATH``."""
    for check in job.user_checks:
        for program in check.get("command", ())[:1]:
            if not _leaves(program) and (script := files / check["cwd"] / program).is_file():
                with script.open(errors="replace") as stream:
                    shebang = re.match(r"#! *(\S+)", stream.readline(4096))
                program = shebang[1] if shebang and "/" in program else program
            folder, name = os.path.split(program)
            if _leaves(program) and not (folder in SYSTEM_FOLDERS and (programs / name).exists()):
                raise NotRunnable(
                    f"the check {check['name']} runs {program}, which is not in the lock",
                    "Name the program without its folder, and add its package to the matrix.",
                )

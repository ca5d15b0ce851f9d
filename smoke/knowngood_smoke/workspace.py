"""The private folder of a user's check: a copy of its files, its data and models, and what it writes."""

import contextlib
import hashlib
import json
import os
import shlex
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Any, Dict

from knowngood_smoke import hooks, metadata
from knowngood_smoke.hooks import records
from knowngood_smoke.outcomes import Problem
from knowngood_smoke.settings import UserCheck

_START_SECONDS = 15
# These would come from a run around this one.
_NOT_INHERITED = (
    *(hooks.START, f"{hooks.START}_WATCHED", hooks.STEPS, hooks.ONLY_TESTS, hooks.OBSERVE),
    *("PYTEST_CURRENT_TEST", "KNOWNGOOD_BASELINE"),
)
_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH")
_OTHER_CACHES = ("TRANSFORMERS_CACHE", "PYTORCH_TRANSFORMERS_CACHE", "PYTORCH_PRETRAINED_BERT_CACHE")
# The status of the check's first process, which leads its session, is seen in any case.
_STAND_IN = """#!/bin/sh
export PYTHONPATH={0}${{PYTHONPATH:+:$PYTHONPATH}}
read -r _ _ _ _ _ session _ </proc/$$/stat
[ "$session" = $$ ] && exec {1} "$@"
{1} "$@" && exit
status=$?
echo "{{\\"status\\": $status}}" >>{2}
exit $status
"""


class Workspace:
    """``limit`` is the check's time in seconds."""

    def __init__(self, check: UserCheck, limit: float) -> None:
        self._check, self._limit = check, limit
        self.folder = tempfile.mkdtemp(prefix="knowngood-")
        self.records = records.path_in(self.folder)
        self.out = os.path.join(self.folder, "out")
        self.trace = os.path.join(self.folder, "trace")
        self._copy = os.path.join(self.folder, "files")
        self.cwd = self.moved(check.cwd or check.root or ".")

    def __enter__(self) -> "Workspace":
        try:
            Path(self.records).touch()
            os.mkdir(self.out)
            os.mkdir(self.trace)
            if self._check.root:
                _copy(self._check.root, self._copy)
                _complete_packages(self.cwd)
            for place, path in self._check.data.items():
                self._link_data(place, path)
            for name, model in self._check.models.items():
                cache_model(Path(self.folder, "huggingface"), name, model["commit"], Path(model["path"]))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def moved(self, path: str) -> str:
        """Where a path among the check's files is in their copy. Any other path stays."""
        root = self._check.root
        if not root or not os.path.isabs(path) or not _is_inside(path, root):
            return path
        return os.path.normpath(os.path.join(self._copy, os.path.relpath(path, root)))

    def environment(self, inherited: Dict[str, str]) -> Dict[str, str]:
        """With the variables by which each Python of the check loads the hooks."""
        check = self._check
        env = {name: value for name, value in inherited.items() if name not in _NOT_INHERITED}
        paths = [self.moved(each) for each in env.get("PYTHONPATH", "").split(os.pathsep) if each]
        env.update({"PYTHONPATH": os.pathsep.join([hooks.STARTUP, *paths]), hooks.RECORDS: self.records})
        env["KNOWNGOOD_OUT"] = self.out
        if check.start:
            env[hooks.START] = str(min(_START_SECONDS, self._limit / 4))
        if check.steps:
            env[hooks.STEPS] = str(check.steps)
        if check.observe is not None:
            env[hooks.OBSERVE] = json.dumps(dict(check.observe, folder=self.trace, replay=check.replay))
            env.setdefault("PYTHONHASHSEED", "0")
        if check.baseline:
            # A job has files and no folders, so an empty baseline does not arrive.
            has_files = os.path.isdir(check.baseline)
            env["KNOWNGOOD_BASELINE"] = check.baseline if has_files else tempfile.mkdtemp(dir=self.folder)
        if check.command and (check.start or check.steps or check.observe is not None):
            env["PATH"] = self._keep_hooks(env.get("PATH", os.defpath))
        if check.only_tests is not None:
            env[hooks.ONLY_TESTS] = os.path.join(self.folder, "only-tests")
            Path(env[hooks.ONLY_TESTS]).write_text(json.dumps(check.only_tests))
        if check.models:
            home = os.path.join(self.folder, "huggingface")
            env = {name: value for name, value in env.items() if name not in _TOKENS + _OTHER_CACHES}
            env.update(HF_HOME=home, HF_HUB_CACHE=f"{home}/hub", HUGGINGFACE_HUB_CACHE=f"{home}/hub")
            env.update(HF_HUB_OFFLINE="1", TRANSFORMERS_OFFLINE="1")
        return env

    def _keep_hooks(self, path: str) -> str:
        """A PATH for a shell script, which may set PYTHONPATH anew and may drop Python's exit status."""
        folder = Path(self.folder, "bin")
        folder.mkdir()
        for name in ("python", "python3", "torchrun", "accelerate", "deepspeed"):
            program = shutil.which(name, path=path)
            if program:
                words = map(shlex.quote, (hooks.STARTUP, program, self.records))
                (folder / name).write_text(_STAND_IN.format(*words))
                (folder / name).chmod(0o755)
        return f"{folder}{os.pathsep}{path}"

    def _link_data(self, place: str, path: str) -> None:
        link = Path(os.path.normpath(os.path.join(self.cwd, place)))
        # Through a link, as to other data, this would change files that are not the copy's.
        if not _is_inside(os.path.realpath(link.parent), os.path.realpath(self._copy)):
            raise Problem("error", f"the data of {self._check.name} cannot go to {place}, outside its files")
        if link.is_dir() and not link.is_symlink():
            shutil.rmtree(link)
        _link(link, Path(path))


def _is_inside(path: str, folder: str) -> bool:
    return os.path.relpath(path, folder).split(os.sep)[0] != os.pardir


def _copy(source: str, target: str) -> None:
    """A copy that can be written to, also of read-only files."""
    os.mkdir(target)
    for entry in list(os.scandir(source)):
        path = os.path.join(target, entry.name)
        if entry.is_dir():
            _copy(entry.path, path)
        elif entry.is_file():
            shutil.copy2(entry.path, path)
            os.chmod(path, entry.stat().st_mode | stat.S_IWUSR)


def _complete_packages(folder: str) -> None:
    """Gives the source of a built package what the build made, as ``pip install -e`` does.

    The source comes first on Python's path, and would hide the installed package's compiled modules.
    """
    for distribution in filter(None, map(metadata.find, metadata.built())):
        for root in (Path(folder), Path(folder, "src")):
            for name in distribution.files:
                is_hidden = (root / name.partition("/")[0] / "__init__.py").is_file()
                if is_hidden and not name.endswith(".pyc") and not os.path.lexists(root / name):
                    _link(root / name, Path(distribution.folder, name))


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        link.unlink()
    link.symlink_to(target)


def cache_model(home: Path, name: str, commit: str, files: Path) -> None:
    """Links the model's files into a cache, in the hub's present layout and in the one before it."""
    repository = home / "hub" / f"models--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True, exist_ok=True)
    (repository / "refs" / "main").write_text(commit)
    (home / "hub" / "version.txt").write_text("1")  # Or transformers would try to convert the cache.
    for file in filter(Path.is_file, files.rglob("*")):
        relative = file.relative_to(files)
        _link(repository / "snapshots" / commit / relative, file)
        # Before 4.22, transformers named a file by the hashes of its address and of its version.
        for revision in ("main", commit):
            address = f"https://huggingface.co/{name}/resolve/{revision}/{relative}"
            _link(home / "transformers" / f"{hashlib.sha256(address.encode()).hexdigest()}.{commit}", file)

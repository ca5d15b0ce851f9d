"""Finds the interpreter that has torch, in an image or an environment that no lock describes."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from knowngood.core.errors import CellFailure, HostError, NotRunnable
from knowngood.core.versions import numbers
from knowngood.evidence.record import Image, Interpreter, Result
from knowngood.facts.gpus import NO_ROCM
from knowngood.trials.job import MOUNT, SUITE, Job, suite_snapshot
from knowngood.trials.output import Exit, NodeOutput
from knowngood.trials.plan import Subject

T = TypeVar("T")
Words = tuple[str, ...]

PROBE_SECONDS = 120

# It does not import torch: a torch that cannot be imported is for the suite to report.
# Its argument is the image's own user, whose packages are not found under another home.
_PROBE = """
import importlib.util, json, os, pwd, runpy, site, sys
found = {"python": "%d.%d" % sys.version_info[:2], "path": sys.executable}
found["prefix"] = os.path.realpath(sys.prefix)
for user in pwd.getpwall():
    base = os.environ.get("PYTHONUSERBASE") or user.pw_dir + "/.local"
    packages = "%s/lib/python%s/site-packages" % (base, found["python"])
    if sys.argv[1:2] in ([user.pw_name], [str(user.pw_uid)]) and os.path.isdir(packages):
        found["user_base"] = base
        site.addsitedir(packages)
torch = importlib.util.find_spec("torch")
if torch is None or not os.path.isfile(torch.origin or ""):
    sys.exit("no module named torch")
try:
    built = runpy.run_path(os.path.join(os.path.dirname(torch.origin), "version.py"))
    found.update(torch=built["__version__"].split("+")[0], cuda=built["cuda"] or "cpu")
    found.update(rocm=built.get("hip") or "")
except Exception:
    pass
print(json.dumps(found))
"""
# It runs after the entry point, which may have replaced any variable.
_ACTIVATE = """
import os, shutil, sys
env, python, (user_base, first) = os.environ, sys.executable, sys.argv[1:3]
if shutil.which(os.path.basename(python)) != python:
    env["PATH"] = os.path.dirname(python) + ":" + env.get("PATH", os.defpath)
if user_base:
    env.pop("PYTHONNOUSERSITE", None)
    env["PYTHONUSERBASE"] = user_base
paths = [each for each in env.get("PYTHONPATH", "").split(":") if each and each != first]
if first:
    env["PYTHONPATH"] = ":".join([first] + paths)
os.execv(python, [python] + sys.argv[3:])
"""
_INVENTORY = """
import json
from knowngood_smoke import metadata, packages, static, versions
ops = static.ops(packages.PACKAGES["mmcv"])
print(json.dumps({"versions": versions.installed(), "installed": metadata.versions(), "mmcv_ops": ops}))
"""
# Where images keep an environment that only a login shell activates, or nothing does.
_LIST_PYTHONS = """
for top in /.venv /*/.venv /*/*/.venv /*env* /*conda* /*/venv /opt/* /usr/local/* /home/*/* /home/*/.conda
do
    for it in "$top"/bin/python "$top"/envs/*/bin/python; do [ ! -x "$it" ] || printf '%s\\t' "$it"; done
done
"""
_MOST_PYTHONS = 20
_NO_SUCH_PROGRAM = re.compile(
    r"(?i)executable file.* not found|\b(exec|stat) .*(no such file|permission denied)"
)
# Another Python must not pass in place of one on PATH that only root can see.
_UNDER_ROOT = re.compile(r"(?:^|:)(/root/[^:]*(?:conda|mamba|forge|env|python)[^:]*)")
_PYTHON = re.compile(r"python[\d.]*")
_SHELLS = ("sh", "bash", "dash", "zsh")
_APPLICATIONS = ("torchrun", "jupyter", "sleep", "tail", "uvicorn", "gunicorn", "vllm", "tritonserver")


class Existing(NamedTuple):
    """An image that knowngood did not build, and how it asks to be started."""

    image: Image
    entrypoint: Words = ()
    user: str = ""
    path: str = ""
    """Its PATH."""


class Inventory(Struct):
    """What an image holds, as the suite will see it."""

    versions: dict[str, str]
    installed: dict[str, str]
    mmcv_ops: Literal["cpu", "cuda"] | None


class _Search:
    """Tries interpreters, and keeps what was wrong with each."""

    def __init__(self, run: Callable[[Sequence[str]], NodeOutput], *arguments: str) -> None:
        self._run, self._arguments = run, arguments
        self.answers: dict[Words, str] = {}

    def probe(self, python: Words) -> dict[str, str] | None:
        output = self._run([*python, "-c", _PROBE, *self._arguments])
        if (found := _decoded(output, dict[str, str])) and "python" in found:
            return found
        self.answers[python] = _last_words(output)
        return None

    def first(self, candidates: Iterable[Words]) -> tuple[Words, dict[str, str]] | None:
        return next(((python, found) for python in candidates if (found := self.probe(python))), None)

    def __str__(self) -> str:
        return "\n".join(f"{' '.join(python)}: {said}" for python, said in self.answers.items())


def _decoded(output: NodeOutput, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(output.last_line, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _last_words(output: NodeOutput) -> str:
    return output.exit.stopped or output.excerpt.rpartition("\n")[2] or f"exit status {output.exit.code}"


def _versions(found: dict[str, str]) -> dict[str, str]:
    return {name: found[name] for name in ("python", "torch", "cuda") if name in found}


def first_with_torch(
    candidates: Sequence[Words], run: Callable[[Sequence[str]], NodeOutput], fix: str
) -> Subject:
    """The subject for the first of this machine's interpreters that has torch. ``run`` runs a command."""
    search = _Search(run)
    if not (chosen := search.first(candidates)):
        raise CellFailure("found no Python with torch", fix, str(search))
    python, found = chosen
    return Subject("check", "", None, None, _versions(found), kind="found", backend="process", python=python)


def read_image(
    existing: Existing, named: str | None, start: Callable[[Job], NodeOutput], option: str
) -> tuple[Interpreter, Inventory]:
    """The image's Python and packages. The user has ``named`` the Python, if at all, with ``option``."""

    def run(words: Sequence[str]) -> NodeOutput:
        """The suite's arguments follow these words, and each program here ignores them."""
        try:
            return start(
                Job("cpu", 1, 1, tuple(words), (), {}, {**suite_snapshot()[1]}, PROBE_SECONDS, is_found=True)
            )
        except HostError as error:
            # An entry point's own exit status may be one that a runtime uses too.
            is_the_images = tuple(words[:1]) == existing.entrypoint[:1]
            if not (is_the_images or _NO_SUCH_PROGRAM.search(f"{error.message} {error.excerpt}")):
                raise
            is_missing = re.search("(?i)not found|no such file", error.message) and not is_the_images
            return NodeOutput(Exit(127), b"", "no such program" if is_missing else error.message)

    interpreter, found = _interpreter(existing, named, run, option)
    if found.get("rocm"):
        raise NotRunnable(f"its torch is built for ROCm {found['rocm']}. {NO_ROCM}")
    if numbers(found["python"]) < (3, 6):
        raise NotRunnable(f"its Python is {found['python']}, and the tests need 3.6 or later")
    output = run([*activated(interpreter), "-c", _INVENTORY])
    if inventory := _decoded(output, Inventory):
        return interpreter, inventory
    raise HostError(f"the image's packages cannot be listed: {_last_words(output)}", None, output.excerpt)


def _interpreter(
    existing: Existing, named: str | None, run: Callable[[Sequence[str]], NodeOutput], option: str
) -> tuple[Interpreter, dict[str, str]]:
    """The one that `docker run IMAGE python` starts or, if that has no torch, the only one that has."""
    search, entry = _Search(run, existing.user), _wrapper(existing.entrypoint)
    names = [named] if named else [*filter(_is_python, existing.entrypoint[:1]), "python", "python3"]
    plain: list[Words] = [(name,) for name in dict.fromkeys(names)]
    chosen, remark = search.first([*(entry + each for each in plain if entry), *plain]), None
    if chosen is None and not named:
        listed = run(["sh", "-c", _LIST_PYTHONS, "sh"]).last_line.decode(errors="replace").split("\t")
        others = [(path,) for path in dict.fromkeys(listed) if path.startswith("/")][:_MOST_PYTHONS]
        # One environment may have several paths.
        having = [
            *{it.get("prefix"): (python, it) for python in others if (it := search.probe(python))}.values()
        ]
        if len(having) > 1:
            paths = ", ".join(python[0] for python, _ in having)
            raise NotRunnable(f"several of its Pythons have torch: {paths}", f"Choose one with {option}.")
        if chosen := next(iter(having), None):
            remark = f"its Python with torch is {chosen[0][0]}, which the image does not put on PATH"
    if chosen is None:
        raise _no_torch(existing, named, search, option)
    python, found = chosen
    hidden = _UNDER_ROOT.search(existing.path)
    if hidden and not named and not found.get("path", "").startswith("/root/"):
        raise NotRunnable(
            f"its own Python seems to be in {hidden[1]}, and the tests do not run as root",
            f"Make that readable by all, as with `chmod a+rx /root`, or choose another with {option}.",
        )
    if entry and len(python) == 1 and not remark:
        said = search.answers[entry + plain[0]]
        remark = f"tested without its entry point, which started no Python with torch: {said}"
    return Interpreter(python, found.get("path", python[-1]), found.get("user_base", ""), remark), found


def _no_torch(existing: Existing, named: str | None, search: _Search, option: str) -> Exception:
    """It is the image's failure only if nothing kept its Python from being found."""
    said = str(search)
    if re.search(r"(^|[:\s])/root/", f"{existing.path} {named} {said}") or "ermission denied" in said:
        fix = "The tests do not run as root. Make it readable by all, as with `chmod a+rx /root`."
        return NotRunnable("found no Python with torch that an ordinary user may start", fix, said)
    has_python = "no module named torch" in said
    return CellFailure(
        "found no Python with torch" if has_python else "found no Python in the image",
        f"If it has one elsewhere, name it with {option}. The tests cannot see into /root",
        said,
    )


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(posixpath.basename(word)))


def _wrapper(entrypoint: Words) -> Words:
    """The entry point, if it may be of the kind that prepares an environment and then runs its arguments."""
    names = [posixpath.basename(word) for word in entrypoint]
    if not names or any(_is_python(name) or name in _APPLICATIONS for name in names):
        return ()
    if not any(name in _SHELLS for name in names) or not (names[-1] in _SHELLS or names[-1][:1] == "-"):
        is_shell_form = entrypoint[:2] == ("/bin/sh", "-c") and len(entrypoint) == 3
        return () if is_shell_form else entrypoint
    # A shell that waits for a command line. With "--", the line is in the entry point already.
    if names[-1] == "--":
        return entrypoint
    has_option = re.fullmatch("-[a-z]*c", names[-1])
    return (*entrypoint, *(() if has_option else ("-c",)), 'exec "$@"', "sh")


def activated(interpreter: Interpreter, first_on_path: str = f"{MOUNT}/{SUITE}") -> Words:
    """Starts the Python so that a check's `python` and `torchrun` are its own. Its arguments follow."""
    return (*interpreter.command, "-I", "-S", "-c", _ACTIVATE, interpreter.user_base, first_on_path)


def subject_of(read: Result, backend: str) -> Subject:
    """An existing image of the matrix, from the record of its reading."""
    assert read.interpreter
    extensions: dict[str, tuple[str, ...]] = (
        {"mmcv": ()} if read.static and read.static.mmcv_ops == "cpu" else {}
    )
    return Subject(
        *(read.cell, read.inputs, None, read.image, read.versions, extensions),
        backend=backend,
        python=activated(read.interpreter),
        lacks_pytest="pytest" not in read.installed,
    )

"""Python and compilers from conda-forge."""

import ast
import functools
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from filelock import FileLock

from knowngood.core import net, processes, redact
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, cache_path, scratch_dir
from knowngood.core.model import Indexes, fingerprint
from knowngood.recipe.lock.model import Layer, Pin

# Older than any base image's glibc, and fixed, so that no lock depends on the host.
GLIBC = "2.27"
_NAME = "the conda index"
_DONE = ".complete"
_CODE = re.compile(r"\.(py|pth|h|so[.\d]*)$")
_SOLVING = threading.Lock()


def channel_url(index: str | None) -> str:
    import rattler

    return (index or rattler.Channel("conda-forge").base_url).rstrip("/")


def python_specs(python: str) -> tuple[str, ...]:
    """CPython with its global lock, and a C++ runtime new enough for what conda-forge's gcc compiles."""
    minor = int(python.split(".")[1])
    return (f"python {python}.* {'*_cp3' + str(minor) if minor >= 13 else '*_cpython'}", "libstdcxx-ng")


def solve(specs: tuple[str, ...], layer: Layer, index: str | None) -> tuple[Pin, ...]:
    redact.learn(Indexes(conda=index))
    with _SOLVING:
        return net.with_retries(lambda: _solve(specs, layer, index))


@functools.cache
def _solve(specs: tuple[str, ...], layer: Layer, index: str | None) -> tuple[Pin, ...]:
    import asyncio

    import rattler
    from rattler.exceptions import GatewayError, SolverError

    host = [("__glibc", GLIBC), ("__unix", "0"), ("__linux", "4.18")]
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(n), rattler.Version(v), rattler.BuildString("0"))
        for n, v in host
    ]
    gateway = rattler.Gateway(cache_dir("conda", "repodata"))
    channel = channel_url(index)
    if bundle := net.ca_bundle():
        os.environ.setdefault("SSL_CERT_FILE", str(bundle))  # The only place where rattler looks.
    try:
        records = asyncio.run(
            rattler.solve([channel], specs, gateway, ["linux-64", "noarch"], virtual_packages=virtual)
        )
    except SolverError as error:
        raise CellFailure(f"conda-forge has no {', '.join(specs)}", None, redact.hide(str(error))) from None
    except GatewayError as error:
        raise _blame(redact.hide(str(error))) from None
    pins = []
    for record in records:
        if not record.sha256:
            raise HostError(f"{_NAME} gives no hash for {record.file_name}")
        source = f"conda-forge:{record.subdir}"
        name, version = record.name.normalized, str(record.version)
        pins.append(Pin(layer, name, version, source, record.file_name, record.sha256.hex()))
    return tuple(sorted(pins))


def _blame(said: str) -> HostError:
    """The error for what rattler said when it could not read the channel."""
    if status := re.search(r"HTTP status \w+ error \((\d{3})", said):
        return net.answer_error(_NAME, int(status[1]), said)
    return net.Transient(f"{_NAME} is unreachable", net.NETWORK_FIX, said)


def listing(pins: Sequence[Pin]) -> str:
    """The form that ``conda_install.py`` reads."""
    return "".join(f"{pin.source.partition(':')[2]}/{pin.file} {pin.sha256}\n" for pin in pins)


def host_prefix(pins: Sequence[Pin]) -> Path:
    return cache_path("conda", "prefixes", fingerprint(listing(pins))[:16])


def install_on_host(pins: Sequence[Pin], index: str | None, prefix: Path | None = None) -> Path:
    """A prefix that holds these packages. By default it is in the user's cache."""
    redact.learn(Indexes(conda=index))
    prefix = prefix or host_prefix(pins)
    script = resources.files("knowngood.recipe.render") / "scripts" / "conda_install.py"

    def install() -> None:
        with tempfile.NamedTemporaryFile("w") as lock:
            lock.write(listing(pins))
            lock.flush()
            command = [sys.executable, str(script), lock.name, str(prefix)]
            env = os.environ | {"CONDA_INDEX": index or "", "TMPDIR": str(scratch_dir())}
            lines: list[str] = []
            if processes.run(command, lines.append, env):
                output = redact.hide("".join(lines[-8:]))
                raise host_fault(output, output) or net.Transient(
                    "a package of conda-forge could not be installed", None, output
                )

    with FileLock(f"{prefix}.lock"):
        if not is_as_installed(prefix):
            if (prefix / _DONE).exists():
                shutil.rmtree(prefix)
            net.with_retries(install)
            _quote_prefix(prefix)
            (prefix / _DONE).write_text(shlex.quote(str(prefix)))
    return prefix


def is_as_installed(prefix: Path) -> bool:
    """Whether the prefix is complete, and none of its code has been written since."""
    done = prefix / _DONE
    # knowngood 0.2 left this file empty, and did not quote a path that needs it.
    if not done.exists() or (shlex.quote(str(prefix)) != str(prefix) and not done.stat().st_size):
        return False
    installed = done.stat().st_mtime_ns
    code = (
        f"{parent}/{name}" for parent, _, names in os.walk(prefix) for name in filter(_CODE.search, names)
    )
    return all(os.lstat(path).st_mtime_ns <= installed for path in code)


def _quote_prefix(prefix: Path) -> None:
    """conda's installers paste the prefix into the settings of Python and gcc as it is.

    An apostrophe in it is then a syntax error in ``sysconfig``, and a space splits a compiler's flag in two.
    """
    plain, mark = str(prefix), "@KNOWNGOOD_PREFIX@"
    if shlex.quote(plain) == plain:
        return
    for path in prefix.glob("lib/gcc/*/*/specs"):
        escaped = re.sub(r"([^\w/.-])", r"\\\1", plain)
        path.write_text(path.read_text(encoding="utf-8").replace(plain, escaped), encoding="utf-8")
    for path in {each.resolve() for each in prefix.glob("lib/python*/_sysconfigdata*.py")}:
        text = path.read_text(encoding="utf-8").replace(plain, mark)
        settings = ast.literal_eval(text.partition("build_time_vars =")[2].strip())
        for name, value in settings.items():
            if isinstance(value, str):
                is_words = " " in value.strip() or value.startswith("-")
                settings[name] = value.replace(mark, shlex.quote(plain) if is_words else plain)
        path.write_text(f"build_time_vars = {settings!a}\n")

"""How a program is started in a subject: the one definition of each backend's flags and variables.

The tests, the line that ``pick`` prints, ``shell`` and a devcontainer all take theirs from here, so a user
gets what was proven. A test only adds its isolation. Nothing here loads the Docker SDK.
"""

import csv
import io
import json
import os
import platform
import pwd
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from knowngood.core import processes
from knowngood.core.errors import HostError
from knowngood.core.files import cache_path, write_atomically
from knowngood.trials.nvidia import Gpu

USER = "knowngood"
HOME = f"/home/{USER}"
SHARED_MEMORY = "8g"
JIT_CACHE = "/run/knowngood-jit"
NO_SELINUX = "label=disable"
"""SELinux would keep a container from the host's files, and from Podman's GPUs."""
READ_ANY_FILE = "CAP_DAC_OVERRIDE"
"""The one capability that a caller who is root keeps, to reach other users' files as on the host."""

_APPTAINER_SCRIPTS = "/run/knowngood-nv"
# These would add mounts, variables or overlays to the container, as a site's module file often does.
_APPTAINER_OPTIONS = ("APPTAINER", "SINGULARITY")
_HARMLESS = ("APPTAINER_CONFIGDIR", "APPTAINER_CONFIG_FILE", "APPTAINER_TMPDIR", "APPTAINER_UNSQUASH")
# Docker and Podman read variables of these names, so their values cannot pass through the engine's own.
_READ_BY_ENGINE = (
    *("HOME", "PATH", "TMPDIR", "USER", "XDG_", "LD_"),
    *("DOCKER_", "CONTAINER", "REGISTR", "STORAGE_"),
)


class Mount(NamedTuple):
    source: Path
    """An absolute path of the host, to a folder or a file."""
    target: str
    writable: bool = False


class RunOptions(Struct, frozen=True, kw_only=True):
    """What a program gets. Whatever is left out stays as the backend's own command has it."""

    argv: Sequence[str] = ()
    env: Mapping[str, str] = {}
    hidden_env: Mapping[str, str] = {}
    """Variables whose values stay off the command line, which any user can read."""
    gpus: Sequence[Gpu] | int | Literal["all"] | None = None
    """These GPUs and no others, or so many of any, or all."""
    devices: Sequence[str] = ()
    """Further devices of the host, such as those of ``trials.machine.infiniband_devices``."""
    mounts: Sequence[Mount] = ()
    workdir: str | None = None
    as_caller: bool = False
    """It runs with the calling user's rights on the host's files, under their name."""
    home: Path | None = None
    """A folder of the host that becomes the home."""
    network: Literal["none", "host"] | None = None
    """Apptainer and a folder always have the host's."""
    stdin: bool = False
    terminal: bool = False


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    """The whole environment."""
    cwd: str | None = None


def command(backend: str, subject: str, options: RunOptions, extra: Sequence[str] = ()) -> Command:
    """``subject`` is the backend's name for an image, or a folder's path. ``extra`` holds further flags."""
    if backend == "folder":
        return _in_folder(Path(subject), options)
    if backend == "apptainer":
        return _in_apptainer(subject, options, extra)
    flags, passed = engine_flags(backend, options)
    streams = ["-it"] if options.terminal else ["-i"] if options.stdin else []
    return Command(
        [backend, "run", "--rm", *streams, *extra, *flags, subject, *options.argv], os.environ | passed
    )


def engine_flags(backend: str, options: RunOptions) -> tuple[list[str], dict[str, str]]:
    """The flags of ``docker run`` or ``podman run``, and the variables that it must be given."""
    info = _docker_info() if backend == "docker" and options.as_caller else {}
    rootless = is_rootless(info) if backend == "docker" else os.geteuid() != 0
    gpus, mounts = options.gpus, list(options.mounts)
    flags, shown = [], {}
    if options.as_caller:
        user = caller(rootless)
        flags += ["--user", f"{user.uid}:{user.gid}"]
        groups = ["keep-groups"] if backend == "podman" and rootless else user.groups
        flags += [word for group in groups for word in ("--group-add", group)]
        mounts += _account_files(user)
        shown = {"HOME": HOME if options.home else "/tmp", "USER": user.name, "LOGNAME": user.name}
        if backend == "docker":
            flags += ["--userns", "host", *([] if is_snap(info) else ["--init"])]
    if options.home:
        mounts.append(Mount(options.home, HOME, writable=True))
    if backend == "podman":
        # Podman ignores --gpus without a word. A CDI device that it cannot find is an error.
        flags += [word for gpu in _cdi_names(gpus) for word in ("--device", f"nvidia.com/gpu={gpu}")]
    elif gpus:
        chosen = gpus if isinstance(gpus, int | str) else _csv(f"device={','.join(it.uuid for it in gpus)}")
        flags += ["--gpus", str(chosen), *([] if rootless else ["--ulimit", "memlock=-1"])]
    if mounts or (gpus and backend == "podman"):
        flags += ["--security-opt", NO_SELINUX]
    flags += [word for device in options.devices for word in ("--device", device)]
    flags += ["--shm-size", SHARED_MEMORY, *_mount_flags(mounts)]
    flags += ["--network", options.network] if options.network else []
    flags += ["--workdir", options.workdir] if options.workdir else []

    forced = gpu_variables(backend, gpus)
    variables = {**shown, **options.hidden_env, **options.env, **forced}
    passed = {
        name: value
        for name, value in options.hidden_env.items()
        if not (name in options.env or name in forced or name.startswith(_READ_BY_ENGINE))
    }
    for name, value in sorted(variables.items()):
        flags += ["-e", name if name in passed else f"{name}={value}"]
    return flags, passed


def gpu_variables(backend: str, gpus: Sequence[Gpu] | int | str | None) -> dict[str, str]:
    """The variables that leave a program these GPUs and no others. A user's own cannot override them."""
    if gpus is None or isinstance(gpus, int | str):
        return {}
    if backend in ("docker", "podman"):
        # Under Podman the older OCI hook, where installed, would add the GPUs that this variable names.
        uuids = ",".join(gpu.uuid for gpu in gpus) if backend == "docker" else ""
        given = {"NVIDIA_VISIBLE_DEVICES": uuids or "void"}
        if not _is_wsl():
            return given | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus))))}
        return given | gpu_variables("folder", gpus)  # On WSL a container gets all GPUs, or none.
    # By index, because torch 1.13 counts no devices when it is given UUIDs.
    visible = ",".join(gpu.uuid if gpu.is_slice else str(gpu.index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}


def jit_variables(path: object) -> dict[str, str]:
    """Make the driver keep there what it compiles from PTX. The size is the most that it accepts."""
    return {"CUDA_CACHE_PATH": str(path), "CUDA_CACHE_MAXSIZE": str(4 << 30)}


def _is_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def _cdi_names(gpus: Sequence[Gpu] | int | str | None) -> Sequence[object]:
    if not gpus:
        return []
    if isinstance(gpus, str) or _is_wsl():  # NVIDIA's file for WSL has no other device.
        return ["all"]
    return range(gpus) if isinstance(gpus, int) else [gpu.uuid for gpu in gpus]


class Caller(NamedTuple):
    """The calling user, with the ids that a container needs in order to have that user's rights."""

    name: str
    uid: int
    gid: int
    groups: list[str]


def caller(rootless: bool) -> Caller:
    """Under a rootless engine, the container's root is the caller, and any other id is a stranger."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = USER
    if rootless:
        return Caller(name, 0, 0, [])
    return Caller(name, uid, gid, [str(group) for group in os.getgroups() if group != gid])


def is_rootless(docker_info: Mapping[str, Any]) -> bool:
    return "name=rootless" in (docker_info.get("SecurityOptions") or ())


def is_snap(docker_info: Mapping[str, Any]) -> bool:
    """The snap's AppArmor profile lets no container start with ``--init`` or ``no-new-privileges``."""
    return str(docker_info.get("DockerRootDir")).startswith("/var/snap/")


def _docker_info() -> dict[str, Any]:
    done = processes.output_of(["docker", "info", "--format={{json .}}"])
    if done.returncode:
        raise HostError(
            "`docker info` fails", "Start Docker, and put its command on PATH.", done.stderr[-2000:]
        )
    return dict(json.loads(done.stdout))


def _account_files(user: Caller) -> list[Mount]:
    """Give the ids a name in the container. torch.compile, git and ssh all look it up."""
    rows = {
        "passwd": [f"{user.name}:x:{user.uid}:{user.gid}::{HOME}:/bin/bash", "root:x:0:0::/root:/bin/bash"],
        "group": ["root:x:0:", f"{user.name}:x:{user.gid}:", *(f"group{it}:x:{it}:" for it in user.groups)],
    }
    mounts = []
    for name, lines in rows.items():
        path, text = cache_path("accounts", f"{name}-{user.uid}"), "\n".join([*lines, ""])
        if not path.exists() or path.read_text() != text:
            write_atomically(path, text.encode())
        mounts.append(Mount(path, f"/etc/{name}"))
    return mounts


def with_nested(mounts: Sequence[Mount]) -> list[Mount]:
    """Adds each file system that is mounted within a read-only folder, since it would stay writable."""
    if all(mount.writable for mount in mounts):
        return list(mounts)
    import psutil  # `pick` mounts nothing, and starts sooner without it.

    points = sorted({Path(each.mountpoint) for each in psutil.disk_partitions(all=True)})
    found = []
    for mount in mounts:
        source = mount.source.resolve()
        below = [] if mount.writable else [point for point in points if source in point.parents]
        found.append(mount._replace(source=source))
        found += [Mount(it, f"{mount.target}/{it.relative_to(source)}") for it in below if os.path.exists(it)]
    return found


def _mount_flags(mounts: Sequence[Mount]) -> list[str]:
    """Unlike ``--volume`` and ``--bind``, ``--mount`` takes any path, and never creates a missing one."""
    flags = []
    for source, target, writable in with_nested(mounts):
        fields = ["type=bind", f"source={source}", f"destination={target}", *([] if writable else ["ro"])]
        flags += ["--mount", _csv(*fields)]
    return flags


def _csv(*fields: str) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(fields)
    return text.getvalue().removesuffix("\r\n")


def _in_apptainer(image: str, options: RunOptions, extra: Sequence[str]) -> Command:
    words = ["apptainer", "exec", "--cleanenv", "--no-eval", "--env", "PYTHONNOUSERSITE=1", *extra]
    mounts, start = list(options.mounts), []
    if options.gpus:
        words.append("--nv")
        mounts.append(Mount(Path(__file__).with_name("apptainer") / "nv", _APPTAINER_SCRIPTS))
        start = [f"{_APPTAINER_SCRIPTS}/with-driver"]
    if os.geteuid() == 0:
        words += ["--no-privs", *([f"--add-caps={READ_ANY_FILE}"] if options.as_caller else [])]
    words += [f"--home={options.home}:{HOME}"] if options.home else []
    words += _mount_flags(mounts)
    words += ["--pwd", options.workdir] if options.workdir else []

    forced = gpu_variables("apptainer", options.gpus)
    # Through env, because Apptainer's --env splits a value at commas and strips its quotes.
    shown = [f"{name}={value}" for name, value in sorted(options.env.items()) if name not in forced]
    outside = {
        name: value
        for name, value in os.environ.items()
        if name in _HARMLESS or not name.startswith(_APPTAINER_OPTIONS)
    }
    inside = {f"APPTAINERENV_{name}": value for name, value in {**options.hidden_env, **forced}.items()}
    argv = [*(["env", *shown] if shown else []), *start, *(options.argv or ["python"])]
    return Command([*words, image, *argv], outside | inside)


def driver_folders() -> list[str]:
    """The entries of ``LD_LIBRARY_PATH`` that hold NVIDIA's driver, as under Kubernetes.

    The others are left out of a folder's environment: a toolkit's would replace the lock's cuDNN and cuBLAS.
    """
    return list(filter(has_driver, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def has_driver(folder: str) -> bool:
    return os.path.isabs(folder) and os.path.exists(f"{folder}/libcuda.so.1")


def _in_folder(venv: Path, options: RunOptions) -> Command:
    """The caller's own environment, with the folder activated. Mounts, devices and the home do not apply."""
    foreign = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
    env = {name: value for name, value in os.environ.items() if name not in foreign}
    env |= {"LD_LIBRARY_PATH": ":".join(driver)} if (driver := driver_folders()) else {}
    env |= {**options.hidden_env, **options.env, **gpu_variables("folder", options.gpus)}
    env |= {"PATH": f"{venv}/bin:{env.get('PATH', os.defpath)}", "VIRTUAL_ENV": str(venv)}
    return Command(list(options.argv or ["python"]), env | {"PYTHONNOUSERSITE": "1"}, options.workdir)

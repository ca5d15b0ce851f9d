"""Labels that say which process owns a container, and whether that process is gone."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from knowngood.core.model import LABEL
from knowngood.trials.machine import machine_id

OWNER = f"{LABEL}.owner"
EXPIRES = f"{LABEL}.expires"


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _place() -> list[str]:
    """The machine, the boot and the namespace in which a pid means something."""
    return [machine_id(), _read("/proc/sys/kernel/random/boot_id"), str(os.stat("/proc/self/ns/pid").st_ino)]


def _state_and_start(pid: int) -> tuple[str, str] | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (fields[0], fields[19]) if len(fields) > 19 else None


def owner(pid: int | None = None) -> str:
    """A name for one process. Its start time tells it from a later process with the same pid."""
    pid = pid or os.getpid()
    _, start = _state_and_start(pid) or ("", "")
    return "/".join([*_place(), str(pid), start])


def labels(lifetime: float) -> dict[str, str]:
    """For something that this process will have removed within ``lifetime`` seconds."""
    return {LABEL: "smoke", OWNER: owner(), EXPIRES: str(int(time.time() + lifetime + 600))}


def _is_alive(name: str) -> bool | None:
    """``None`` when it cannot be seen from here: it runs on another machine, or in another container."""
    try:
        machine, boot, namespace, number, start = name.split("/")
        pid = int(number)
    except ValueError:
        return None
    this_machine, this_boot, this_namespace = _place()
    if boot != this_boot:
        return False if machine == this_machine else None
    if namespace != this_namespace or pid <= 0:
        return None
    if process := _state_and_start(pid):
        return process[0] not in "ZX" and process[1] == start
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # Another user's, on a /proc mounted with hidepid.
    return None


def is_abandoned(marks: Mapping[str, str]) -> bool:
    alive = _is_alive(marks.get(OWNER, ""))
    if alive is not None:
        return not alive
    expires = marks.get(EXPIRES, "")
    return expires.isdecimal() and int(expires) < time.time()

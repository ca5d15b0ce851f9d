"""What ``nvidia-smi`` says about this machine's GPUs."""

import re
import shutil
import subprocess
from collections.abc import Sequence

from msgspec import Struct, structs

from knowngood.core.errors import HostError, InputError, NotRunnable
from knowngood.facts.gpus import find_gpu

_MIG_LINE = re.compile(r"\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (MIG-[^)]+)\)")


class Gpu(Struct, frozen=True):
    index: int
    """In the order of the PCI bus."""
    uuid: str
    name: str
    sm: str | None

    @property
    def is_slice(self) -> bool:
        """A MIG instance. NCCL cannot join several."""
        return self.uuid.startswith("MIG-")


def _smi(*arguments: str) -> str:
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path="/usr/lib/wsl/lib")
    if program is None:
        raise NotRunnable("no GPU on this host")
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, errors="replace", timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(f"nvidia-smi does not answer: {error}") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join(f"{done.stdout} {done.stderr}".split())[:300]
    # Many cloud and CI images have the tool, but no driver or GPU.
    if "No devices were found" in said or "couldn't communicate with the NVIDIA driver" in said:
        raise NotRunnable("no GPU on this host: nvidia-smi finds no device with a running driver")
    raise HostError(f"nvidia-smi fails: {said or f'exit status {done.returncode}'}")


def _query(*fields: str) -> list[list[str]]:
    text = _smi(f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = ([value.strip() for value in line.split(",", len(fields) - 1)] for line in text.splitlines())
    return [row for row in rows if len(row) == len(fields) and row[0].startswith("GPU-")]


def _capability(reported: str, name: str) -> str | None:
    if re.fullmatch(r"\d+\.\d+", reported):
        return reported
    try:
        return find_gpu(name).sm
    except InputError:
        return None


def _in_slices(gpu: Gpu, listing: str) -> list[Gpu]:
    below = listing.partition(f"(UUID: {gpu.uuid})")[2].partition("\nGPU ")[0]
    slices = _MIG_LINE.findall(below)
    return [structs.replace(gpu, uuid=uuid, name=f"{gpu.name} MIG {size}") for size, uuid in slices] or [gpu]


def find_gpus() -> tuple[list[Gpu], str]:
    """The GPUs and the driver's version. ``NotRunnable`` with none, ``HostError`` with a broken driver."""
    rows = _query("uuid", "driver_version", "name")
    if not rows:
        raise NotRunnable("no GPU on this host")
    try:
        capabilities = {row[0]: row[1] for row in _query("uuid", "compute_cap")}
    except HostError:
        capabilities = {}  # Old drivers lack the field.
    listing = _smi("-L")
    gpus = []
    for index, (uuid, _, name) in enumerate(rows):
        gpus += _in_slices(Gpu(index, uuid, name, _capability(capabilities.get(uuid, ""), name)), listing)
    return gpus, rows[0][1]


def visible(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Reads ``CUDA_VISIBLE_DEVICES`` as CUDA does: indexes or starts of UUIDs, up to the first bad one."""
    if setting is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal():
            matches = [gpu for gpu in gpus if gpu.index == int(entry)]
        else:
            matches = [gpu for gpu in gpus if len(entry) > 4 and gpu.uuid.startswith(entry)]
            matches = matches if len(matches) == 1 else []
        if not matches:
            break
        chosen += [gpu for gpu in matches if gpu not in chosen]
    return chosen


def has_nvlink(gpus: Sequence[Gpu]) -> bool:
    """Whether NVLink joins any two of these GPUs."""
    indexes = {gpu.index for gpu in gpus if not gpu.is_slice}
    try:
        matrix = _smi("topo", "-m") if len(indexes) > 1 else ""
    except (HostError, NotRunnable):  # As on WSL.
        return False
    return any(
        link.startswith("NV") and {int(row), column} <= indexes
        for row, links in re.findall(r"^GPU(\d+)\s(.*)", matrix, re.MULTILINE)
        for column, link in enumerate(links.split())
    )


def busy_gpus() -> dict[str, str]:
    """The GPUs, by UUID, with over a quarter of their memory in use. A desktop uses less than that."""
    return {
        uuid: f"{used} of its {total} MiB are in use"
        for uuid, used, total in _query("uuid", "memory.used", "memory.total")
        if used.isdecimal() and total.isdecimal() and int(used) * 4 > int(total)
    }


def busy_error(gpus: Sequence[Gpu], busy: dict[str, str]) -> HostError:
    which = "; ".join(f"GPU {gpu.index} is busy: {busy[gpu.uuid]}" for gpu in gpus if gpu.uuid in busy)
    return HostError(
        which,
        "Choose free GPUs with CUDA_VISIBLE_DEVICES, or allow sharing: share_gpus = true in [smoke], "
        "or `check --share-gpus`.",
    )

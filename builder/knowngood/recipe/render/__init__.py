"""Turning a cell and its lock into a recipe. Equal arguments give equal bytes."""

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2
import msgspec

from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.core.model import DEFAULT_BASE_IMAGE, LABEL, Cell
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import FILE_NAME, Lock, Pin
from knowngood.recipe.stored import read_files

# Nothing that a shell, a Dockerfile or a requirements file gives a meaning to.
_WORD = re.compile(r"\w[\w.+!@:/-]*", re.ASCII)


@functools.cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    ).get_template("Dockerfile.j2")


@functools.cache
def _script(name: str) -> bytes:
    return (resources.files(__name__) / "scripts" / name).read_bytes()


def _requirements(pins: Sequence[Pin]) -> bytes:
    return "".join(f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in pins).encode()


def _lock_json(lock: Lock) -> bytes:
    """One pin a line, so that a diff shows what changed."""
    head = msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(lock, pins=())))
    pins = b",\n".join(b"    " + msgspec.json.format(msgspec.json.encode(pin), indent=0) for pin in lock.pins)
    return head.replace(b'"pins": []', b'"pins": [\n' + pins + b"\n  ]") + b"\n"


def _refuse_syntax(cell: Cell, lock: Lock) -> None:
    """The spec is checked where it is read, but a lock is a file that anyone may have edited."""
    words = [cell.id, cell.base_image, lock.devel_image, lock.date, lock.cuda, *lock.archs, *lock.apt]
    words += [word for pin in lock.pins for word in msgspec.structs.astuple(pin)]
    for word in words:
        if word is not None and not _WORD.fullmatch(word):
            raise InputError(
                f"the lock of {cell.id} holds {word!r}, which is no name or version", "Pass --relock."
            )


def _labels(cell: Cell, lock: Lock) -> dict[str, str]:
    versions = lock.versions(cell)
    shown = ("python", "torch", "torchvision", "cuda", "mmcv", *(name for name, _ in cell.packages))
    labels = {"org.opencontainers.image.title": cell.id}
    labels["org.opencontainers.image.version"] = versions["torch"]
    labels |= {f"{LABEL}.{name}": versions[name] for name in shown if name in versions}
    if lock.mmcv_ops:
        labels[f"{LABEL}.mmcv-ops"] = "cuda" if lock.archs else "cpu"
    return labels


def render(cell: Cell, lock: Lock) -> dict[str, bytes]:
    """The recipe's files by name."""
    _refuse_syntax(cell, lock)
    files = {name: _script(name) for name in ("network.sh", "tools.txt", "conda_install.py")}
    files[FILE_NAME] = _lock_json(lock)
    for layer in ("python", "toolchain", "cudart"):
        if pins := lock.layer(layer):
            files[f"{layer}.txt"] = conda.listing(pins).encode()
    torch_index = next((p.source for p in lock.layer("torch") if p.source != "pypi"), "").partition(":")[2]
    lists = {
        "nvidia.txt": lock.layer("nvidia"),
        "torch.txt": [pin for pin in lock.layer("torch") if pin.source == "pypi"],
        "torch-index.txt": [pin for pin in lock.layer("torch") if pin.source != "pypi"],
        "packages.txt": [pin for pin in lock.layer("packages") if pin.is_wheel],
        "sdists.txt": [pin for pin in lock.layer("packages") if not pin.is_wheel],
        "mmcv.txt": lock.layer("mmcv"),
        "build.txt": lock.layer("build"),
    }
    files |= {name: _requirements(pins) for name, pins in lists.items() if pins}
    mmcv = next(iter(lock.layer("mmcv")), None)
    from_source = bool(mmcv and not mmcv.is_wheel)
    if from_source:
        scripts = ("sdist_download.py", "mmcv_setup.py", "mmcv_compile.py", "mmcv_units.py")
        files |= {name: _script(name) for name in scripts}
    if "nvidia.txt" in files:
        files["any-python.txt"] = _script("any-python.txt")
    torch_files = (("torch.txt", None), ("torch-index.txt", torch_index))
    dockerfile = _template().render(
        {name: f"{name}.txt" in files for name in ("nvidia", "toolchain", "cudart", "sdists", "mmcv")},
        cell=cell,
        lock=lock,
        default_base=DEFAULT_BASE_IMAGE,
        custom_base=cell.base_image != DEFAULT_BASE_IMAGE,
        libraries=[name for name in lock.system_packages(cell) if name != "g++"],
        compiler="g++" in lock.system_packages(cell),
        nvidia_runtime=lock.has_cuda_runtime(),
        site_packages=f"/opt/python/lib/python{'.'.join(cell.python.split('.')[:2])}/site-packages",
        torch_files=[(name, index) for name, index in torch_files if name in files],
        mmcv_from_source=from_source,
        mmcv_page=mmcv and mmcv.source.partition(":")[2],
        labels=_labels(cell, lock),
    )
    return files | {"Dockerfile": dockerfile.encode()}


def write_recipe(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces the folder's recipe, touching only the files that differ. The user's own files stay."""
    present = read_files(folder)
    # First, while the old Dockerfile still says which files were knowngood's.
    for name in present.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, data in files.items():
        if present.get(name) != data:
            write_atomically(folder / name, data)

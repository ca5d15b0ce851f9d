"""A check's ``models``: each is locked to a commit of the Hugging Face hub, and kept in the user's cache.

``huggingface_hub`` finds the user's cache, token and mirror by itself. It is imported only when it is needed.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from knowngood.core.errors import HostError, InputError, NotRunnable
from knowngood.core.files import cache_dir, cache_path, write_atomically
from knowngood.core.text import decode, headline

LOCK = "dockerfiles/models.json"
"""From the matrix file's folder."""

_TORCH_WEIGHTS = re.compile(r".*\.(safetensors|pth?|ckpt)|.*(pytorch_|adapter_)model[^/]*\.bin")
_OTHER_FORMATS = re.compile(
    r"(.*/)?((tf|flax|rust|openvino)_model[^/]*|[^/]*\.(onnx|onnx_data|tflite|gguf))|(coreml|onnx|openvino)/.*"
)


class Pin(Struct, frozen=True):
    commit: Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]
    files: Annotated[
        tuple[Annotated[str, Meta(pattern=r"\A(?!/|(.*/)?\.\.(/|\Z)).+\Z")], ...], Meta(min_length=1)
    ]


def read_lock(folder: Path) -> dict[str, Pin]:
    try:
        return msgspec.json.decode(decode((folder / LOCK).read_bytes()), type=dict[str, Pin])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise InputError(f"{LOCK} is damaged: {error}", "Restore it, or delete it to lock anew.") from None


def add_to_lock(folder: Path, pins: dict[str, Pin]) -> None:
    """Other models stay, since the matrix files of a folder share the lock."""
    from filelock import FileLock  # Slow to import, and most commands only read the lock.

    if pins:
        with FileLock(cache_dir("locks") / "models.lock"):
            text = msgspec.json.encode(read_lock(folder) | pins, order="sorted")
            write_atomically(folder / LOCK, msgspec.json.format(text) + b"\n")


def lock(model: str, folder: Path, again: bool = False) -> Pin:
    """The model's entry in the lock. With none, or with ``again``, it takes the hub's newest commit."""
    pin = None if again else read_lock(folder).get(model)
    if pin is None:
        try:
            pin = _newest(model)
        except HostError:
            if again or not (pin := _in_cache(model)):
                raise
        add_to_lock(folder, {model: pin})
    return pin


def _newest(model: str) -> Pin:
    from huggingface_hub import HfApi

    with _explained(model):
        info = HfApi().model_info(model, timeout=30)
    return Pin(info.sha or "", wanted([each.rfilename for each in info.siblings or ()]))


def _in_cache(model: str) -> Pin | None:
    """For a host that cannot reach the hub: what the user last downloaded, if that has weights."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, _folder_name(model))
    if not (cached / "refs/main").is_file():
        return None
    top = cached / "snapshots" / (cached / "refs/main").read_text().strip()
    names = [str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()]
    return Pin(top.name, wanted(names)) if any(map(_TORCH_WEIGHTS.fullmatch, names)) else None


def wanted(names: Sequence[str]) -> tuple[str, ...]:
    """The files without other frameworks' copies of the weights.

    Both safetensors and .bin stay, since which of them is loaded depends on a cell's versions.
    """
    has_torch = any(map(_TORCH_WEIGHTS.fullmatch, names))
    return tuple(sorted(name for name in names if not (has_torch and _OTHER_FORMATS.fullmatch(name))))


def snapshot(model: str, pin: Pin) -> Path:
    """The folder with the pinned files. Only those that this host lacks are downloaded."""
    exported = cache_path("models", _folder_name(model), pin.commit)
    if all((exported / name).is_file() for name in pin.files):
        return exported.resolve()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    with _explained(model):
        paths = [Path(hf_hub_download(model, name, revision=pin.commit)) for name in pin.files]
    return paths[0].parents[pin.files[0].count("/")].resolve()


def export(model: str, pin: Pin, target: Path) -> None:
    """Copies the model under ``target``, for a host with no network."""
    source = snapshot(model, pin)
    for name in pin.files:
        copy = target / _folder_name(model) / pin.commit / name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copyfile(source / name, f"{copy}.part")).replace(copy)


def use_exported(target: Path) -> None:
    """From now on, ``snapshot`` finds the models that ``export`` wrote there."""
    for exported in target.glob("models--*/*"):
        link = cache_path("models", exported.parent.name, exported.name)
        link.unlink(missing_ok=True)
        link.symlink_to(exported.resolve())


def holders(top: Path, pin: Pin) -> list[Path]:
    """What a container needs to read the snapshot: this model's part of the cache, and no other model's."""
    own = top.parents[1] if top.parent.name == "snapshots" else top
    return [
        own,
        *((top / name).resolve() for name in pin.files),
    ]  # Large files lie in a store for all models.


def token_file() -> Path:
    """Where ``huggingface_hub`` keeps the token. A check with no model is not worth importing that."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", os.path.join(cache, "huggingface"))
    path = os.environ.get("HF_TOKEN_PATH", os.path.join(home, "token"))
    return Path(os.path.expandvars(os.path.expanduser(path))).resolve()


def _folder_name(model: str) -> str:
    return f"models--{model.replace('/', '--')}"


@contextlib.contextmanager
def _explained(model: str) -> Iterator[None]:
    """No failure of the hub is a cell's fault. Its client raises the errors of several HTTP libraries."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        fix = "Accept its terms on the hub, and run `hf auth login` or set HF_TOKEN."
        raise NotRunnable(f"the model {model} is gated", fix) from None
    except errors.RepositoryNotFoundError:
        fix = "Check its name. For a private one, run `hf auth login` or set HF_TOKEN."
        raise NotRunnable(f"the hub has no model {model}", fix) from None
    except (errors.RevisionNotFoundError, errors.RemoteEntryNotFoundError):
        raise NotRunnable(f"the hub lacks the locked files of {model}", "Run with --relock.") from None
    except Exception as error:
        reason = headline(str(error)) or type(error).__name__
        raise HostError(f"cannot get the model {model} from the Hugging Face hub: {reason}") from None

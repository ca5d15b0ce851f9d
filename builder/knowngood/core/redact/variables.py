"""Which values of ``[smoke] env`` and ``[package] env`` are secret, and what is stored in their place."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping

from knowngood.core.redact import shapes

WITHHELD = "[withheld]"
"""In a table, in place of a value that may be private."""

_DIGEST = "[withheld] scrypt:"
_EXPORTED = "[withheld] by export, scrypt:"
_SWITCH = re.compile(r"|-?\d{1,3}|true|false|on|off|yes|no", re.IGNORECASE)
# Twenty letters and digits in a row, with some of each, are a key and not a word.
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20}")
_TUNING_NAME = re.compile(
    r"(?:NCCL|GLOO|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|TRITON|CUDA|CUBLAS|CUDNN|NVIDIA|OMP|MKL|UCX|FI|LD|LC)_"
    r"|PYTHON|LANG$|TZ$"
)
_ADDRESS_NAME = re.compile(r"HOST(?!_ENABLE)|ADDR|SERVER|ENDPOINT|URL|PROXY|COMM_ID", re.IGNORECASE)


@functools.lru_cache(maxsize=1024)
def is_secret(name: str, value: str) -> bool:
    """Whether the name or the form of the value says so. A switch is never a secret."""
    if _SWITCH.fullmatch(value):
        return False
    if shapes.SECRET_NAME.search(name) or value.startswith(WITHHELD):
        return True
    if not value.startswith("/") and len(value.split()) == 1 and _RANDOM.search(value):
        return True
    return shapes.without_credentials(shapes.without_url_secrets(value)) != value


def is_public(name: str, value: str) -> bool:
    """Any variable may be private, so others see only switches, numbers and settings of known libraries."""
    if is_secret(name, value):
        return False
    if _SWITCH.fullmatch(value) or re.fullmatch(r"-?\d{4}", value):
        return True
    return is_tuning(name) and not _ADDRESS_NAME.search(name)


def is_tuning(name: str) -> bool:
    """Whether Python, torch or a library under it reads this variable."""
    return bool(_TUNING_NAME.match(name))


def is_withheld(value: str) -> bool:
    return value.startswith(WITHHELD)


def to_record(env: Mapping[str, str]) -> dict[str, str]:
    """The variables as a result stores them, with a digest in place of each secret."""
    return {name: digest(name, value) if is_secret(name, value) else value for name, value in env.items()}


def to_lock(env: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """As ``to_record``, for variables that may already come from a lock."""
    return tuple(
        (name, digest(name, value) if is_secret(name, value) and not value.startswith(_DIGEST) else value)
        for name, value in env
    )


def to_export(name: str, value: str) -> str:
    """The value for an exported matrix file. What stands for a secret has the same digest as the secret."""
    return _EXPORTED + digest(name, value).removeprefix(_DIGEST) if is_secret(name, value) else value


def to_show(recorded: Mapping[str, str]) -> dict[str, str]:
    """A result's variables as a table has them, with neither secrets nor their digests."""
    return {name: WITHHELD if is_secret(name, value) else value for name, value in recorded.items()}


def are_same(recorded: Mapping[str, str], env: Mapping[str, str]) -> bool:
    """Whether a result was made with these variables. An older result holds its secrets themselves."""
    return recorded.keys() == env.keys() and all(
        value == (digest(name, env[name]) if value.startswith(_DIGEST) else env[name])
        for name, value in recorded.items()
    )


@functools.cache
def digest(name: str, value: str) -> str:
    """Slow, to make guessing costly. The salt is not random, so that all hosts' results need one digest."""
    if value.startswith(_EXPORTED):
        return _DIGEST + value.removeprefix(_EXPORTED)
    salt = f"knowngood [smoke] env {name}".encode()
    data = value.encode(errors="surrogatepass")
    return _DIGEST + hashlib.scrypt(data, salt=salt, n=1 << 15, r=8, p=1, maxmem=64 << 20, dklen=16).hex()

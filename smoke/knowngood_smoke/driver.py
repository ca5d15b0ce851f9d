"""Asks the NVIDIA driver directly, since torch does not tell no GPU from no driver or an old one."""

import ctypes
from typing import List, NamedTuple, Tuple

from knowngood_smoke.outcomes import Problem

_STUB, _NO_DEVICE = 34, 100
_MAJOR, _MINOR = 75, 76


class Gpu(NamedTuple):
    name: str
    sm: str


class Driver(NamedTuple):
    cuda: Tuple[int, int]
    """The newest CUDA that it supports."""
    gpus: List[Gpu]


def query() -> Driver:
    """The driver's CUDA and GPUs. This initializes it, so a process that will fork must not call it."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Problem("not-run", "no NVIDIA driver is visible here") from None

    def call(function: str, *arguments: object) -> None:
        code = getattr(library, function)(*arguments)
        if code in (_STUB, _NO_DEVICE):
            raise Problem("not-run", "no GPU is visible here")
        if code:
            text = ctypes.c_char_p()
            library.cuGetErrorString(code, ctypes.byref(text))
            said = (text.value or b"unknown error").decode(errors="replace")
            raise Problem("error", f"the NVIDIA driver does not work: {function} gave error {code} ({said})")

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    call("cuInit", 0)
    version = number("cuDriverGetVersion")
    gpus = []
    for index in range(number("cuDeviceGetCount")):
        device, name = number("cuDeviceGet", index), ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (number("cuDeviceGetAttribute", part, device) for part in (_MAJOR, _MINOR))
        gpus.append(Gpu(name.value.decode(errors="replace"), f"{major}.{minor}"))
    return Driver((version // 1000, version % 1000 // 10), gpus)


if __name__ == "__main__":
    try:
        print(len(query().gpus))
    except Problem as problem:
        # Count a broken driver as one GPU, so that the gpu level runs and reports it.
        print(1 if problem.status == "error" else 0)

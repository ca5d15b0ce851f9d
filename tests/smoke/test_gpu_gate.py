"""Which GPUs the suite agrees to judge. The drivers and binaries here are made up."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from knowngood_smoke import fatbin, gpu
from knowngood_smoke.driver import Gpu
from knowngood_smoke.outcomes import Problem

KERNELS = {"torch": {"sm": ["7.0", "8.0", "12.0"], "ptx": []}, "mmcv": {"sm": ["8.0"], "ptx": ["8.6"]}}
DRIVER = """
#include <string.h>
int cuInit(int flags) { return STATUS; }
int cuGetErrorString(int code, const char **text) { *text = "mismatch"; return 0; }
int cuDriverGetVersion(int *version) { *version = 12020; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, device ? "B" : "A"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : device; return 0; }
"""


@pytest.fixture
def compile_library(tmp_path, missing):
    if not shutil.which("cc"):
        missing("no C compiler")

    def build(name, source, *flags):
        command = ["cc", "-shared", "-fPIC", "-o", tmp_path / name, "-x", "c", "-", "-x", "none", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    return build


def python(code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("sm", "supported", "jit"), [("8.0", (12, 1), False), ("8.9", (12, 0), False), ("12.0", (12, 8), True)]
)
def test_a_gpu_is_served_by_its_own_major_version_or_by_ptx(sm, supported, jit):
    assert gpu.needs_jit(Gpu("X", sm), supported, (12, 1), KERNELS) is jit


@pytest.mark.parametrize(
    ("sm", "supported", "toolkit", "reason"),
    [
        ("8.0", (11, 8), (12, 1), "the driver is too old: it supports CUDA 11.8 and torch is built for 12.1"),
        ("8.0", (10, 1), (10, 2), "the driver is too old"),
        ("12.0", (12, 0), (12, 1), "and mmcv has only PTX for X (sm_120)"),
        ("9.0", (12, 1), (12, 1), "torch has no kernels for X (sm_90); it has 7.0, 8.0, 12.0"),
        ("7.5", (12, 1), (12, 1), "mmcv has no kernels for X (sm_75)"),
    ],
)
def test_a_gpu_that_cannot_be_served_is_not_run(sm, supported, toolkit, reason):
    with pytest.raises(Problem) as raised:
        gpu.needs_jit(Gpu("X", sm), supported, toolkit, KERNELS)
    assert raised.value.status == "not-run"
    assert reason in raised.value.reason


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (0, "Driver(cuda=(12, 2), gpus=[Gpu(name='A', sm='8.0'), Gpu(name='B', sm='8.1')])"),
        (100, "not-run no GPU is visible here"),
        (803, "error the NVIDIA driver does not work: cuInit gave error 803 (mismatch)"),
    ],
)
def test_the_driver_is_asked_directly(compile_library, status, answer):
    library = compile_library("libcuda.so.1", DRIVER, f"-DSTATUS={status}")
    code = (
        "from knowngood_smoke.driver import *\ntry: print(query())\nexcept Problem as p: print(p.status, p)"
    )
    assert python(code, LD_LIBRARY_PATH=str(library.parent)).strip() == answer


def test_fatbin_headers_are_read_across_padding(compile_library):
    def container(*entries):
        body = b"".join(
            struct.pack("<HHIQ12xI32x", kind, 257, 64, 24, sm) + bytes(24) for kind, sm in entries
        )
        return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body

    data = container((2, 86), (2, 120)) + bytes(8) + container((2, 70), (1, 86))
    source = f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{",".join(map(str, data))}}};'
    library = compile_library("ops.so", source)
    assert fatbin.architectures(library) == {"sm": ["7.0", "8.6", "12.0"], "ptx": ["8.6"]}
    for size in (0, 40, 5000):
        library.write_bytes(library.read_bytes()[:size] if size < 5000 else b"not ELF" * size)
        assert fatbin.architectures(library) == {"sm": [], "ptx": []}


def test_a_missing_library_is_named_and_the_drivers_is_not(compile_library, tmp_path):
    (tmp_path / "mmcv" / "ops").mkdir(parents=True)
    (tmp_path / "mmcv" / "__init__.py").touch()
    names = ["libcudart.so.10.2", "libcuda.so.1", "libnear.so"]
    needed = [compile_library(name, "", f"-Wl,-soname,{name}") for name in names]
    compile_library("mmcv/_ext.so", "", "-Wl,--no-as-needed,-rpath,$ORIGIN", *needed)
    needed[2].rename(tmp_path / "mmcv" / "libnear.so")
    code = (
        "from knowngood_smoke import static; print(static.unresolved(), static.facts(None, {})['mmcv_ops'])"
    )
    assert python(code, PYTHONPATH=str(tmp_path)).strip() == "['libcudart.so.10.2'] cpu"
    (tmp_path / "mmcv" / "ops").rmdir()  # As before 1.0, when there were no ops to lack CUDA kernels.
    assert python(code, PYTHONPATH=str(tmp_path)).strip().endswith(" None")


LAUNCHER = """import os, sys
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
os.execv(sys.executable, [sys.executable, *sys.argv[sys.argv.index("-m") :]])
"""
IMPATIENT = """from knowngood_smoke import __main__, supervisor
supervisor._START_LIMIT, supervisor._GPU_START_LIMIT = {}, 10
__main__.main()
"""
PTX, NATIVE = "sm_70 compute_70", "sm_80"


@pytest.fixture
def slow_gpu(compile_library, tmp_path):
    """The suite's report at the gpu level, with real processes around a stand-in for torch and the driver."""
    compile_library("libcuda.so.1", DRIVER, "-DSTATUS=0")
    for folder in ("torch/distributed", "cache"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "inside" / "slow_torch.py", tmp_path / "torch" / "__init__.py")
    (tmp_path / "torch" / "version.py").write_text("__version__ = '1.4.0'\ncuda = '10.1'\n")
    (tmp_path / "torch" / "distributed" / "launch.py").write_text(LAUNCHER)

    def run(check, command="pass", start_limit=60, **env):
        own = [{"name": "mine", "revision": "1", "command": [sys.executable, "-c", command]}]
        options = [
            "--level=gpu",
            "--json",
            "--timeout=3",
            f"--only={check}",
            f"--user-checks={json.dumps(own)}",
        ]
        env |= {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_CACHE_PATH": str(tmp_path / "cache")}
        env["PYTHONPATH"] = f"{tmp_path}:{Path(gpu.__file__).parents[1]}"
        program = [sys.executable, "-c", IMPATIENT.format(start_limit), *options]
        done = subprocess.run(program, env=os.environ | env, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run


def test_a_gpu_that_is_served_is_initialized_and_named(slow_gpu):
    report = slow_gpu("mine", ARCHS=PTX)
    assert (report["problem"], report["devices"]) == (None, [{"rank": 0, "name": "A", "sm": "8.0"}])
    assert report["checks"][0]["ranks"][0]["status"] == "passed"


@pytest.mark.parametrize(
    ("check", "options", "step"),
    [
        ("matmul", {"SLOW_AT": "ones"}, "the start"),
        ("matmul", {"SLOW_AT": "mm", "start_limit": 1}, "the start"),
        ("matmul", {"SLOW_AT": "manual_seed", "COMPILING": "1"}, "matmul"),
        ("mine", {"command": "import torch; torch.stall()", "COMPILING": "1"}, "mine"),
    ],
)
def test_time_that_runs_out_while_ptx_is_compiled_is_an_error(slow_gpu, check, options, step):
    report = slow_gpu(check, ARCHS=PTX, **options)
    assert (report["problem"]["status"], report["checks"]) == ("error", [])
    assert report["problem"]["reason"].endswith(f"compiling PTX for this GPU when {step} ran out of time")


@pytest.mark.parametrize("env", [{"ARCHS": PTX}, {"ARCHS": NATIVE, "COMPILING": "1"}])
def test_a_check_that_hangs_has_still_failed(slow_gpu, env):
    report = slow_gpu("matmul", SLOW_AT="manual_seed", **env)
    (rank,) = report["checks"][0]["ranks"]
    assert (report["problem"], rank["status"]) == (None, "failed") and "timed out" in rank["detail"]


def test_a_first_kernel_that_hangs_with_no_ptx_to_compile_has_failed(slow_gpu):
    problem = slow_gpu("matmul", ARCHS=NATIVE, SLOW_AT="ones")["problem"]
    assert problem["status"] == "failed" and "torch did not start: timed out" in problem["reason"]

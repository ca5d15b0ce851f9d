"""The scripts of mmcv's compile hook, run on the host."""

import importlib
from pathlib import Path

import pytest

import knowngood.facts

# No nvcc that is older than -MD can be had, so g++ plays it.
NVCC = """#!/bin/sh
case "$*" in
    --version) echo "Cuda compilation tools, release {release}, V{release}.89"; exit ;;
    *-MD*) [ {release} = 10.2 ] || {{ echo "nvcc fatal   : Unknown option 'MD'"; exit 1; }} ;;
esac
exec g++ -x c++ "$@"
"""


@pytest.fixture(autouse=True)
def importable_scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(knowngood.facts.__file__).parent / "packages/mmcv/compile")


@pytest.mark.parametrize(("release", "for_one_python"), [("9.2", True), ("10.1", True), ("10.2", False)])
def test_an_old_nvcc_compiles_and_an_object_is_shared_only_if_its_headers_are_known(
    tmp_path, monkeypatch, release, for_one_python
):
    script = importlib.import_module("mmcv_compile")
    monkeypatch.setattr(script, "BUILD", tmp_path)
    monkeypatch.setattr(script, "dependencies_hash", lambda flags: "")
    (tmp_path / "nvcc").write_text(NVCC.format(release=release))
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "op.cu").write_text("int one() { return 1; }")
    compiler, unit = (
        script.Compiler(tmp_path),
        script.Unit((f"{tmp_path}/nvcc", "-c"), (f"{tmp_path}/op.cu",)),
    )
    (made,) = compiler.compile(unit)
    assert Path(made) == compiler.slots(unit)[for_one_python]
    assert Path(made).read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("other", "together"),
    [
        ("int g() { return 2; }", True),
        ("int g() { return helper(2); }", False),
        ("int f(int x = 1);", False),
        ("#define min(a, b) a\nint g();", False),
        ("using namespace std;\nint g();", False),
        ("namespace { int n; }", False),
        ('#include "local.hpp"\nint g();', False),
        ("template <typename T, int N> T f(T x) { return x; }", False),
    ],
)
def test_files_share_a_unit_only_if_neither_can_change_the_other(other, together):
    units = importlib.import_module("mmcv_units")
    one = '#include "pytorch_cpp_helper.hpp"\nstatic int helper(long) { return 1; }\nint f();'
    assert (units.group({"a.cpp": one, "b.cpp": other}) == [["a.cpp", "b.cpp"]]) == together


HEADERS = {
    "common.hpp": "#include <ATen/ATen.h>\n#define DIVUP(m, n) ((m + n - 1) / n)\nint blocks(int n);",
    "one.cuh": "#define TILE 32\nenum Mode { SUM, MAX };\nconst int width = 8;\n"
    "namespace { template <typename T> struct Point { T x; }; }\n"
    "template <typename T> __device__ T area(T side) { T local = side; return local; }",
    "one.cu": '#include "common.hpp"\n#include "one.cuh"\n#define EACH(x) x\n#undef EACH\n'
    "void one() { area(DIVUP(TILE, width)); min(1, 2); }",
}


def cuda_units(folder, **files):
    for name, code in (HEADERS | {f"{name}.cu": code for name, code in files.items()}).items():
        (folder / name).write_text(code)
    sources = importlib.import_module("mmcv_cuda_units").Sources([str(folder)])
    units = sources.group(sorted(map(str, folder.glob("*.cu"))))
    return [[Path(path).stem for path in unit] for unit in units]


@pytest.mark.parametrize(
    ("other", "together"),
    [
        ("__global__ void other(int local, int side) { blocks(local); }", True),
        ('void other(Box b) { b.area(); at::area(); /* area */ puts("area"); }', True),
        ("#define DIVUP(m, n) ((m + n - 1) / n)", True),
        ("#define EACH(y) y, y\n#undef EACH", True),
        ('#include "one.cuh"\nvoid other() { area(TILE); }', True),
        ("#define DIVUP(m, n) (m / n)", False),
        ("void other() { int TILE; }", False),
        ("void other() { EACH(1); }", False),
        ("void other() { int n = MAX; }", False),
        ("const int width = 16;", False),
        ("struct Point { float x; };", False),
        ("__device__ float area(float side) { return 0; }", False),
        ("namespace ns { __device__ int min(int a, int b) { return a; } }", False),
        ("#ifdef NEVER\n#define min max\n#endif", False),
    ],
)
def test_cuda_files_share_a_unit_only_if_neither_mentions_what_the_other_brings(tmp_path, other, together):
    assert len(cuda_units(tmp_path, other=f'#include "common.hpp"\n{other}')) == (1 if together else 2)


@pytest.mark.parametrize("leak", ["using namespace at;", "float2 operator*(float2 a, float b);"])
def test_a_cuda_file_that_changes_all_code_after_it_is_the_last_of_its_unit(tmp_path, leak):
    assert cuda_units(tmp_path, a=leak) == [["one", "a"]]
    assert len(cuda_units(tmp_path, a=leak, b=leak)) == 2


def test_cuda_units_are_balanced_and_hold_each_file_once(tmp_path):
    files = {f"op{n}": f"void op{n}() {{ {'work();' * 10} }}" for n in range(8)}
    files |= {f"clash{n}": "struct Point {};" for n in range(2)}
    units = cuda_units(tmp_path, **files)
    assert sorted(name for unit in units for name in unit) == sorted(["one", *files])
    assert sorted(map(len, units)) == [1, 5, 5]  # The largest file takes no company that fits elsewhere.


@pytest.mark.parametrize(("needs", "holds"), [("1", b"light"), ("ONLY_IN_THE_REAL_ONE", b"whole")])
def test_a_file_gets_torchs_whole_header_only_if_it_needs_it(tmp_path, monkeypatch, needs, holds):
    script = importlib.import_module("mmcv_compile")
    monkeypatch.setattr(script, "BUILD", tmp_path / "build")
    monkeypatch.setattr(script, "LINKS", {})
    monkeypatch.setattr(script, "dependencies_hash", lambda flags: "")
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/types.h").write_text('#define WHICH "light"')
    (tmp_path / "torch/script.h").write_text('#define WHICH "whole"\n#define ONLY_IN_THE_REAL_ONE 1')
    (tmp_path / "op.cpp").write_text(f"#include <torch/script.h>\nchar a[] = WHICH; int n = {needs};")
    command = ["g++", f"-I{tmp_path}", "-c", f"{tmp_path}/op.cpp", "-o", "op.o"]
    (made,) = script.compile_all([command], tmp_path)
    assert holds + b"\0" in Path(made).read_bytes()


def test_only_the_bindings_are_optimised_less(tmp_path, monkeypatch):
    script = importlib.import_module("mmcv_compile")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pybind").mkdir()
    files = ("pybind/nms.cpp", "pybind/pybind.cpp", "pybind/nms.cu")
    for name in files:
        (tmp_path / name).write_text("int f();")
    units = script.plan_units([["cc", "-O2", "-c", name, "-o", "out.o"] for name in files])
    levels = {script.names(it): [flag for flag in it.flags if flag.startswith("-O")][-1] for it in units}
    assert levels == {"nms.cpp": "-O2", "pybind.cpp": "-O1", "nms.cu": "-O2"}

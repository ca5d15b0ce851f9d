import json
from pathlib import Path

import pytest
import tomli

from knowngood.importer.reports.environment import read_environment

SAMPLES = Path(__file__).parent / "samples" / "environments"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
EXCERPTS = tomli.loads((SAMPLES.parent / "excerpts.toml").read_text(encoding="utf-8"))["report"]
KEYS = ("python", "torch", "torchvision", "cuda", "mmcv", "gpu")
PROSE = (
    "It broke after I read that torch 2.1 or later needs mmcv>=2.0.0. My CUDA is 12.4.\n```\n{}\n```\nThanks!"
)
FORMS = {
    "plain": str.encode,
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "flattened": lambda text: text.replace("\n", " ").encode(),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.splitlines()).encode(),
    "stamped": lambda text: "".join(f"2024-01-02 10:00:00 {line}\n" for line in text.splitlines()).encode(),
    "in prose": lambda text: PROSE.format(text).encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPECTED)
def test_samples(knowngood, tmp_path, name, form):
    (tmp_path / "report").write_bytes(FORMS[form]((SAMPLES / name).read_text()))
    done = knowngood("import", "--json", "report")
    said = json.loads(done.out)
    assert list(said) == [*KEYS, "packages"]
    assert {key: said[key] for key in KEYS} == EXPECTED[name]
    assert done.err == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_report_cut_anywhere_gives_no_wrong_value(name):
    text = (SAMPLES / name).read_text()
    for end in range(1, len(text), 3):
        found = read_environment(text[:end])
        for key, right in EXPECTED[name].items():
            value = getattr(found, key)
            assert value is None or (right or "").startswith(value), (key, text[:end][-40:])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "OrderedDict([('sys.platform', 'linux'), ('Python', '3.7.16 (default, Jan 17 "
            "2023) [GCC 11.2.0]'), "
            "('numpy_random_seed', 2147483648), ('GPU 0,1', 'NVIDIA GeForce RTX 4090'), ('NVCC', 'Cuda "
            "compilation tools, release 12.0, V12.0.140'), ('PyTorch', '1.13.0+cu116'), ('TorchVision', "
            "'0.14.0+cu116'), ('MMCV', '2.0.1'), ('MMCV CUDA Compiler', '11.8')])",
            ("3.7.16", "1.13.0", "0.14.0", "11.6", "2.0.1", "NVIDIA GeForce RTX 4090"),
        ),
        (
            "{'Python': '3.12.3 (main)', 'GPU 0': 'NVIDIA H20', 'PyTorch': '2.5.0', "
            "'PyTorch compiling details': "
            "'PyTorch built with:\\n  - CUDA Runtime 11.8\\n'}",
            ("3.12.3", "2.5.0", None, "11.8", None, "NVIDIA H20"),
        ),
        (
            "Python                  3.8.8 (default)\nCUDA compiler           CUDA 11.2\n"
            "PyTorch                 1.8.0 @/e/torch\nGPU 0,1           GeForce RTX 3090 (arch=8.6)\n"
            "torchvision             0.9.0 @/e/torchvision\ntorchvision arch flags  3.5, 5.0\n",
            ("3.8.8", "1.8.0", "0.9.0", None, None, "GeForce RTX 3090"),
        ),
        (
            "PyTorch version: 2.1.0a0+32f93b1\nCUDA used to build PyTorch: Could not collect\n"
            "CUDA runtime version: 12.2.140\nGPU models and configuration: NVIDIA A10G\n",
            (None, "2.1.0a0", None, None, None, "NVIDIA A10G"),
        ),
        (
            "PyTorch version: 2.1.2+rocm5.6\nCUDA used to build PyTorch: None\nROCM used "
            "to build PyTorch: 5.6\n",
            (None, "2.1.2", None, None, None, None),
        ),
        (
            "dependencies:\n  - python=3.8\n  - pytorch::pytorch=1.12.1\n  - cudatoolkit=11.3\n  - pip:\n"
            "    - mmcv-full==1.6.0\n    - pytorch-lightning==1.9.0\n",
            ("3.8", "1.12.1", None, "11.3", "1.6.0", None),
        ),
        (
            "cudatoolkit   10.2.89   hfd86e86_1\npytorch   1.10.1   py3.8_cuda11.3_cudnn8.2.0_0   pytorch\n"
            "python   3.8.13   h12debd9_0\npython-dateutil   2.8.2   "
            "pypi_0\nopencv-python   4.8.0.74   pypi_0\n",
            ("3.8.13", "1.10.1", None, "11.3", None, None),
        ),
        (
            "cudatoolkit=11.3.1=h2bc3f7f_2\ntorch=2.0.1=pypi_0\n",
            (None, "2.0.1", None, None, None, None),
        ),
        (
            "--extra-index-url https://download.pytorch.org/whl/cu118\n# torch==1.9.0\ntorch==2.0.1\n"
            'torchvision>=0.15\nmmcv==2.0.*\nnumpy==1.24.4; python_version == "3.8"\n',
            (None, "2.0.1", None, "11.8", None, None),
        ),
        (
            "torch @ https://download.pytorch.org/whl/cu113/torch-1.12.1%2Bcu113-cp38-cp38-linux_x86_64.whl\n"
            "torch-scatter==2.0.9\ntorchvision @ file:///tmp/work\n",
            (None, "1.12.1", None, "11.3", None, None),
        ),
        (
            "I'm using\n- mmcv==1.3.14\n- torch == 1.9.1 + cu102\n- python == 3.8.10\nGPU "
            ": GeForce RTX 3080\n",
            ("3.8.10", "1.9.1", None, "10.2", "1.3.14", "GeForce RTX 3080"),
        ),
        (
            "| NVIDIA-SMI 470.199.02   Driver Version: 470.199.02   CUDA Version: 11.4     |\n"
            "|   0  Tesla K80           Off  | 00000000:84:00.0 Off |\n>>> torch.__version__\n'1.7.1'\n",
            (None, "1.7.1", None, None, None, "Tesla K80"),
        ),
        (
            "Weights only load failed. In PyTorch 2.6, we changed the default.\n"
            'File "/e/lib/python3.9/site-packages/torch/a.py"\n'
            "ERROR: No matching distribution found for torch==1.11.0+cu113\nI have mmcv "
            "1.7.0, or was it mmcv 1.6.0?",
            ("3.9", None, None, None, None, None),
        ),
        (
            "Python: 3.12.3\nPyTorch: 2.9.0a0+50eac81\n  CUDA: 13.0\n  HIP: N/A\n  XPU: N/A\n",
            ("3.12.3", "2.9.0a0", None, "13.0", None, None),
        ),
        (
            "- PyTorch version (accelerator?): 2.7.1 (CUDA)\n- Accelerator: NVIDIA L4, 23034 MiB\n",
            (None, "2.7.1", None, None, None, "NVIDIA L4"),
        ),
        (
            "torch version ........ 2.1.2\ntorch cuda version ... 11.8\nnvcc version ......... 12.2\n"
            "deepspeed wheel compiled w. ...... torch 2.0, cuda 11.7\n",
            (None, "2.1.2", None, "11.8", None, None),
        ),
        (
            "deepspeed wheel compiled w. ...... torch 2.0, cuda 11.7\nRequired torch version: 2.1\n"
            "Downloading torch-2.4.0-cp310-cp310-manylinux1_x86_64.whl\nIt needs an A100 or newer.\n"
            "  at /src/cuda11.2/kernel.cu:12 and torch/nn/functional.py:2.5\n",
            (None, None, None, None, None, None),
        ),
        ("It works on an A100, but not on my RTX 4090.\nPython: 3.8", ("3.8", None, None, None, None, None)),
        (
            'File "C:\\Python310\\Lib\\site-packages\\mmcv_full-1.7.0-py3.10-win-amd64.egg\\mmcv\\a.py"',
            ("3.10", None, None, None, "1.7.0", None),
        ),
    ],
)
def test_other_forms(text, expected):
    found = read_environment(text)
    assert tuple(getattr(found, key) for key in KEYS) == expected


@pytest.mark.parametrize("form", ["plain", "utf-16", "quoted"])
@pytest.mark.parametrize("excerpt", EXCERPTS, ids=lambda excerpt: excerpt["source"])
def test_excerpts(knowngood, tmp_path, excerpt, form):
    (tmp_path / "report").write_bytes(FORMS[form](excerpt["text"]))
    said = json.loads(knowngood("import", "--json", "report").out)
    assert {key: said[key] for key in KEYS if said[key]} == excerpt["right"]


def test_the_reporting_librarys_own_version_is_read():
    assert read_environment((SAMPLES / "ds-report.txt").read_text()).packages == {"deepspeed": "0.15.5"}
    found = read_environment("- `diffusers` version: 0.4.0.dev0\n- Huggingface_hub version: 0.10.0\n")
    assert found.packages == {"diffusers": "0.4.0.dev0", "huggingface-hub": "0.10.0"}


@pytest.mark.parametrize("flags", [(), ("--json",)])
@pytest.mark.parametrize(
    "said",
    ["torch 0.0", "torch 11.3", "torch 1.71", "torch 9.1.0", "torchvision 1.8.0", "python 3.1", "mmcv 11.1"],
)
def test_a_number_that_is_no_version_is_refused(knowngood, tmp_path, said, flags):
    (tmp_path / "report").write_text(f"{said}\n")
    done = knowngood("import", *flags, "report")
    assert (done.code, done.out) == (2, "")
    assert f"{said}, which is no version of it" in done.err


def test_a_number_that_is_no_version_hides_no_real_one():
    found = read_environment("PyTorch: 11.3\ntorch==1.12.1\nCUDA used to build PyTorch: 0.0\n")
    assert (found.torch, found.cuda, found.doubts) == ("1.12.1", None, ())


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("torch 2.1 + cu118 on a 4090", {"torch": "2.1", "cuda": "11.8", "gpu": "4090"}),
        ("2 x 3090, torch=1.13.1, py3.8", {"python": "3.8", "torch": "1.13.1", "gpu": "3090"}),
        ("It stops on 3090 steps with 2080 images of 1080x1920, in conda activate py38 ", {}),
        ("on an L4 GPU, torch==2.3.0, Python 3.11.x", {"python": "3.11", "torch": "2.3.0", "gpu": "L4"}),
        ("pytorch 1.10 (py3.8_cuda11.3_cudnn8.2.0_0)", {"torch": "1.10", "cuda": "11.3"}),
        ("PyTorch: 2.0.1 CPU only", {"torch": "2.0.1", "cuda": "cpu"}),
        ("I upgraded to torch 2.6.0, and I am on Python 3.12.", {"python": "3.12", "torch": "2.6.0"}),
        ("pip install torch==1.9.0 -f https://example.org/whl/cu111/", {"torch": "1.9.0", "cuda": "11.1"}),
        (">>> torch.cuda.get_device_name(0)\n'NVIDIA A10'\n", {"gpu": "NVIDIA A10"}),
        ("In [2]: torch.__version__\nOut[2]: '1.9.0'\n", {"torch": "1.9.0"}),
        (
            "Torch 2.1.2\nTorch backend: nVidia CUDA 11.8\nTorch detected GPU: NVIDIA L4 VRAM 22700\n",
            {"torch": "2.1.2", "cuda": "11.8", "gpu": "NVIDIA L4"},
        ),
        (
            "torch 2.1.0\nnvidia-cuda-runtime-cu11 11.7.99\nnvidia-cuda-runtime-cu12 12.1.105\n",
            {"torch": "2.1.0"},
        ),
    ],
)
def test_as_people_type_it(text, right):
    found = read_environment(text)
    assert {key: getattr(found, key) for key in KEYS if getattr(found, key)} == right


@pytest.mark.parametrize(
    "excerpt", [it for it in EXCERPTS if "assumed_cuda" in it], ids=lambda it: it["source"]
)
def test_the_matrix_assumes_a_typed_cuda_and_says_so(knowngood, tmp_path, excerpt):
    (tmp_path / "report").write_text(excerpt["text"], encoding="utf-8")
    done = knowngood("import", "report")
    assert tomli.loads(done.out)["matrix"][0]["cuda"] == excerpt["assumed_cuda"]
    assert f"whose CUDA {excerpt['assumed_cuda']} is" in done.err


@pytest.mark.parametrize(
    "said", ["CUDA: 12.4", "| NVIDIA-SMI 520.61.05   Driver Version: 520.61.05   CUDA Version: 11.8 |"]
)
def test_the_systems_cuda_is_not_assumed(knowngood, tmp_path, said):
    (tmp_path / "report").write_text(f"torch: 2.0.1\n{said}\n")
    assert "cuda" not in tomli.loads(knowngood("import", "report").out)["matrix"][0]

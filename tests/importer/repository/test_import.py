import json
import subprocess
import sys

import pytest

from importer.repository.checkouts import SETUP, readme
from knowngood.matrix.plan import load_plan

EXTENSION = SETUP.format("my_ops", "ext_modules=[CUDAExtension('my_ops._C', ['a.cu'])]")


def run_check(matrix, folder, tmp_path):
    """In a folder that holds only what the check names."""
    check, place = matrix["smoke"]["check"][0], tmp_path / "mounted"
    place.mkdir(exist_ok=True)
    named = check.get("files", [])
    for name in [each.name for each in folder.iterdir()] if named == ["."] else named:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).symlink_to(folder / name)
    return subprocess.run([sys.executable, *check["command"][1:]], cwd=place, capture_output=True, text=True)


def test_the_command_works_although_the_shell_empties_the_matrix_first(imported, folder):
    imported({"requirements.txt": "torch\ntimm\n"})
    command = [sys.executable, "-m", "knowngood", "import", "."]
    with (folder / "matrix.toml").open("wb") as out:
        notes = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, cwd=folder, check=True).stderr
    (cell,) = load_plan(folder / "matrix.toml").cells
    assert cell.id == "py3.10-torch2.0.1-cu117-asof.20230601"
    assert [need.name for need in cell.project.needs] == ["timm"]
    assert b"the newest on 2023-06-01" in notes
    said = json.loads(subprocess.run([*command, "--json"], capture_output=True, cwd=folder).stdout)
    assert (said["torch"], said["cuda"], said["packages"]) == ("2.0.1", "11.7", {})


def test_a_folder_with_nothing_to_read_is_refused(knowngood, tmp_path):
    (tmp_path / "empty").mkdir()
    done = knowngood("import", "empty")
    assert (done.code, done.out) == (2, "")
    assert "has no Python code" in done.err


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"requirements.txt": "torch<1.9"}, ("3.8", "1.8.1", None)),
        ({"requirements.txt": "torch>=2.6.0"}, ("3.10", "2.6.0", None)),
        ({"requirements.txt": "torch==1.12.1+cu113"}, ("3.9", "1.12.1", "11.3")),
        ({"requirements.txt": "torchvision==0.11.2"}, ("3.9", "1.10.1", None)),
        ({"requirements.txt": "torch==0.4.1"}, ("3.7", "1.1.0", None)),
        ({"requirements.txt": "mmcv-full==1.7.0"}, ("3.10", "1.13.1", None)),
        ({"README.md": readme("mim install mmcv-full mmdet\\<3")}, ("3.10", "1.13.1", None)),
        ({"requirements.txt": "torch", ".python-version": "3.7.4"}, ("3.7", "1.13.1", None)),
        (
            {"Dockerfile": 'ARG T="1.9.0"\nFROM pytorch/pytorch:${T}-cuda11.1'},
            ("3.8", "1.9.0", "11.1"),
        ),
        (
            {"environment.yml": "dependencies:\n- python=3.10\n- main::pytorch=1.12\n- cudatoolkit=11.6.0"},
            ("3.10", "1.12.1", "11.6"),
        ),
        (
            {
                "INSTALL.md": readme(
                    "conda create -n a python=3.7",
                    "conda install pytorch==1.7.1 \\",
                    " cudatoolkit=11.0 -c pytorch",
                )
            },
            ("3.7", "1.7.1", "11.0"),
        ),
        (
            {"README.rst": "Install\n-------\n\n.. code:: sh\n\n   $ pip install torch==1.11.0\n"},
            ("3.9", "1.11.0", None),
        ),
    ],
)
def test_the_runtime(imported, files, expected):
    matrix, _ = imported(files)
    assert (matrix["python"], matrix["torch"], matrix.get("cuda")) == expected


def test_conflicts_name_both_places(imported):
    matrix, notes = imported(
        {
            "requirements.txt": "torch==1.13.1\ntimm>=0.9\neinops",
            "README.md": readme("pip install torch==1.8.0 timm==0.4.5 einops==0.6"),
        }
    )
    assert (matrix["torch"], matrix["packages"]) == ("1.13.1", {"timm": ">=0.9", "einops": "===0.6"})
    assert "Conflict: README.md:6 has torch==1.8.0, but the cell has torch 1.13.1" in notes
    assert "README.md:6 has timm==0.4.5; timm>=0.9 is taken, from requirements.txt:2" in notes


def test_pypi_builds(imported):
    lines = readme("pip install torch==1.12.1+cu113 ops -f https://example.org/wheels.html")
    matrix, notes = imported({"README.md": lines}, pypi_builds=True)
    assert (matrix["ops"], matrix.get("cuda"), matrix.get("wheel_indexes")) == ("cpu", None, None)
    assert "has CUDA 11.3" in notes
    assert "example.org/wheels.html" in notes


def test_install_commands(imported):
    text = readme(
        "git clone https://example.org/me/net.git && cd net",
        "pip install -r requirements/gpu.txt 'ray[tune]>=2' ops -f https://example.org/wheels.html",
        "sudo apt-get install -y ffmpeg vim",
        "git clone https://example.org/other/tool.git",
        "cd tool; git checkout v1.2",
        "FAST=1 MAX_JOBS=4 python setup.py install",
        "cd .. && pip install -e .[train] flash==${VERSION}",
    )
    text += "On a Mac, run:\n```\npip install mlx\n```\n## Demo\nRun `pip install gradio`.\n"
    setup = SETUP.format("net", "extras_require={'train': ['wandb']}")
    files = {
        "README.md": text,
        "setup.py": setup,
        "requirements/gpu.txt": "torch",
        "requirements/dev.txt": "",
    }
    matrix, notes = imported(files)
    assert matrix["requirements"] == ["requirements/gpu.txt"]
    assert matrix["packages"] == {"ray[tune]": ">=2", "ops": "*"}
    assert (matrix["apt"], matrix["wheel_indexes"]) == (["ffmpeg"], ["https://example.org/wheels.html"])
    assert matrix["package"] == {
        "net": {"path": ".", "extras": ["train"]},
        "tool": {"git": "https://example.org/other/tool.git", "rev": "v1.2", "env": {"FAST": "1"}},
    }
    for left_out in ("vim", "mlx", "gradio", "flash==${VERSION}", "requirements/dev.txt", "MAX_JOBS"):
        assert left_out in notes


def test_a_repository_whose_package_has_another_name(imported):
    text = readme("pip install git+https://example.org/mmdetection.git@v2.28.2")
    assert list(imported({"README.md": text})[0]["package"]) == ["mmdet"]


def test_mmcv_from_git_is_its_release(imported):
    matrix, notes = imported({"README.md": readme("pip install git+https://example.org/mmcv.git@v1.4.0")})
    assert (matrix["mmcv"], "package" in matrix) == ("1.4.0", False)
    assert "in place of https://example.org/mmcv.git" in notes


def test_a_conda_export(imported):
    lines = [
        "_libgcc_mutex=0.1=main",
        "zlib=1.2.13=h5eee18b_0",
        "oddlib=1.0=h5eee18b_0",
        "opencv=4.6",
        "python=3.9.1",
    ]
    lines += ["numpy=1.23.5=py39h14f4228_0", "scipy>=1.5,<=1.9", "pip:\n  - -r more.txt\n  - timm==0.6.5"]
    matrix, notes = imported({"environment.yml": "dependencies:\n- " + "\n- ".join(lines), "more.txt": "six"})
    assert matrix["packages"] == {
        "opencv-python": "==4.6.*",
        "numpy": "===1.23.5",
        "scipy": "<=1.9,>=1.5",
        "timm": "===0.6.5",
    }
    assert matrix["requirements"] == ["more.txt"]
    assert all(name in notes for name in ("libgcc_mutex", "zlib", "oddlib"))


def test_a_requirements_file_that_pip_refuses_is_copied(imported):
    matrix, notes = imported({"requirements.txt": "pytorch=1.10.0=py3.8_0\ntimm\nsee the paper\n"})
    assert (matrix["torch"], matrix["packages"], "requirements" in matrix) == ("1.10.0", {"timm": "*"}, False)
    assert "see the paper" in notes


def test_an_application_is_not_built(imported):
    matrix, _ = imported({"pyproject.toml": '[project]\nname = "net"\ndependencies = ["torch==2.0.0"]'})
    assert (matrix["requirements"], matrix["torch"], "package" in matrix) == (
        ["pyproject.toml"],
        "2.0.0",
        False,
    )


def test_extensions_and_submodules(imported):
    modules = "".join(
        f'[submodule "{name}"]\n path = libs/{name}\n url = git@github.com:me/{name}.git\n'
        for name in ("fast-knn", "viewer")
    )
    files = {
        ".gitmodules": modules,
        "README.md": readme("pip install torch"),
        "train.py": "import fast_knn\nimport model",
        "model.py": "import torch",
        "models/ops/functions/__init__.py": "import torch",
        "models/ops/setup.py": EXTENSION,
        "vendor/other/setup.py": SETUP.format("other", ""),
    }
    matrix, notes = imported(files, links=["libs/fast-knn", "libs/viewer"])
    assert matrix["package"] == {
        "my-ops": {"path": "models/ops"},
        "fast-knn": {"git": "https://github.com/me/fast-knn.git", "rev": "a1" * 20},
    }
    assert "libs/viewer is commented out" in notes
    assert "vendor/other" in notes
    assert matrix["smoke"]["check"][0]["command"][-1] == "import model"


def test_a_list_that_names_an_empty_submodule(imported):
    files = {
        ".gitmodules": '[submodule "k"]\n path = libs/knn\n url = https://example.org/knn.git\n',
        "README.md": readme("pip install -r requirements.txt"),
        "requirements.txt": "-r base.txt\nlibs/knn\n-e vendor/other\n",
        "base.txt": "timm",
        "vendor/other/setup.py": SETUP.format("other", ""),
    }
    matrix, _ = imported(files, links=["libs/knn"])
    assert (matrix["requirements"], set(matrix["package"])) == (["base.txt"], {"knn", "other"})


def test_a_matrix_that_the_planner_refuses_is_printed_with_the_reason(knowngood, tmp_path):
    (tmp_path / "setup.py").write_text(SETUP.format("net", ""))
    for number in range(30):
        with (tmp_path / f"{number}.inc").open("wb") as sparse:
            sparse.truncate(19_000_000)
    done = knowngood("import", ".")
    assert (done.code, "[package.net]" in done.out, "exclude" in done.err) == (2, True, True)


@pytest.mark.parametrize(("needed", "status"), [("packaging", 0), ("not_installed", 1)])
@pytest.mark.parametrize("root", ["", "src/"])
def test_the_check_loads_the_projects_code_and_runs_no_script(
    imported, folder, tmp_path, root, needed, status
):
    files = {
        "requirements.txt": "torch",
        "train.py": "from models.net import Net\nraise SystemExit(7)",
        f"{root}models/__init__.py": "",
        f"{root}models/net.py": "from . import layers\nNet = 1",
        f"{root}models/layers.py": "import util",
        f"{root}util.py": f"import {needed}",
    }
    done = run_check(imported(files)[0], folder, tmp_path)
    assert (done.returncode, "No module named 'not_installed'" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize(
    ("arguments", "mounted"),
    [
        ("packages=find_packages()", None),
        ("packages=['net']", ["net"]),
        ("packages=['net'], ext_modules=[CUDAExtension('net._C', [])]", None),
    ],
)
def test_source_is_mounted_only_if_the_wheel_lacks_it_and_never_over_an_extension(
    imported, arguments, mounted
):
    files = {"net/__init__.py": "from net import nn", "net/nn/__init__.py": "import torch"}
    (check,) = imported(files | {"setup.py": SETUP.format("net", arguments)})[0]["smoke"]["check"]
    assert (check["command"][-1], check.get("files")) == ("import net", mounted)


def test_data_beside_the_code_is_not_mounted(imported, folder):
    (folder / "datasets").mkdir(parents=True)
    with (folder / "datasets/images.tar").open("wb") as sparse:
        sparse.truncate(60_000_000)
    matrix, _ = imported({"train.py": "import datasets.coco", "datasets/coco.py": "import torch"}, day=None)
    assert matrix["smoke"]["check"][0]["files"] == ["datasets/coco.py"]


def test_no_check_is_written_that_could_not_fail(imported):
    matrix, notes = imported({"requirements.txt": "torch", "net/__init__.py": "import os"}, day=None)
    assert not matrix.keys() & {"smoke", "resolve_as_of"}
    assert "no check" in notes
    assert "no date" in notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(imported, encoding):
    files = {
        "README.md": readme("pip install \\", "  timm"),
        "requirements.txt": "einops\ntorch==1.13.0\n",
        "environment.yml": "dependencies:\n  - python=3.8\n",
        "Dockerfile": "FROM nvidia/cuda:11.6.2-devel\nRUN apt-get install \\\n  sox\n",
    }
    matrix, _ = imported({name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()})
    assert [matrix[key] for key in ("python", "torch", "cuda", "apt")] == ["3.8", "1.13.0", "11.6", ["sox"]]
    assert matrix["packages"] == {"timm": "*"}


def test_text_stays_text_and_logins_stay_out(imported):
    odd = 'ops "é" \U0001f680 #'
    text = readme("pip install git+https://me:hunter2@example.org/tool.git@v1 'a\x1b\u2028[[exclude]]'")
    matrix, notes = imported({f"{odd}/setup.py": EXTENSION, "README.md": text})
    assert matrix["package"]["my-ops"] == {"path": odd}
    assert "exclude" not in matrix
    assert "hunter2" not in f"{matrix}{notes}"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("environment.yml", "dependencies: [", "environment.yml: it is not valid YAML"),
        ("pyproject.toml", "[project", "pyproject.toml:1: not valid TOML"),
        ("README.md", "pip install a".encode("utf-16-le"), "README.md is not UTF-8"),
        (
            "README.md",
            readme("pip install git+https://example.org/a.git@<tag> -f", "cd " + "a" * 300),
            "a.git",
        ),
        ("requirements.txt", "torch\n-e ./missing", "missing"),
        ("requirements.txt", "torch\n-r gone.txt", "gone.txt"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(imported, name, text, said):
    assert said in imported({"train.py": "import torch", name: text})[1]


def test_an_ngc_image_gives_its_torch_and_python(imported):
    dockerfile = "FROM nvcr.io/nvidia/pytorch:23.05-py3 AS base\nRUN pip install einops\n"
    matrix, notes = imported({"Dockerfile": dockerfile}, day="2024-06-01")
    assert (matrix["torch"], matrix["python"]) == ("2.0.0", "3.10")
    assert "Dockerfile:1 has CUDA 12.1, for which torch 2.0.0 has no build" in notes


def test_a_release_stands_in_for_nvidias_own_build_of_torch(imported):
    matrix, notes = imported({"Dockerfile": "FROM nvcr.io/nvidia/pytorch:22.08-py3\n"}, day="2024-06-01")
    assert (matrix["torch"], matrix["cuda"]) == ("1.13.0", "11.7")
    assert "torch 1.13.0a0 is not a published wheel; 1.13.0 stands in for it" in notes


@pytest.mark.parametrize(
    "lines",
    [
        "RUN pip install torch==${TORCH:-1.12.1}",
        "ENV TORCH 1.12.1\nRUN pip install torch==$TORCH",
        'RUN ["pip", "install", "torch==1.12.1"]',
        'RUN bash -c "pip install torch==1.12.1"',
        'RUN [ "$GPU" = "1" ] && pip install torch==1.12.1',
        'RUN bash -c "source activate" && pip install "torch==1.12.1"',
    ],
)
def test_the_forms_of_a_dockerfiles_commands(imported, lines):
    matrix, _ = imported({"Dockerfile": f"FROM ubuntu:20.04\n{lines}\n"})
    assert matrix["torch"] == "1.12.1"


def test_a_pin_that_is_no_version_is_a_conflict(imported):
    matrix, notes = imported({"install.sh": "pip install timm===unknown\n"})
    assert matrix["packages"] == {"timm": "*"}
    assert "Conflict: install.sh:1 has timm===unknown" in notes


@pytest.mark.parametrize(
    ("setup", "pypi_builds", "is_installed"),
    [
        (EXTENSION, True, False),
        (EXTENSION, False, True),
        (f"kind = CUDAExtension if torch.cuda.is_available() else CppExtension\n{EXTENSION}", True, True),
    ],
)
def test_cpu_ops_leave_out_an_extension_that_needs_cuda(imported, setup, pypi_builds, is_installed):
    files = {"requirements.txt": "torch", "kernels/setup.py": setup}
    matrix, notes = imported(files, pypi_builds=pypi_builds)
    assert ("my-ops" in matrix.get("package", {})) == is_installed
    assert ("my-ops is commented out" in notes) != is_installed


def test_a_module_of_a_small_project_finds_the_files_that_it_reads_on_import(imported):
    files = {"train.py": "import net", "net.py": "import torch\nopen('static/a.qss')", "static/a.qss": ""}
    assert [check["files"] for check in imported(files)[0]["smoke"]["check"]] == [["."], ["."]]

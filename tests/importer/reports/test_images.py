from pathlib import Path

import pytest

from knowngood.importer.reports.environment import read_environment
from knowngood.importer.reports.matrix import write_matrix
from knowngood.matrix.plan import plan_text

DOCKERFILE = """\
ARG PYTORCH="1.9.0"
ARG CUDA="11.1"
# FROM pytorch/pytorch:1.6.0-cuda10.1-cudnn7-devel
FROM --platform=linux/amd64 pytorch/pytorch:${PYTORCH}-cuda${CUDA}-cudnn8-devel AS base
ARG MMCV=1.3.17
ENV MMDET 2.18.0
RUN apt-get update && apt-get install -y \\
    # for OpenCV
    ffmpeg
RUN ["/bin/bash", "-c", "pip install mmcv-full==${MMCV} -f https://example.org/cu${CUDA//./}/index.html"]
RUN --mount=type=cache,target=/root/.cache pip install -U pip "mmdet==$MMDET" timm \\
    einops==${EINOPS:-0.6.1} scipy==$SCIPY -r requirements.txt
"""


def runtime(text):
    found = read_environment(text)
    return found.python, found.torch, found.cuda


def imported(text):
    matrix = write_matrix(read_environment(text), [], pypi_builds=False)
    return plan_text(matrix.text, Path("matrix.toml")).cells[0], "\n".join(matrix.notes)


@pytest.mark.parametrize("form", ["{}", "FROM {}\n", "I ran `docker run --gpus all {} bash`."])
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime", (None, "2.1.0", "11.8")),
        ("ghcr.io/pytorch/pytorch:2.3.0-cuda12.1-cudnn8-devel@sha256:860489c0", (None, "2.3.0", "12.1")),
        ("nvidia/cuda:11.8.0-cudnn8-devel-ubuntu22.04", (None, None, "11.8")),
        ("nvcr.io/nvidia/pytorch:23.10-py3", ("3.10", "2.1.0a0", "12.2")),
        ("nvcr.io/nvidia/pytorch:24.09-py3", ("3.10", "2.5.0a0", "12.6")),
        ("nvcr.io/nvidia/pytorch:21.11-py3", ("3.8", None, None)),
        ("nvcr.io/nvidia/pytorch:39.01-py3", (None, None, None)),
        ("runpod/pytorch:2.1.0-py3.10-cuda11.8.0-devel-ubuntu22.04", ("3.10", "2.1.0", "11.8")),
        ("runpod/pytorch:0.7.0-dev-cu1241-torch240-ubuntu2204", (None, "2.4.0", "12.4")),
        ("example.org/pytorch-training:2.1.0-cpu-py310-ubuntu20.04", ("3.10", "2.1.0", "cpu")),
        ("rocm/pytorch:rocm6.0_ubuntu20.04_py3.9_pytorch_2.1.1", ("3.9", "2.1.1", None)),
    ],
)
def test_tags(form, image, expected):
    assert runtime(form.format(image)) == expected


@pytest.mark.parametrize(
    "form",
    [str, lambda text: text.replace("\n", "\r\n"), lambda text: f"It fails:\n```docker\n{text}```\nThanks"],
)
def test_a_dockerfile_with_arguments(form):
    cell, notes = imported(form(DOCKERFILE))
    assert (cell.torch, cell.cuda, cell.mmcv) == ("1.9.0", "11.1", "1.3.17")
    assert dict(cell.packages) == {"mmdet": "2.18.0"}
    assert {str(need) for need in cell.project.needs} == {"timm", "einops==0.6.1"}
    assert all(left in notes for left in ("ffmpeg", "scipy==$SCIPY", "requirements.txt"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DOCKERFILE + "docker build --build-arg PYTORCH=1.8.1 .\n", (None, "1.8.1", "11.1")),
        (DOCKERFILE + "RUN pip install torch==1.12.1\n", (None, "1.12.1", None)),
        (DOCKERFILE + "PyTorch: 1.10.0+cu113\n", (None, "1.10.0", "11.3")),
        (
            "ARG CUDA=11.8.0\nFROM nvidia/cuda:$CUDA-base\nARG SHORT=${CUDA%.*}\n"
            "RUN apt install python3.10-dev\n"
            "RUN pip install torch==2.0.1 --index-url https://download.pytorch.org/whl/cu${SHORT//./}\n",
            ("3.10", "2.0.1", "11.8"),
        ),
        (
            "Step 1/9 : ARG T=1.7.1\n ---> 53e4\n"
            "Step 2/9 : FROM pytorch/pytorch:${T}-cuda11.0-cudnn8-devel\n",
            (None, "1.7.1", "11.0"),
        ),
        ("#5 [1/4] FROM docker.io/library/python:3.11-slim@sha256:ab\n", ("3.11", None, None)),
        (
            "NVIDIA Release 22.12 (build 49968248)\nPyTorch Version 1.14.0a0+410ce96\n",
            ("3.8", "1.14.0a0", "11.8"),
        ),
    ],
)
def test_what_outranks_a_tag(text, expected):
    assert runtime(text) == expected


def test_the_cuda_of_an_image_is_not_said_to_be_that_of_a_torch_from_pip():
    text = "FROM nvidia/cuda:11.8.0-devel-ubuntu22.04\nRUN pip install torch==2.1.0\n"
    assert runtime(text) == (None, "2.1.0", None)
    cell, notes = imported(text)
    assert cell.cuda == "11.8"
    assert "its image's CUDA 11.8 is assumed" in notes


@pytest.mark.parametrize("install", ["", "RUN pip install torch torchvision\n"])
def test_an_image_with_only_cuda_gets_the_newest_torch_for_it(install):
    cell, _ = imported(f"FROM nvidia/cuda:11.7.1-devel-ubuntu22.04\n{install}")
    assert (cell.torch, cell.cuda, cell.status) == ("2.0.1", "11.7", "possible")


def test_an_argument_with_no_value_is_named(knowngood, tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG TAG\nFROM pytorch/pytorch:${TAG}\n")
    done = knowngood("import", "Dockerfile")
    assert (done.code, done.out) == (2, "")
    assert "pytorch/pytorch:${TAG} are not known" in done.err

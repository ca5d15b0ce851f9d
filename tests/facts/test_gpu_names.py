"""GPUs by name.

``gpu_names.csv`` has the names in NVIDIA's open-gpu-kernel-modules 595.45.04 (MIT licence), with one
profile of each vGPU type, and the older ones in the PCI ID Project's pci.ids (BSD licence). Each capability
follows from the chip that pci.ids gives for the device.
"""

import re
from pathlib import Path

import pytest

from knowngood.core.errors import InputError
from knowngood.facts.gpu_names import GpuModel, architecture, find_gpu
from knowngood.facts.tables import items, read_csv, rows

PRINTED = {row["name"]: row["sm"] for row in read_csv(Path(__file__).with_name("gpu_names.csv"))}


def refusal(text):
    with pytest.raises(InputError) as caught:
        find_gpu(text)
    return f"{caught.value.message} {caught.value.fix}"


def test_every_name_that_the_driver_prints():
    assert {name: find_gpu(name).sm for name in PRINTED} == PRINTED


@pytest.mark.parametrize(
    ("text", "name", "sm"),
    [
        ("a100", "A100", "8.0"),
        ("NVIDIA A100-SXM4-80GB", "A100", "8.0"),
        ("NVIDIA A10", "A10", "8.6"),
        ("Tesla V100-SXM2-32GB", "V100", "7.0"),
        ("3090", "RTX 3090", "8.6"),
        ("rtx2080ti", "RTX 2080 Ti", "7.5"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070", "8.9"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", "8.9"),
        ("Quadro RTX 6000", "Quadro RTX 6000", "7.5"),
        ("Quadro P4000", "Quadro P4000", "6.1"),
        ("TITAN X (Pascal)", "TITAN X (Pascal)", "6.1"),
        ("GeForce GTX TITAN X", "GTX TITAN X", "5.2"),
        ("GTX Titan Xp", "TITAN Xp", "6.1"),
        ("rtx4000ada", "RTX 4000 Ada", "8.9"),
        ("RTX 6000 Pro", "RTX PRO 6000 Blackwell", "12.0"),
        ("nvidia_a100_80gb_pcie", "A100", "8.0"),
        ("8xH100SXM", "H100", "9.0"),
        ("\uff21\uff11\uff10\uff10", "A100", "8.0"),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "H100", "9.0"),
        ("GRID V100DX-16Q", "V100", "7.0"),
        ("GRID RTX6000P-24Q", "Quadro RTX 6000", "7.5"),
        ("GRID M60-8Q", "Tesla M60", "5.2"),
        ("Tesla K40m", "Tesla K40", "3.5"),
        ("RTX 4090D", "RTX 4090", "8.9"),
        ("Orin (nvgpu)", "Jetson Orin", "8.7"),
        ("Jetson Orin Nano", "Jetson Orin", "8.7"),
        ("NVIDIA Tegra X1", "Jetson TX1", "5.3"),
        ("NVIDIA Thor", "Jetson Thor", "11.0"),
        ("sm_86", None, "8.6"),
        ("SM120", None, "12.0"),
        ("sm_90a", None, "9.0"),
        ("8.6", None, "8.6"),
        ("sm_140", None, "14.0"),
    ],
)
def test_gpus_by_any_name(text, name, sm):
    assert find_gpu(text) == GpuModel(name, sm)


def test_every_listed_gpu_is_found_as_itself():
    for row in rows("gpus"):
        if len(items(row["compute_capability"])) == 1:
            for name in (row["name"], *items(row["also"])):
                assert find_gpu(name) == GpuModel(row["name"], row["compute_capability"])


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("RTX 6000", {75, 89, 120}),
        ("NVIDIA RTX 4000", {75, 89, 120}),
        ("TITAN X", {52, 61}),
        ("GTX 860M", {30, 50}),
    ],
)
def test_a_name_that_several_cards_share_lists_them(text, codes):
    assert set(map(int, re.findall(r"\(sm_(\d+)\)", refusal(text)))) == codes


@pytest.mark.parametrize(
    "text",
    [
        *("12.4", "", "NVIDIA Graphics Device", "RTX 6090", "RTX 4090 Blackwell"),
        *("Quadro 4000", "Quadro K4000", "GeForce GT 750M", "Tesla M2090", "Apple M4", "Intel Arc Pro A40"),
    ],
)
def test_a_gpu_is_never_guessed(text):
    assert "Did you mean" not in refusal(text)


@pytest.mark.parametrize("text", ["A100, V100", "RTX 4090, RTX 6000", "RTX 6000 Ada and Quadro P4000"])
def test_a_second_gpu_in_one_name_is_not_dropped(text):
    assert "more than one GPU" in refusal(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("H1000", "H100"),
        ("A1OO", "A100"),
        ("RTX 3O90", "RTX 3090"),
        ("RTX A6000 Ada", "RTX 6000 Ada"),
        ("Quadro P40000", "Quadro P4000"),
    ],
)
def test_a_misspelt_name_gets_a_hint(text, meant):
    assert f"Did you mean {meant}?" in refusal(text)


def test_no_hint_crosses_architectures():
    hints = 0
    for name, sm in PRINTED.items():
        # The model's last digit becomes a 7, which no model ends in.
        typo = re.sub(r"(?<=\d)\d(?!\d)", "7", name, count=1)
        try:
            find_gpu(typo)
        except InputError as error:
            if hint := re.search(r"Did you mean (.*)\?", error.fix):
                hints += 1
                assert architecture(find_gpu(hint[1]).sm) == architecture(sm), typo
    assert hints > 100

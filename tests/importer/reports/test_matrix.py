import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from knowngood.explain import diagnose
from knowngood.explain.text import tidy
from knowngood.facts import torch_releases
from knowngood.facts.causes import causes
from knowngood.importer.reports.environment import read_environment
from knowngood.importer.reports.matrix import write_matrix
from knowngood.matrix.plan import load_plan, plan_text

SAMPLES = Path(__file__).parent / "samples"
REPORTS = sorted(path.stem for path in (SAMPLES / "environments").glob("*.txt"))
LOGS = sorted(path.stem for path in (SAMPLES / "logs").glob("*.txt"))
EXAMPLE = Path(__file__).parents[3] / "examples" / "index-reduce-report.txt"
EMPTY_BATCH = SpecifierSet(causes()["empty-batch"].wants["torch"])
POOLS_EMPTY = next(release.version for release in torch_releases() if release.version in EMPTY_BATCH)


def report(name):
    return (SAMPLES / "environments" / f"{name}.txt").read_text() + "\n"


def log(name):
    return (SAMPLES / "logs" / f"{name}.txt").read_text()


def imported(text, pypi_builds=False):
    matrix = write_matrix(
        read_environment(tidy(text.encode()).decode()), diagnose(text), pypi_builds=pypi_builds
    )
    return plan_text(matrix.text, Path("matrix.toml")), "\n".join(matrix.notes)


def test_the_chain_starts_although_the_shell_empties_the_matrix_first(tmp_path):
    (tmp_path / "matrix.toml").write_text("old")
    with (tmp_path / "matrix.toml").open("wb") as out:
        command = [sys.executable, "-m", "knowngood", "import", "--pypi-builds", EXAMPLE]
        notes = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, cwd=tmp_path, check=True).stderr
    plan = load_plan(tmp_path / "matrix.toml")
    assert [(cell.torch, cell.cuda) for cell in plan.cells] == [
        ("1.12.1", "10.2"),
        ("1.13.0", "11.7"),
        ("1.13.1", "11.7"),
    ]
    assert plan.smoke.require == ("index-reduce-int64",)
    assert notes.count(b"in place of the reported CUDA 11.3") == 3
    assert b"CPU ops only" in notes
    assert b"Not in the report, but needed by its packages: mmcv 2.0.1 and mmdet 3.1.0" in notes


@pytest.mark.parametrize("pypi_builds", [False, True])
@pytest.mark.parametrize("name", REPORTS)
def test_the_reported_cell_comes_first_and_its_neighbours_are_possible(name, pypi_builds):
    plan, _ = imported(report(name), pypi_builds)
    said = json.loads((SAMPLES / "environments" / "expected.json").read_text())[f"{name}.txt"]
    first, *neighbours = plan.cells
    assert 1 <= len(neighbours) <= 3
    assert all(cell.status == "possible" for cell in neighbours)
    for key in ("torch", "torchvision", "mmcv", *(() if pypi_builds else ("cuda",))):
        assert said[key] in (None, getattr(first, key))
    if pypi_builds:
        for cell in plan.cells:
            assert (cell.torch_source, cell.needs_gpu, cell.devel_image) == ("pypi", False, None)
            assert cell.mmcv_ops in (None, "cpu")


@pytest.mark.parametrize("name", LOGS)
def test_every_known_error_leaves_a_possible_cell(name):
    plan, notes = imported(report("pip-list") + log(name))
    assert any(cell.status == "possible" for cell in plan.cells)
    assert ("Known error" in notes) == (name != "gb10-harmless-warning")


@pytest.mark.parametrize(
    ("text", "require", "nearest"),
    [
        (
            report("founding-mmrotate") + log("founding-index-reduce"),
            "index-reduce-int64",
            "torch1.13.0-cu116",
        ),
        (report("founding-obbdetection") + log("founding-radix-sort"), "randperm-large", "torch1.9.0-cu111"),
        (
            report("torch-collect-env-old") + log("founding-empty-batch"),
            "empty-batch",
            f"torch{POOLS_EMPTY}-cu101",
        ),
        (
            "torch==1.8.0\nmmcv-full==1.3.9\nmmsegmentation==0.16.0\n" + log("founding-dataset-order"),
            "mmseg-dataset-order",
            "mmcv1.3.13-mmsegmentation0.18.0",
        ),
        ("torch==2.1.2\nmmdet==3.3.0\n" + log("mmcv-version-assert"), None, "mmcv2.1.0-mmdet3.3.0"),
        ("torch==2.1.2\n" + log("mmcv-version-assert"), None, "torch2.1.2-cu121-mmcv2.1.0"),
        ("torch==2.1.2\nmmcv==2.1.0\n" + log("mmcv2-with-mmcv1-code"), None, "torch1.13.1-cu117-mmcv1.7.2"),
        ("python=3.10\ntorch==2.7.0\n" + log("torch-load-weights-only"), None, "py3.10-torch2.5.1"),
        ("torch==2.0.1\nnumpy==2.0.2\n" + log("numpy2-abi"), None, "torch2.0.1-cu117-numpy1.26.4"),
        ("torch==1.6.0\n" + log("driver-too-old"), None, "torch1.6.0-cu92"),
        ("torch==1.12.1+cu113\n" + log("nvrtc-unsupported-arch"), None, "torch2.0.0-cu118"),
    ],
    ids=lambda value: str(value)[-28:],
)
def test_the_first_neighbour_is_where_the_fix_points(text, require, nearest):
    plan, _ = imported(text)
    assert plan.smoke.require == ((require,) if require else ())
    assert nearest in plan.cells[1].id


def test_an_error_that_no_check_shows_names_the_cell_to_pick():
    plan, notes = imported("torch==2.7.0\n" + log("torch-load-weights-only"))
    assert f"pick --only {plan.cells[1].id}" in notes


def test_a_gpu_that_rules_out_the_reported_build():
    text = "PyTorch: 1.9.0+cu102\nGPU 0: NVIDIA GeForce RTX 3090\n"
    plan, _ = imported(text)
    assert [cell.status for cell in plan.cells[:2]] == ["impossible", "possible"]
    assert (plan.gpus, plan.cells[1].cuda) == (("RTX 3090",), "11.1")
    plan, notes = imported(text, pypi_builds=True)
    assert (plan.gpus, {cell.status for cell in plan.cells}) == ((), {"possible"})
    assert "Left out gpus" in notes


@pytest.mark.parametrize(
    "text",
    [
        "PyTorch: 0.4.1\nPython: 2.7.15\n",
        "PyTorch: 2.5.0.dev20240720+cu124\nTorchVision: 0.20.0.dev20240721\n",
        "PyTorch: 3.1.0\n",
        "PyTorch: 1.8.2+cu111\n",
        "torch==2.4.0\nmmcv==2.2.0\nmmdet==3.3.0\n",
        "PyTorch: 2.1.2\nGPU 0: NVIDIA $(touch x) \u2028[[exclude]]\nok",
    ],
)
@pytest.mark.parametrize("pypi_builds", [False, True])
def test_odd_reports_still_give_a_matrix(text, pypi_builds):
    plan, _ = imported(text, pypi_builds)
    assert any(cell.status == "possible" for cell in plan.cells)


def test_an_assumed_torch_is_said_to_be_one():
    _, notes = imported(report("conda-list"))
    assert "names no torch; 1.13.1 is assumed" in notes


@pytest.mark.parametrize("text", [log("founding-ddp-unused"), "numpy==1.26.4\n"])
def test_a_report_without_versions_is_refused(knowngood, tmp_path, text):
    (tmp_path / "report").write_text(text)
    done = knowngood("import", "report")
    assert (done.code, done.out) == (2, "")
    assert "collect_env" in done.err


def needs(cell):
    return {str(need) for need in cell.project.needs} if cell.project else set()


def test_every_line_of_a_requirements_file_is_kept_or_named():
    lines = (
        "torch==2.1.2\nnumpy==2.0.1\nmmdet3d==1.4.0\ntimm\nray[tune]>=2\nPillow==9.5.0\nxformers==0.0.23\n"
    )
    plan, notes = imported(
        lines + "-e ./ops\npkg-resources==0.0.0\nnvidia-nccl-cu12==2.18.1\nsix; os_name=='nt'\n"
    )
    pins = dict(plan.cells[0].packages)
    assert (pins["numpy"], pins["mmdet3d"]) == ("2.0.1", "1.4.0")
    assert needs(plan.cells[0]) >= {"timm", "ray[tune]>=2", "pillow==9.5.0"}
    assert all("timm" in needs(cell) for cell in plan.cells)
    assert all(name in notes for name in ("-e ./ops", "pkg-resources", "nvidia-nccl-cu12", "six"))


def test_the_rest_of_a_table_is_named():
    plan, notes = imported(
        "Package  Version\n-------  -------\ntorch    2.1.2\nnumpy    1.26.4\nrich     13.0.0\n"
    )
    assert dict(plan.cells[0].packages) == {"numpy": "1.26.4"}
    assert notes.endswith("are needed: rich.")


@pytest.mark.parametrize("form", ["{}", "My file: it fails\n```yaml\n{}```\nThanks"])
def test_an_environment_file_keeps_its_packages(form):
    text = "dependencies:\n- pytorch=2.1.2\n\n- scipy=1.11\n- libpng\n- pip:\n  - timm\n"
    plan, notes = imported(form.format(text))
    assert needs(plan.cells[0]) == {"scipy==1.11.*", "timm"}
    assert "libpng" in notes


def test_mmcv_lite_is_not_mmcv():
    first = imported("torch==2.1.2\nmmcv-lite==2.1.0\n")[0].cells[0]
    assert (first.mmcv, dict(first.packages)) == (None, {"mmcv-lite": "2.1.0"})
    plan, notes = imported("torch==2.1.2\nmmcv-lite==2.1.0\nmmdet==3.3.0\n")
    assert plan.cells[0].mmcv == "2.1.0"
    assert "Swapped: mmcv in place of mmcv-lite" in notes


@pytest.mark.parametrize(
    "text", ["torch==2.1.2+rocm5.6\n", "PyTorch: 2.1.2\nROCM used to build PyTorch: 5.6\n"]
)
def test_rocm_is_not_cuda(text):
    plan, notes = imported(text)
    assert {cell.cuda for cell in plan.cells} == {"cpu"}
    assert "in place of the reported ROCm build" in notes


def test_a_range_of_torch_holds_every_cell(knowngood, tmp_path):
    plan, notes = imported("torch>=2.6.0,<2.8\n")
    assert [cell.torch for cell in plan.cells] == ["2.7.1", "2.6.0"]
    assert "2.7.1 is the newest that fits" in notes
    (tmp_path / "report").write_text("torch>=2.6.0\n")
    done = knowngood("import", "--json", "report")
    assert (done.code, json.loads(done.out)["torch"]) == (0, None)
    assert "torch>=2.6.0" in done.err


def test_the_founding_report_with_a_fault_of_the_code_first_still_gets_its_cure():
    plan, notes = imported(
        report("torch-collect-env-old") + log("founding-ddp-unused") + log("founding-empty-batch")
    )
    assert [cell.torch in EMPTY_BATCH for cell in plan.cells] == [False, True, True]
    assert plan.smoke.require == ("empty-batch",)
    assert notes.count("Known error") == 2


@pytest.mark.parametrize("pypi_builds", [False, True])
@pytest.mark.parametrize(
    ("text", "name", "cure", "kept"),
    [
        (
            report("founding-mmrotate") + log("founding-index-reduce"),
            "torch",
            ">=1.13",
            ("mmrotate", "1.0.0rc1"),
        ),
        (report("founding-obbdetection") + log("founding-radix-sort"), "torch", ">=1.9", ("mmdet", "2.2.0")),
        (log("founding-dataset-order"), "mmsegmentation", ">=0.18", ("mmsegmentation", "0.18.0")),
    ],
    ids=["mmrotate", "OBBDetection", "mmsegmentation"],
)
def test_a_founding_report_leads_to_its_cure(knowngood, tmp_path, text, name, cure, kept, pypi_builds):
    (tmp_path / "report").write_text(text)
    done = knowngood("import", *["--pypi-builds"] * pypi_builds, "report")
    plan = plan_text(done.out, Path("matrix.toml"))
    cured = [cell for cell in plan.cells if dict(cell.packages, torch=cell.torch)[name] in SpecifierSet(cure)]
    assert len(cured) >= 2
    assert all(cell.status == "possible" for cell in cured)
    assert any(kept in cell.packages for cell in cured)
    assert all(kept[0] in dict(cell.packages) for cell in plan.cells)
    assert len(plan.smoke.require) == 1


def test_a_release_with_no_wheel_also_gets_a_cure_that_installs():
    plan, notes = imported(report("founding-obbdetection") + log("founding-radix-sort"))
    assert [(cell.torch, cell.mmcv, dict(cell.packages)["mmdet"]) for cell in plan.cells[1:]] == [
        ("1.9.0", "1.0.5", "2.3.0"),
        ("1.9.1", "1.0.5", "2.3.0"),
        ("1.9.0", "0.6.2", "2.2.0"),
    ]
    assert "[package.mmdet]" in notes


def test_a_log_with_no_versions_has_no_reported_cell():
    plan, notes = imported(log("founding-index-reduce"))
    assert all(cell.torch in SpecifierSet(">=1.13") for cell in plan.cells)
    assert "no reported cell" in notes


def test_every_neighbour_has_the_fixes_of_all_causes():
    errors = log("founding-empty-batch") + log("founding-index-reduce") + log("yapf-verify")
    plan, _ = imported("torch==1.4.0\n" + errors)
    assert plan.smoke.require == ("empty-batch", "index-reduce-int64")
    assert [(cell.torch, dict(cell.packages)) for cell in plan.cells[1:]] == [
        ("1.13.0", {"yapf": "0.40.1"}),
        ("1.13.1", {"yapf": "0.40.1"}),
    ]


def wanting(text, *wants):
    """The plan and the notes for errors whose fixes are these."""
    known = diagnose(log("torch-load-weights-only"))[0]
    findings = [replace(known, wants=each) for each in wants]
    matrix = write_matrix(read_environment(text), findings, pypi_builds=False)
    return plan_text(matrix.text, Path("matrix.toml")), "\n".join(matrix.notes)


def test_of_two_fixes_that_contradict_the_first_is_followed():
    plan, notes = wanting("torch==2.1.2\n", {"torch": "<2"}, {"torch": ">=2.4"})
    assert plan.cells[1].torch == "1.13.1"
    assert "contradicts the fix of another error: torch>=2.4" in notes


def test_a_fix_may_name_any_package():
    plan, _ = wanting("torch==2.1.2\neinops==0.3.0\n", {"einops": ">=0.6"}, {"torchvision": ">=0.18"})
    assert plan.cells[1].torch == "2.3.0"
    assert needs(plan.cells[1]) == {"einops>=0.6"}


def test_a_pin_that_stands_in_the_way_of_the_fix_is_given_up():
    plan, _ = wanting("torch==2.1.0\ntorchaudio==2.1.0\n", {"torch": ">=2.4"})
    assert (plan.cells[1].torch, needs(plan.cells[1])) == ("2.4.0", {"torchaudio"})
    plan, _ = wanting("torch==2.1.2\nmmcv==2.1.0\nmmpose==1.3.2\n", {"mmcv": "<2"})
    assert (plan.cells[1].mmcv, needs(plan.cells[1])) == ("1.7.2", {"mmpose"})


def test_a_fix_that_no_cell_can_have_is_said_to_be_one():
    plan, notes = wanting("torch==2.1.2\n", {"torch": ">=40"})
    assert len(plan.cells) == 1
    assert "No possible cell has both the reported packages and the fix: torch>=40" in notes


def test_a_development_version_gives_way_to_its_release():
    plan, notes = imported(
        "- `diffusers` version: 0.25.0.dev0\n- PyTorch version (GPU?): 2.1.2+cu121 (True)\n"
    )
    assert "diffusers 0.25.0.dev0 is not a published wheel" in notes
    assert "diffusers==0.25.0" in needs(plan.cells[0]) or ("diffusers", "0.25.0") in plan.cells[0].packages


def test_packages_that_refuse_each_other_still_get_possible_neighbours():
    plan, _ = imported("torch==2.4.0\ntransformers==4.57.1\nhuggingface-hub==0.25.0\n")
    reported, *neighbours = plan.cells
    assert "huggingface-hub >=0.34" in reported.reason
    assert {cell.status for cell in neighbours} == {"possible"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("OS: Ubuntu 22.04.4 LTS (aarch64)", "Arm hosts are not supported"),
        ("GPU 0: NVIDIA GH200 480GB", "Arm hosts are not supported"),
        ("GPU 0: AMD Instinct MI300X", "ROCm are not supported"),
        ("ROCM used to build PyTorch: 6.1", "ROCm are not supported"),
    ],
)
def test_hardware_that_is_not_supported_is_said_to_be(line, said):
    plan, notes = imported(f"PyTorch: 2.4.0\n{line}\nok\n")
    assert (plan.gpus, said in notes) == ((), True)


def test_neighbours_for_another_gpu(knowngood, tmp_path):
    (tmp_path / "report").write_text("PyTorch: 1.12.1+cu113\nGPU 0: Tesla V100\nok\n")
    plan = plan_text(knowngood("import", "--gpu", "RTX 5090", "report").out, Path("matrix.toml"))
    assert (plan.gpus, plan.cells[1].torch, plan.cells[1].cuda) == (("RTX 5090",), "2.7.0", "12.8")

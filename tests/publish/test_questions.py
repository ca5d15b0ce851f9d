"""The three questions at the top of a site, in a real browser. The results are made up."""

import re
import shlex
import subprocess
import zipfile

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from evidence.lab import CAPABILITY, CORE, H100, Lab, edited
from knowngood.core.errors import InputError
from knowngood.core.release import VERSION
from knowngood.matrix.plan import load_plan
from knowngood.publish.folder import replace_site
from knowngood.publish.site import check_wheel, site_files
from publish.samples import digest

MATRIX = """
[[matrix]]
python = "3.10"
torch = ["1.12.1", "1.13.0", "1.13.1", "2.1.2"]
[[matrix]]
python = "3.10"
torch = ["1.12.1", "2.1.2", "2.8.0"]
mmcv = "2.1.0"
mmcv_ops = "cpu"
packages.mmdet = "3.3.0"
[[matrix]]
python = "3.10"
torch = "2.1.2"
packages.timm = ["0.9.2", "1.0.1", "1.0.9"]
[[matrix]]
python = "3.10"
torch = "2.0.1"
packages.torchaudio = "2.0.2"
[[smoke.check]]
name = "adam"
about = "A <b>weight</b> after ten steps"
command = "true"
levels = "cpu"
required = false
"""
WHEEL = f"knowngood-{VERSION}-py3-none-any.whl"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("questions") / "it's here", MATRIX)
    for cell in lab.plan.cells:
        is_broken = cell.torch == "2.8.0" or dict(cell.packages).get("timm", "").startswith("1.")
        fail = [*([CORE] if is_broken else []), *([CAPABILITY] if cell.torch == "1.12.1" else [])]
        result = lab.smoke(cell=cell, subject="folder", backend="folder", content=digest(cell.id), fail=fail)
        lab.add(edited(result, "adam", measures={"weight": [0.29 if cell.torch < "2" else 0.508]}))
    plain = next(cell for cell in lab.plan.cells if cell.id == "py3.10-torch2.1.2-cu121")
    lab.add(replace(lab.smoke("gpu", H100, cell=plain, content=digest(plain.id)), subject="folder"))
    with zipfile.ZipFile(wheel := lab.folder / WHEEL, "w") as archive:
        archive.writestr("knowngood/__init__.py", "")
    replace_site(lab.folder / "site", site_files(lab.plan, lab.table(), wheel))
    return lab.folder / "site"


@pytest.fixture
def ask(page, site):
    def ask(fragment=""):
        page.goto("about:blank")
        page.goto(f"{(site / 'index.html').as_uri()}#{fragment}")
        return page.get_by_role("region", name="The answer")

    return ask


def steps(answer):
    return [shlex.split(line) for line in answer.locator(".command code").text_content().split(" &&\n")]


def test_one_choice_gives_the_newest_lock_that_passed_with_a_command_that_needs_only_the_site(
    page, ask, site
):
    answer = ask()
    expect(answer).to_be_hidden()
    page.get_by_label("I need").select_option("mmdet")
    assert page.url.endswith("#need=mmdet")
    expect(answer.locator("h3")).to_have_text("mmdet 3.3.0, with torch 2.1.2, mmcv 2.1.0 and Python 3.10")
    expect(answer).to_contain_text("CPU ops only")
    cell = "py3.10-torch2.1.2-cu121-mmcv2.1.0-mmdet3.3.0-cpuops"
    _, pip, install = steps(answer)
    assert pip[-1] == str(site / WHEEL) and (site / WHEEL).is_file()
    assert install[1:5] == ["install", str(site / "cells" / cell), "--expect", digest(cell)[:16]]


def test_for_a_gpu_it_gives_the_matrix_with_cuda_ops_and_calls_it_unproven(page, ask, tmp_path):
    answer = ask("need=mmdet&with=1.12.1")
    page.get_by_label("My GPU").select_option("8.0")
    expect(answer.locator(".pills")).to_have_text("CPU passNot proven on sm_80")
    assert answer.locator("[data-status=passed]").count() == 0
    lines = answer.locator(".command code").text_content().split(" &&\n")
    subprocess.run(["sh", "-c", " && ".join(lines[2:4])], cwd=tmp_path, check=True)
    (cell,) = load_plan(tmp_path / shlex.split(lines[4])[-1]).cells
    # PyPI's build is for CUDA 10.2, which has no code for an A100.
    assert (cell.id, cell.archs) == ("py3.10-torch1.12.1-cu113-mmcv2.1.0-mmdet3.3.0", ("8.0",))
    assert lines[-1].endswith("--report gpu-report.json")


def test_a_cell_that_failed_or_has_no_build_for_the_gpu_is_never_the_answer(ask):
    expect(ask("need=mmdet&gpu=5090")).to_contain_text("No tested version of mmdet is known to have a build")
    answer = ask("need=mmdet&with=2.8.0")
    expect(answer).to_contain_text("No combination of mmdet with torch 2.8.0 has passed")
    assert answer.locator(".command").count() == 0
    expect(ask("need=constructor")).to_contain_text("No combination here has constructor")


def test_a_package_whose_name_starts_with_torch_is_a_library_too(page, ask):
    answer = ask()
    page.get_by_label("I need").select_option("torchaudio")
    expect(answer.locator("h3")).to_have_text("torchaudio 2.0.2, with torch 2.0.1 and Python 3.10")


@pytest.mark.parametrize(("gpu", "cuda"), [("3090", "11.7"), ("4090", "11.8")])
def test_a_cuda_that_is_older_than_the_gpu_is_offered_only_if_there_is_no_other(ask, gpu, cuda):
    expect(ask(f"need=torch&with=2.0.1&gpu={gpu}")).to_contain_text(f"It is for CUDA {cuda}")
    expect(ask(f"need=torch&with=1.13.1&gpu={gpu}")).to_contain_text("It is for CUDA 11.7")


def test_a_pass_on_a_gpu_counts_for_that_kind_alone(ask):
    expect(ask("need=torch&gpu=H100").locator(".pills")).to_have_text("Passed")
    expect(ask("need=torch&gpu=A100").locator(".pills")).to_contain_text("Not proven on A100")
    # It is an sm_90 too, but its CPU is an Arm.
    expect(ask("need=torch&gpu=GH200")).to_contain_text("is known to have a build that works on GH200")


def test_each_group_of_gpus_is_one_compute_capability(page, ask):
    ask()
    groups = page.get_by_label("My GPU").locator("optgroup").evaluate_all("all => all.map(it => it.label)")
    assert "sm_50" in groups
    assert [it for it in groups if not re.fullmatch(r"sm_\d+(, with evidence)?", it)] == []


def test_it_names_the_newest_version_that_passes_and_the_first_that_does_not(ask):
    answer = ask("need=timm&with=2.1.2")
    expect(answer.locator("h3")).to_contain_text("timm 0.9.2")
    expect(answer).to_contain_text("timm 1.0.1 is the first later version that was tried and fails")


def test_from_which_release_a_check_passes_or_a_value_holds(page, ask):
    answer = ask("need=mmdet")
    page.get_by_label("Operator or behaviour").select_option(CAPABILITY)
    assert page.url.endswith(f"#since={CAPABILITY}")
    expect(answer).to_contain_text("Fails on torch 1.12.1")
    assert steps(answer)[-1][-1] == "venv-py3.10-torch1.13.0-cu117"
    # torch 2.0.0 was not tested, so the page cannot say that it changed there.
    expect(ask("since=adam")).to_contain_text("weight changed between torch 1.13.1 and 2.0.1")
    expect(answer).to_contain_text("A <b>weight</b> after ten steps")


def test_what_changes_from_one_torch_to_another(page, ask):
    answer = ask()
    page.get_by_label("From", exact=True).select_option("1.12.1")
    page.get_by_label("To", exact=True).select_option("2.1.2")
    assert page.url.endswith("#from=1.12.1&to=2.1.2")
    for said in ("weight 0.29 → 0.508", "Failed → CPU passIt changed in torch 1.13.0", "CUDA10.2 → 12.1"):
        expect(answer).to_contain_text(said)
    expect(answer).to_contain_text("GPUs gainedsm_80, sm_86, sm_89, sm_90")
    expect(answer).to_contain_text("timmnot tested → 0.9.2")
    assert steps(answer)[-1][-1] == "venv-py3.10-torch2.1.2-cu121"
    expect(ask("from=1.13.0&to=1.13.1")).not_to_contain_text("weight")


@pytest.mark.parametrize("fragment", ["need=mmdet&gpu=A100", "since=adam", "from=1.12.1&to=2.1.2"])
def test_on_a_phone_the_answer_follows_its_question_and_fits(page, ask, fragment):
    page.set_viewport_size({"width": 360, "height": 740})
    answer, question = ask(fragment).bounding_box(), page.locator(".asked").bounding_box()
    assert 0 < answer["y"] - question["y"] - question["height"] < 20
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("name", ["knowngood-0.1.0-py3-none-any.whl", "index.html", WHEEL])
def test_a_file_that_is_not_this_releases_wheel_is_refused(tmp_path, name):
    (tmp_path / name).write_text("text")
    with pytest.raises(InputError, match="is not the wheel"):
        check_wheel(tmp_path / name)

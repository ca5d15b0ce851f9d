"""Proof belongs to its subject and its level, and never moves to another."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from evidence.lab import A100, CORE, ONE_CELL, Lab
from knowngood.core.errors import InputError
from knowngood.evidence import merge, store
from knowngood.evidence.found import read_report, read_reports
from knowngood.evidence.record import Host, Problem
from knowngood.evidence.table import load_table
from knowngood.flow.pushes import proven_contents
from knowngood.pick.choose import Want, choose
from knowngood.publish.badge import render_badge
from knowngood.publish.table.formats import to_csv
from knowngood.publish.table.markdown import to_markdown
from knowngood.publish.table.terminal import to_text

CONTRIBUTED = Path(__file__).parents[2] / "contributed"
IN_FOLDER = {"subject": "folder", "backend": "folder", "content": "f" * 64, "host": "pod"}


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def picked(lab, **want):
    return [choice.evidence[0].subject for choice in choose(lab.table(), Want(**want))[0]]


def shared(lab, **fields):
    result = lab.smoke("multi-node-gpu", **fields)
    return replace(result, level="shared-gpu", host=Host("one", *A100, 1, "535.104.05", nodes=2))


def test_a_folders_pass_is_never_an_images(lab):
    row = lab.add(lab.build(), lab.smoke(), lab.smoke("gpu", **IN_FOLDER))
    assert (row.status, row.subject, row.image) == ("passed", "folder", None)
    assert [item.image is None for item in row.evidence] == [False, True]
    assert picked(lab, sms=("8.0",)) == picked(lab, subject="folder") == []
    assert (picked(lab), picked(lab, sms=("8.0",), subject="folder")) == (["image"], ["folder"])
    assert list(proven_contents(row)) == ["c1"]
    for text in (to_text(lab.table()), to_markdown(lab.table())):
        assert (
            "passed (lock)" in text and "gpu: tested in a folder, which proves the lock and no image" in text
        )
    assert ",folder," in to_csv(lab.table()) and "1 as a lock" in render_badge(lab.table())

    row = lab.add(lab.smoke("gpu"))
    assert (row.status, row.subject) == ("passed", "image") and row.image


def test_a_folders_pass_clears_no_failure_of_an_image_even_on_the_same_host(lab):
    row = lab.add(lab.smoke("gpu", fail=[CORE], host="pod"), lab.smoke("gpu", **IN_FOLDER))
    assert row.status == "failed"
    assert picked(lab, sms=("8.0",)) == picked(lab, sms=("8.0",), subject="folder") == []


def test_a_hosts_error_in_a_folder_does_not_hold_back_the_image(lab):
    lab.add(lab.smoke(), lab.smoke("multi-cpu", problem=Problem("error", "no libGL"), **IN_FOLDER))
    assert picked(lab) == ["image"]


def test_a_folders_build_does_not_clear_a_failed_build_of_the_image(lab):
    in_folder = {name: value for name, value in IN_FOLDER.items() if name != "host"}
    assert (
        lab.add(lab.build(problem="failed"), lab.build(**in_folder), lab.smoke(**IN_FOLDER)).status
        == "failed"
    )


def test_every_kind_of_result_is_written_in_one_format(lab):
    results = [lab.smoke(), lab.smoke(**IN_FOLDER), shared(lab)]
    assert [json.loads(store.encode(result))["format"] for result in results] == [2, 2, 2]
    lab.add(*results)
    assert load_table(lab.plan).format == 2 and len(store.load(lab.plan.results_dir)) == 3


def test_ranks_that_share_a_gpu_stand_in_for_no_other_level(lab):
    row = lab.add(lab.smoke(), shared(lab))
    assert (row.status, row.levels["shared-gpu"]) == ("cpu-only", "passed")
    assert row.evidence[-1].simulated and "simulated on one GPU" in to_text(lab.table())
    for level in (None, "gpu", "multi-gpu", "multi-node-gpu"):
        assert picked(lab, sms=("8.0",), level=level) == []
    assert picked(lab, sms=("8.0",), level="shared-gpu") == ["image"]


def test_nor_do_they_meet_a_check_that_is_required_on_several_gpus(lab):
    lab.write(f'{ONE_CELL}[smoke]\nrequire = ["sync-batchnorm"]\n')
    assert lab.add(lab.smoke("gpu"), shared(lab)).status != "passed"


def test_a_failure_of_ranks_that_share_a_gpu_is_a_failure(lab):
    assert lab.add(lab.smoke("gpu"), shared(lab, fail=["ddp-training"])).status == "failed"


def test_the_contributed_reports_give_a_green_and_a_red_that_nothing_picks(lab):
    table = load_table(lab.plan, included=read_reports([CONTRIBUTED]))
    found = {(row.mmcv, "shared-gpu" in row.levels): row for row in table.cells if row.torch == "2.11.0"}
    green, red, whole = found[None, False], found["2.1.0", False], found[None, True]
    assert (whole.levels["gpu"], whole.levels["shared-gpu"]) == ("passed", "passed")
    assert (green.status, red.status) == ("passed", "failed") and "mmcv-runner" in red.reason
    assert (green.subject, green.image, green.evidence[0].gpu) == ("found", None, "NVIDIA H200")
    assert any("0.1.0, which lacked these checks" in note and "ops-attention" in note for note in green.notes)
    assert not choose(table, Want(sms=("9.0",)))[0] and "passed" not in render_badge(table)

    for _ in range(2):
        merge.add(read_reports([CONTRIBUTED]), lab.plan.results_dir)
    assert load_table(lab.plan) == table


def test_a_report_still_owes_every_check_of_its_own_release(lab, tmp_path):
    report = json.loads((CONTRIBUTED / "h200-torch2.11.json").read_text())
    del report["results"][0]["attempts"][0]["checks"][3]
    (tmp_path / "short.json").write_text(json.dumps(report))
    assert load_table(lab.plan, included=read_report(tmp_path / "short.json")).cells[-1].status == "stale"


def test_a_report_as_windows_saves_it_is_the_same_and_a_cut_one_is_refused(tmp_path):
    original = Path(shutil.copy(CONTRIBUTED / "h200-torch2.11.json", tmp_path))
    results, text = read_report(original), original.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        original.write_text(text.replace("\n", "\r\n"), encoding=encoding)
        assert read_report(original) == results
    original.write_text(text[:-200])
    with pytest.raises(InputError, match="not a whole report"):
        read_report(original)

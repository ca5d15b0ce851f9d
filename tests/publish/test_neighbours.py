from knowngood.publish.neighbours import find_neighbours
from publish.samples import row, run


def changes(failed, *others):
    return [(each.name, each.old, each.new) for each in find_neighbours([failed, *others])[failed.id]]


def test_names_the_next_version_that_passes_with_torchvision_following_torch():
    failed = row("failed", run("cpu", "failed"), torch="1.12.1", torchvision="0.13.1")
    others = [
        row("cpu-only", run("cpu"), torch=torch, torchvision=vision)
        for torch, vision in [("2.0.0", "0.15.1"), ("1.9.0", "0.10.0"), ("1.13.0", "0.14.0")]
    ]
    assert changes(failed, *others) == [("torch", "1.12.1", "1.13.0")]


def test_two_changes_are_not_one():
    assert changes(row("failed"), row("passed", run("cpu"), torch="2.2.0", python="3.11")) == []


def test_a_neighbour_must_have_passed_at_the_level_and_on_the_gpu_of_the_failure():
    failed = row("failed", run("cpu"), run("gpu", "failed", "9.0"))
    others = [
        row("cpu-only", run("cpu"), python="3.8"),
        row("passed", run("gpu", sm="8.0"), python="3.9"),
        row("flaky", run("cpu", "flaky"), run("gpu", sm="9.0"), torch="2.2.0"),
    ]
    assert changes(failed, *others) == []
    assert changes(failed, *others, row("passed", run("gpu", sm="9.0"), cuda="11.8")) == [
        ("CUDA", "12.1", "11.8")
    ]


def test_another_version_comes_before_leaving_a_package_out():
    failed = row("failed", mmcv="2.2.0", packages={"mmdet": "3.3.0"})
    without = row("cpu-only", run("cpu"), packages={"mmdet": "3.3.0"})
    older = row("cpu-only", run("cpu"), id="older", mmcv="2.2.0", packages={"mmdet": "3.1.0"})
    assert changes(failed, without, older) == [("mmdet", "3.3.0", "3.1.0"), ("mmcv", "2.2.0", None)]

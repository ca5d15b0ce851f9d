"""``steps`` trains an unchanged script with a real torch. test_new_torch.py has what needs torch 2."""

import pytest

from smoke.own_checks import options, outcome, read
from smoke.training_runs import ANY_TORCH, FRAMEWORKS, TRAINED, check, verify


@pytest.fixture(scope="module")
def box(make_box):
    return make_box({FRAMEWORKS: "/frameworks"})


def run(box, level, checks):
    ended = box.shell("python", "-m", "knowngood_smoke", f"--level={level}", *options(checks))
    assert box.leftovers() == []
    return read(ended.out.encode())


@pytest.fixture(scope="module")
def alone(box):
    checks = [check(name, "/inside") for name in ANY_TORCH]
    checks.append(check("runner", "", command=["python", "with_runner.py"], root="/frameworks"))
    checks.append(check("nan_loss", "/inside", steps=None) | {"name": "no-steps"})
    checks.append(check("plain", "/inside", steps=None, start=True, metrics=None) | {"name": "starts"})
    piped = ["sh", "-c", "python /inside/trainer.py crashes | tee /dev/null"]
    checks.append(check("piped", "", command=piped))
    fails = "import torch, absent"
    checks.append({"name": "cannot-start", "start": True, "command": ["python", "-c", fails]})
    return run(box, "cpu", checks)


@pytest.fixture(scope="module")
def together(box):
    launched = {"command": None, "script": "/inside/trainer.py"}
    checks = [check(name, "/inside", **launched, args=[name]) for name in ("ddp", "ddp_nan")]
    return run(box, "multi-cpu", [*checks, check("spawns", "/inside", metrics=None)])


@pytest.mark.parametrize("name", ANY_TORCH)
def test_a_way_to_train(alone, name):
    verify(alone[name], *ANY_TORCH[name])


def test_the_runner_of_mmengine(alone):
    verify(alone["runner"], *TRAINED)


def test_a_script_that_catches_the_exit_is_ended_with_its_files_saved(alone):
    assert alone["stubborn"]["files"] == {"log": b"01234 caught5"}


def test_the_losses_before_a_failure_are_kept(alone):
    assert [each is None for each in alone["nan_loss"]["measures"]["loss"]] == [False, False, True]


def test_a_loss_that_stays_nan_fails_a_check_without_steps(alone):
    assert outcome(alone["no-steps"]) == (
        "failed",
        "the loss is nan at step 3, and is not finite from there on",
    )


def test_a_crash_fails_although_the_shell_drops_its_status(alone):
    verify(alone["piped"], "failed", "a Python that it started exited with status 1 after 2 of 4 steps")


def test_a_start_check_does_not_train(alone):
    status, detail = outcome(alone["starts"])
    assert status == "passed" and detail.startswith("reached its first forward pass (trainer.py:")


def test_a_start_check_fails_with_the_error_of_its_script(alone):
    assert outcome(alone["cannot-start"])[1].endswith("ModuleNotFoundError: No module named 'absent'")


def test_every_rank_ends_although_one_is_slower(together):
    verify(together["ddp"], *TRAINED)


def test_the_rank_whose_loss_spoiled_the_weights_is_blamed(together):
    assert [(rank["status"], rank["detail"]) for rank in together["ddp_nan"]["ranks"]] == [
        ("victim", "stopped by the failure of rank 1"),
        ("failed", "the loss is nan at step 3"),
    ]


def test_a_command_that_starts_its_own_ranks_proves_the_level(together):
    assert outcome(together["spawns"]) == TRAINED and "one_process" not in together["spawns"]

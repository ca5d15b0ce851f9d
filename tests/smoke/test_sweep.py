"""How the operator sweep judges: what a failure says, what excuses a type, and how much error is allowed."""

import importlib
from types import SimpleNamespace

import pytest

from knowngood_smoke.catalogue import CHECKS, applicable
from knowngood_smoke.context import Run
from knowngood_smoke.sweep import support
from knowngood_smoke.sweep.tolerance import EXACT, FEW, MANY, tolerance

FAMILIES = [check for check in CHECKS if check.name.startswith("ops-")]
MODULES = [f"knowngood_smoke.checks.{check.name.replace('-', '_')}" for check in FAMILIES]
OPS = [op for module in MODULES for op in importlib.import_module(module).TABLE]
COMPLAINTS = {
    "ops-activations": "leaky_relu in bfloat16 on [7, 37]: output 0: ",
    "ops-norms": "layer_norm in float32 on [16, 2048], [2048], [2048]: output 0: 1 of 32768 values are wrong",
    "ops-losses": "l1_loss in float32 on [6, 13], [6, 13]: there is no gradient of input 0",
    "ops-attention": "multi_head_attention_forward in float64 on [8, 2, 16]",
    "ops-indexing": "embedding in bfloat16 on [11, 6], [12]: RuntimeError: an illegal instruction",
    "ops-fft": "fft.rfft in float32 on [4, 32]: RuntimeError: \"kernel\" not implemented for 'Float'",
}


def run_on(device, torch, cuda="12.1"):
    return Run(SimpleNamespace(type=device), 0, 1, {"torch": torch, "cuda": cuda}, None)


@pytest.fixture(scope="module")
def broken(box):
    return box.suite("cpu", only=[*COMPLAINTS, "ops-rnn"], BREAK="sweep_faults")


@pytest.mark.parametrize("name", COMPLAINTS)
def test_a_failure_names_the_operator_the_type_and_the_shape(broken, name):
    (rank,) = broken.ranks(name)
    assert rank["status"] == "failed"
    assert rank["detail"].startswith(COMPLAINTS[name])


def test_a_half_type_that_torch_refuses_is_left_out(broken):
    assert broken.statuses("ops-rnn") == ["passed"]


def test_the_sweep_is_core_at_every_level_of_the_oldest_torch():
    assert len({op.name for op in OPS}) == len(OPS) >= 50
    for level in ("cpu", "multi-cpu", "multi-node-cpu", "gpu", "multi-gpu", "multi-node-gpu"):
        assert all(check.core and check in applicable(level, {"torch": "1.4.0"}) for check in FAMILIES)


NO_HALF = "\"kernel\" not implemented for 'Half'"
NO_BACKEND = "No available kernel. Aborting execution."


@pytest.mark.parametrize(
    ("device", "torch", "dtype", "message", "optional_backend", "excused"),
    [
        ("cpu", "2.4.1", "float16", NO_HALF, False, True),
        ("cpu", "2.4.1", "bfloat16", NO_HALF, False, False),
        ("cpu", "2.4.1", "float32", NO_HALF, False, False),
        ("cpu", "2.4.1", "float16", f"CUDA error, and then {NO_HALF}", False, False),
        ("cuda", "1.8.0", "float16", NO_HALF, False, True),
        ("cuda", "1.4.0", "float16", "_th_sort not supported on CUDAType for Half", False, True),
        ("cuda", "2.4.1", "float16", NO_HALF, False, False),
        ("cuda", "2.4.1", "float16", NO_BACKEND, True, True),
        ("cuda", "2.4.1", "float16", NO_BACKEND, False, False),
        ("cuda", "2.4.1", "float32", NO_BACKEND, True, False),
        ("cuda", "2.4.1", "float16", "CUDA error: no kernel image is available", True, False),
    ],
)
def test_only_torchs_own_refusal_excuses_a_type(device, torch, dtype, message, optional_backend, excused):
    assert (
        support.is_refusal(run_on(device, torch), RuntimeError(message), dtype, optional_backend) is excused
    )


@pytest.mark.parametrize(
    ("torch", "cuda", "capability", "has_it"),
    [("2.1.2", "12.1", (8, 0), True), ("2.1.2", "12.1", (7, 5), False), ("1.12.1", "10.2", (8, 6), False)],
)
def test_bfloat16_is_asked_only_of_gpus_that_have_it(monkeypatch, torch, cuda, capability, has_it):
    monkeypatch.setattr(support, "capability", lambda run: capability)
    assert support.half_types(run_on("cuda", torch, cuda), small=False) == ["float16"] + ["bfloat16"] * has_it


def test_a_tolerance_grows_with_the_type_the_roundings_and_the_length():
    assert tolerance("float32", FEW, 10) < tolerance("float16", FEW, 10) < tolerance("bfloat16", FEW, 10)
    assert tolerance("float16", FEW, 10) < tolerance("float16", MANY, 10)
    assert tolerance("float32", FEW, 10) < tolerance("float32", FEW, 100_000)
    assert tolerance("bfloat16", EXACT, 100_000) == 0


def test_no_line_allows_more_than_the_documented_error():
    for op in OPS:
        for case in filter(None, op.sizes):
            assert tolerance("float32", op.rounding, case.terms) < 6e-4, op.name
            assert tolerance("float16", op.rounding, case.terms) < 0.017, op.name
            assert tolerance("bfloat16", op.rounding, case.terms) < 0.13, op.name

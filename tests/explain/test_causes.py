import json
import re
import string
from pathlib import Path

import pytest
import tomli
from packaging.specifiers import SpecifierSet

from knowngood.explain import catalogue, diagnose, examine
from knowngood.explain.advice import ADVISERS
from knowngood.facts import packages
from knowngood.facts.causes import causes
from knowngood_smoke.catalogue import CHECKS

HERE = Path(__file__).parent
LOGS = HERE.parent / "importer" / "reports" / "samples" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
HEALTHY = (HERE / "healthy.log").read_text()
WORDINGS = tomli.loads((HERE / "wordings.toml").read_text(encoding="utf-8"))
TRAINING = "2023-09-21 16:01:33,275 - mmdet - INFO - Epoch [1][600/617]\tlr: 2.398e-02, loss: 0.61\n" * 20
AFTERMATH = """
RuntimeError: [gloo/transport/tcp/pair.cc:598] Connection closed by peer [127.0.0.1]:7714
[E ProcessGroupNCCL.cpp:737] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)
ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 0 (pid: 1)
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


def interleaved(text):
    return "".join(f"[rank1]: {line}\n[rank0]: step 4 done\n" for line in text.splitlines())


FORMS = {
    "plain": str,
    "ranked": prefixed("[rank3]: "),
    "stamped": prefixed("[2022-06-18T02:31:53.944Z] "),
    "slurm": prefixed("12: "),
    "buildkit": prefixed("#12 231.8 "),
    "quoted": prefixed("> "),
    "interleaved": interleaved,
    "coloured": lambda text: re.sub(r"(\w+Error)", "\x1b[0;31m\\1\x1b[0m", text),
    "flattened": lambda text: text.replace("\n", " "),
    "glued": lambda text: text.replace("\n", ""),
    "json": lambda text: json.dumps({"log": text}),
    "crlf": lambda text: text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["blame"]])
def test_a_reported_error_is_found_however_the_log_is_written(name, form):
    sample = (LOGS / name).read_text()
    (alone,) = diagnose(sample)
    (buried,) = diagnose(FORMS[form](HEALTHY + TRAINING + sample + AFTERMATH))
    assert alone.blame == buried.blame == EXPECTED[name]["blame"]
    assert alone.id == buried.id
    assert alone.line in " ".join(line.strip() for line in sample.splitlines())
    assert len(buried.line) <= 1200


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [name for name in EXPECTED if not EXPECTED[name]["blame"]])
def test_a_harmless_warning_is_no_finding(name, form):
    assert diagnose(FORMS[form](HEALTHY + (LOGS / name).read_text() + TRAINING)) == []


@pytest.mark.parametrize(
    ("name", "remedies"),
    [
        ("driver-too-old", ["Upgrade the host's NVIDIA driver", "older CUDA"]),
        ("local-rank-flag", ["'--local-rank'", "torch 1.x"]),
        ("founding-index-reduce", ["1.13.0"]),
        ("founding-radix-sort", ["1.9.0", "Avoid 1.8.1"]),
        ("founding-dataset-order", ["0.18.0", "suspect the data"]),
        ("founding-empty-batch", ["1.8.0"]),
        ("founding-ddp-unused", ["find_unused_parameters=True"]),
        ("label-out-of-range", ["num_classes"]),
        ("custom-module-not-registered", ["custom_imports"]),
        ("yapf-verify", ["0.40.1"]),
        ("blackwell-sm120-unsupported", ["torch 2.7 or later", "CUDA 12.8 or later"]),
        ("deepspeed-cuda-mismatch", ["CUDA 10.1 toolkit", "torch 1.7.1+cu110"]),
        ("flash-attn-needs-ampere", ["sdpa", "eager"]),
        ("huggingface-hub-cached-download", ["huggingface_hub<0.26", "diffusers"]),
        ("indices-on-other-device", ["torch 1.12", "move the indices"]),
        ("mmcv-version-assert", ["mmcv 2.1.0"]),
        ("triton-cannot-link-libcuda", ["libcuda.so", "stubs"]),
        ("xformers-hopper-kernel-on-blackwell", ["Uninstall", "sdpa"]),
        ("xformers-tensors-on-cpu", ["to the GPU"]),
    ],
)
def test_the_fix_is_the_one_that_worked(name, remedies):
    fix = diagnose((LOGS / f"{name}.txt").read_text())[0].fix
    assert all(remedy in fix for remedy in remedies)


@pytest.mark.parametrize(
    ("cause", "text"), [(key, text) for key, texts in WORDINGS.items() for text in texts]
)
def test_other_wordings(cause, text):
    assert [finding.id for finding in diagnose(text)][:1] == [cause]


@pytest.mark.parametrize("form", FORMS)
def test_a_healthy_log_has_no_findings(form):
    assert diagnose(FORMS[form](HEALTHY + TRAINING)) == []


def test_a_healthy_log_has_no_first_error():
    assert examine(HEALTHY).first_error is None


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'gt_bboxes'",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x10 and 20x2)",
        "ModuleNotFoundError: No module named 'my_project.heads'",
        "ImportError: cannot import name 'imraed' from 'mmcv' (/e/mmcv/__init__.py)",
        "ImportError: cannot import name 'file_ext' from 'utils'",
        "AttributeError: module 'numpy' has no attribute 'flaot'",
        "AttributeError: module 'torch' has no attribute 'tensr'",
        "AttributeError: 'int' object has no attribute 'type'",
        "IndexError: The shape of the mask [32, 3] at index 1 does not match the shape of the indexed tensor",
        "RuntimeError: \"bitwise_and_cpu\" not implemented for 'Float'",
        "train.py: error: unrecognized arguments: --lr 0.1",
        "FileNotFoundError: [Errno 2] No such file or directory: 'data/train.json'",
        "StopIteration",
    ],
)
@pytest.mark.parametrize("victim_first", [False, True])
def test_a_bug_in_the_code_is_shown_and_not_blamed_on_the_environment(error, victim_first):
    harmless_here = (
        "UserWarning: \nNVIDIA A2 with CUDA capability sm_86 is not compatible with this PyTorch.\n"
    )
    traceback = f'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\n{error}\n'
    parts = [AFTERMATH, traceback] if victim_first else [traceback, AFTERMATH]
    found = examine(HEALTHY + harmless_here + "".join(parts))
    assert found.findings == ()
    assert found.first_error.line == error


def test_source_lines_in_a_traceback_are_not_errors():
    found = examine(
        '    210     raise AssertionError("Torch not compiled with CUDA enabled")\n'
        '--> 211     if "CUDA out of memory" in str(error):\n'
        "NameError: name 'error' is not defined\n"
    )
    assert (found.findings, found.first_error.line_number) == ((), 3)


def test_symptoms_alone_name_no_cause():
    found = examine("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED\nChildFailedError: \n")
    assert found.findings == ()
    assert "cuDNN" in found.first_error.line


def test_a_traceback_cut_short_is_not_taken_for_health():
    assert examine('Traceback (most recent call last):\n  File "a.py", line 3').first_error.line_number == 1


def test_the_first_of_two_errors_is_the_likelier():
    text = "OSError: [Errno 28] No space left on device\nRuntimeError: CUDA out of memory.\n"
    assert [(each.id, each.line_number) for each in diagnose(text)] == [("disk-full", 1), ("gpu-memory", 2)]


@pytest.mark.parametrize("cause", causes().values(), ids=lambda cause: cause.id)
def test_the_catalogue_is_sound(cause):
    assert cause.id in WORDINGS
    assert cause.source.startswith("https://")
    assert set(cause.hides) <= set(causes())
    assert cause.check in (None, *(check.name for check in CHECKS))
    assert all("{" in spec or SpecifierSet(spec) for spec in cause.wants.values())
    assert cause.advice in (None, *ADVISERS)
    assert all(SpecifierSet(spec) for wants in cause.cases.values() for spec in wants.values())
    for name, spec in cause.nearest.items():
        assert name == "python" or spec.removeprefix("==") in SpecifierSet(cause.wants[name])
    fields = {name for _, name, _, _ in string.Formatter().parse(cause.cause + cause.fix) if name is not None}
    for sign in cause.wordings():
        assert catalogue.keywords(sign)
        patterns = [each for each in (sign.text, sign.before, sign.unless, *sign.near) if each]
        assert not any(re.search('[A-Z"`]', re.sub(r"\(\?P|\\[A-Z]", "", each)) for each in patterns)
        assert fields <= {name for each in patterns for name in catalogue.compiled(each).groupindex}


@pytest.mark.parametrize(
    ("text", "wants"),
    [
        ("MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4, <2.2.0.", ">=2.0.0rc4,<2.2.0"),
        ("MMCV==2.1.0 is used but incompatible. Please install mmcv>=1.3.17, <=1.8.0.", ">=1.3.17,<1.8.0"),
        ("MMCV==1.3.1 is used but incompatible. Please install mmcv>=1.0.5, <=1.0.5.", "==1.0.5"),
        ("MMCV==1.2.0 is used but incompatible. Please install mmcv>=1.3.17.", ">=1.3.17"),
        ("MMCV==1.3.9 is used but incompatible. Please install mmcv>=(1, 3, 13, 0, 0, 0)", None),
    ],
)
def test_a_remedy_takes_the_limits_that_the_log_states(text, wants):
    assert diagnose(f"AssertionError: {text}")[0].wants == ({"mmcv": wants} if wants else {})


def test_a_remedy_takes_the_package_that_the_log_names():
    (found,) = diagnose(WORDINGS["transformers-dependency"][0])
    assert found.wants == {"huggingface-hub": ">=0.34.0,<1.0"}


def test_a_rule_of_the_lock_names_only_a_cause_with_a_fixed_remedy():
    named = {rule.cause for package in packages.known().values() for rule in package.constraint} - {None}
    assert "numpy-abi" in named
    for cause in named:
        assert causes()[cause].wants and "{" not in repr(list(causes()[cause].wants.items()))


@pytest.mark.parametrize(
    "skipped",
    [
        "cpu: index-reduce-int64 skipped on rank 0: index_reduce came with torch 1.12",
        '{"rank": 0, "status": "skipped", "detail": "index_reduce came with torch 1.12", "seconds": 0.001}',
    ],
)
def test_a_skipped_check_in_the_suites_log_is_no_error(skipped):
    assert diagnose(skipped) == []
    assert [each.id for each in diagnose(f"{skipped}\nRuntimeError: CUDA out of memory.\n")] == ["gpu-memory"]

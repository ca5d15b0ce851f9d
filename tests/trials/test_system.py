import pytest
from msgspec.structs import replace

from knowngood.core.model import SmokeSettings
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.trials.job import Node
from knowngood.trials.run import run_trial
from trials.stand_ins import SUBJECT, ending, report, trial_at

NO_GL = "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
NO_COMPILER = "BackendCompilerFailed: InvalidCxxCompiler: No working C++ compiler found"
NOT_SAVED = "RuntimeError: [enforce fail at inline_container.cc:274] . unexpected pos 448 vs 342"


@pytest.mark.parametrize(
    ("kind", "check", "detail", "require", "status", "words"),
    [
        ("folder", "matmul", NO_GL, (), "error", "apt-get install libgl1"),
        ("image", "matmul", NO_GL, (), "failed", "libGL"),
        ("folder", "matmul", NO_GL.replace("libGL.so.1", "libcudart.so.11.0"), (), "failed", "libcudart"),
        ("folder", "matmul", NOT_SAVED, (), "error", "disk space"),
        ("image", "matmul", NOT_SAVED, (), "error", "disk space"),
        ("folder", "matmul", "libc.so.6: version `GLIBC_2.34' not found", (), "error", "apptainer"),
        ("folder", "torch-compile", NO_COMPILER, (), "passed", ""),
        ("folder", "torch-compile", NO_COMPILER, ("torch-compile",), "error", "apt-get install g++"),
    ],
)
def test_what_a_folder_takes_from_the_system_is_the_hosts(
    kind, check, detail, require, status, words, tmp_path
):
    smoke = SmokeSettings(require=require)
    output = ending(report("cpu", failing=detail, check=check))
    subject = replace(SUBJECT, kind=kind)
    result = run_trial(
        subject, trial_at("cpu"), smoke, tmp_path, tmp_path / "log", lambda _: [(Node(), output)]
    )
    verdict = judge(result, PassCriteria.of(smoke, tmp_path))
    assert verdict.status == status and words in (verdict.reason or "")
    if status == "passed":
        assert [run.ranks[0].status for run in result.attempts[0].checks if run.name == check] == ["skipped"]

"""[smoke] and [indexes]."""

import pytest

from knowngood.core.errors import InputError
from knowngood.core.model import Indexes, SmokeSettings, UserCheck
from knowngood.matrix.parse import indexes_from_env
from knowngood.matrix.plan import plan_text
from matrices import FILE, refusal

BLOCK = '[[matrix]]\ntorch = "2.1.2"\n'


@pytest.fixture(autouse=True)
def no_index_variables(monkeypatch):
    for name in Indexes.__struct_fields__:
        monkeypatch.delenv(f"KNOWNGOOD_{name.upper()}_INDEX", raising=False)


@pytest.fixture
def file(tmp_path):
    folder = tmp_path / "project"
    (folder / "data").mkdir(parents=True)
    (folder / "train.py").touch()
    (tmp_path / "outside.py").touch()
    (folder / "link.py").symlink_to(tmp_path / "outside.py")
    return folder / "matrix.toml"


def test_smoke(file):
    text = """
        [smoke]
        require = ["index-reduce-int64", "mine"]
        env = { b = "x y", A = 1 }
        gpu_count = 2
        timeout = "90"
        levels = ["GPU", "cpu"]
        share_gpus = true
        [[smoke.check]]
        name = "mine"
        script = "./train.py"
        args = ["--lr", 0.10]
        files = ["data/", "."]
        [[smoke.check]]
        name = "other"
        command = "python -c 'import a; print(1)' \\"two words\\""
        levels = "multi_gpu"
        required = false
        timeout = 5
    """
    assert plan_text(BLOCK + text, file).smoke == SmokeSettings(
        require=("index-reduce-int64", "mine"),
        env=(("A", "1"), ("b", "x y")),
        gpu_count=2,
        timeout=90,
        levels=("cpu", "gpu"),
        share_gpus=True,
        checks=(
            UserCheck("mine", script="train.py", args=("--lr", "0.10"), files=("data", ".")),
            UserCheck(
                "other",
                command=("python", "-c", "import a; print(1)", "two words"),
                levels=("multi-gpu",),
                required=False,
                timeout=5,
            ),
        ),
    )


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('script = "../outside.py"', "inside the matrix file's folder"),
        ('script = "link.py"', "inside the matrix file's folder"),
        ('script = "train.py"\nfiles = "/tmp"', "inside the matrix file's folder"),
        ('script = "absent.py"', "does not exist"),
        ('script = "data"', "not a file"),
        ("", "either a script or a command"),
        ('script = "train.py"\ncommand = "true"', "not both"),
        ('command = ""', "empty"),
        ('command = "python \'a"', "no closing quotation"),
        ('command = "python a.py && python b.py"', "needs a shell"),
        ('command = """python a.py\npython b.py"""', "needs a shell"),
        ('command = "true"\ntimeout = 0', "whole number"),
        ('command = "true"\nlevels = "multigpu"', "'multi-gpu'?"),
        ('command = "true"\nlevels = "gpu"\n[smoke]\nlevels = "cpu"', "would never run"),
        ('command = "true"\n[[smoke.check]]\nname = "Mine"\ncommand = "true"', "another check"),
        ('command = "true"\n[[smoke.check]]\nname = "index-reduce-int64"\ncommand = "true"', "built-in"),
        ('command = "true"\n[[smoke.check]]\nname = "../x"\ncommand = "true"', "cannot name a check"),
        ('command = "true"\n[smoke.env]\n"A=B" = "1"', "environment variable"),
    ],
)
def test_bad_checks(file, lines, words):
    assert words in refusal(f'{BLOCK}[[smoke.check]]\nname = "mine"\n{lines}', file)


def test_the_environment_wins_over_the_file(monkeypatch):
    text = BLOCK + '[indexes]\npypi = "https://a.example.org/simple/"\ntorch = "https://b.example.org"'
    monkeypatch.setenv("KNOWNGOOD_TORCH_INDEX", "http://me:p%40ss@127.0.0.1:8080/whl")
    monkeypatch.setenv("KNOWNGOOD_PYPI_INDEX", "")
    plan = plan_text(text, FILE)
    assert plan.indexes == Indexes("https://a.example.org/simple", "http://me:p%40ss@127.0.0.1:8080/whl")
    assert plan.cells == plan_text(BLOCK, FILE).cells


@pytest.mark.parametrize(
    "lines",
    [
        '[indexes]\npypi = "ftp://me:hunter2@example.org"',
        '[indexes]\npypi = "https://me:hunter2/x@example.org"',
        '[indexes]\npypi = "https://me:hunter2@example.org/a b"',
        '[indexes]\npypi = "https://example.org/?token=hunter2"',
        '[indexes]\npypi = ["https://me:hunter2@example.org"]',
        "[indexes]\npypi = https://me:hunter2@example.org",
        '[indexes]\n"https://me:hunter2@example.org" = 1',
        'base_image = "https://me:hunter2@example.org/base"',
    ],
)
def test_a_password_is_never_echoed(lines):
    assert "hunter2" not in refusal(BLOCK + lines)


def test_a_bad_variable_is_named_without_its_value(monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CONDA_INDEX", "me:hunter2@example.org")
    with pytest.raises(InputError, match="KNOWNGOOD_CONDA_INDEX") as caught:
        indexes_from_env()
    assert "hunter2" not in caught.value.message + caught.value.fix

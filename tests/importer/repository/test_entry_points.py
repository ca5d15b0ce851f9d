"""`import` writes a check that each entry point starts."""

import pytest

from importer.repository.checkouts import SETUP, readme
from knowngood.matrix.plan import plan_text

MAIN = "if __name__ == '__main__':\n    main()\n"
SCRIPT = f"import torch\n{MAIN}"


@pytest.fixture
def starts(found, folder):
    """What each start check runs, as the planner reads it. Only the first is required."""

    def make(files):
        plan = plan_text(found(files, day=None).text, folder / "matrix.toml")
        checks = [check for check in plan.smoke.checks if check.start]
        assert [check.required for check in checks] == [position == 0 for position in range(len(checks))]
        assert {(check.files, check.levels) for check in checks} <= {((".",), ("cpu", "gpu"))}
        return [check.script or " ".join(check.command) for check in checks]

    return make


@pytest.mark.parametrize(
    "line",
    [
        "python tools/go.py --config a.py",
        "$ CUDA_VISIBLE_DEVICES={GPU ID} python3 -u ./tools/go.py",
        "python -m torch.distributed.launch --nproc_per_node 8 \\\n  tools/go.py",
        "torchrun --standalone tools/go.py",
        "accelerate launch --config_file a.yaml tools/go.py",
        "deepspeed --num_gpus=2 tools/go.py",
        "uv run tools/go.py",
        "cd tools && python go.py",
        "bash tools/dist.sh 8",
        "./tools/dist.sh",
    ],
)
def test_what_the_readme_runs(starts, line):
    shell = 'GPUS=$1\n$PYTHON -m torch.distributed.run "$(dirname "$0")"/go.py\nbash tools/dist.sh\n'
    files = {"tools/go.py": SCRIPT, "tools/other.py": SCRIPT, "tools/dist.sh": shell, "a.py": "import torch"}
    assert starts(files | {"README.md": readme(line, heading="Usage")}) == ["tools/go.py"]


def test_modules_and_console_scripts(starts):
    files = {
        "setup.py": SETUP.format("net", "entry_points={'console_scripts': ['net-serve = net.cli:main']}"),
        "net/__init__.py": "",
        "net/cli.py": "import torch",
        "net/fit/__main__.py": "import torch",
        "README.md": readme("net-serve --port 1", "torchrun -m net.fit", "python -m pip install ."),
    }
    assert sorted(starts(files)) == ["net-serve", "python -m net.fit"]


@pytest.mark.parametrize(
    ("names", "shown", "main"),
    [
        (["demo.py", "train.py"], "demo.py", "train.py"),
        (["main_finetune.py", "main_pretrain.py", "main_eval.py"], "", "main_pretrain.py"),
        (["train_index.py", "tools/train.py"], "train_index.py", "tools/train.py"),
        (["train_a.py", "train_b.py"], "train_b.py", "train_b.py"),
        (["demo.py", "examples/a/train.py"], "demo.py", "demo.py"),
        (["main.py", "third_party/a/train.py", "tests/train_test.py"], "", "main.py"),
        (["bench.py", "example.py"], "", "example.py"),
        (["demo.py", "net/__init__.py", "net/a/b/train.py"], "demo.py", "demo.py"),
    ],
)
def test_the_training_script_is_the_required_one(starts, names, shown, main):
    assert starts(dict.fromkeys(names, SCRIPT) | {"README.md": readme(f"python {shown}")})[0] == main


def test_a_library_module_and_a_script_for_another_framework_are_no_entry_points(starts):
    files = {"trainer.py": "import torch\nclass Trainer: pass", "train_jax.py": f"import jax\n{MAIN}"}
    assert starts(files | {"main.py": SCRIPT}) == ["main.py"]


@pytest.mark.parametrize(
    ("imports", "expected"),
    [
        ("import helper", "tools/train.py"),
        ("import model", "python -m tools.train"),
        ("from . import helper", "python -m tools.train"),
        ("import sys\nsys.path.append('.')\nimport model", "tools/train.py"),
    ],
)
def test_a_script_is_started_so_that_it_finds_the_projects_modules(starts, imports, expected):
    files = {
        "tools/train.py": f"{imports}\n{MAIN}",
        "tools/helper.py": "import torch",
        "model.py": "import torch",
    }
    assert starts(files) == [expected]


def test_the_number_is_bounded_and_the_rest_are_named(imported):
    matrix, notes = imported({f"{letter}/train.py": SCRIPT for letter in "abcdef"}, day=None)
    names = [check["name"] for check in matrix["smoke"]["check"] if "start" in check]
    assert names == ["start-train", "start-train-2", "start-train-3", "start-train-4"]
    assert "e/train.py, f/train.py" in notes


def test_source_does_not_hide_the_compiled_package(imported):
    files = {
        "setup.py": SETUP.format("net", "packages=['net'], ext_modules=[CUDAExtension('net._C', [])]"),
        "net/__init__.py": "import torch",
        "train.py": f"import net\n{MAIN}",
    }
    assert imported(files, day=None)[0]["smoke"]["check"][-1]["files"] == ["setup.py", "train.py"]


def test_what_the_main_script_imports_and_asserts_is_installed(imported):
    files = {
        "requirements.txt": "opencv-python-headless\nmmpycocotools\ntimm",
        "train.py": "from torch.utils.tensorboard import SummaryWriter\nimport cv2, engine, stranger, told\n"
        f"try:\n    import wandb\nexcept ImportError:\n    pass\n{MAIN}",
        "engine.py": 'import timm, yaml, pycocotools\nassert timm.__version__ == "0.3.2"\n',
        "main_plot.py": f"import matplotlib\n{MAIN}",
        "README.md": readme("pip install told==1.2 unused==3", heading="Install").replace(
            "Install", "Install (optional)"
        ),
    }
    matrix, notes = imported(files, day=None)
    assert matrix["packages"] == {"timm": "===0.3.2", "tensorboard": "*", "told": "===1.2", "pyyaml": "*"}
    assert "unused==3" in notes


def test_code_in_a_subfolder_brings_its_own_requirements(imported):
    files = {
        "code/train.py": SCRIPT,
        "code/requirements.txt": "torch==1.12.1",
        "web/requirements.txt": "flask",
    }
    matrix, notes = imported(files, day=None)
    assert (matrix["requirements"], matrix["torch"]) == (["code/requirements.txt"], "1.12.1")
    assert "web/requirements.txt" in notes


def test_packages_in_subfolders(imported):
    files = {f"packages/{name}/setup.py": SETUP.format(name, "") for name in ("one", "two")}
    matrix, _ = imported(files | {"packages/one/one/__init__.py": "import torch"}, day=None)
    assert set(matrix["package"]) == {"one", "two"}
    assert matrix["smoke"]["check"][0]["command"][-1] == "import one"


@pytest.mark.parametrize("path", ["'core'", "find_core()"])
def test_a_module_on_the_scripts_own_path_is_not_taken_for_a_package(imported, path):
    files = {"train.py": f"import sys\nsys.path.append({path})\nimport torch, datasets, evaluate\n{MAIN}"}
    matrix, _ = imported(files | {"evaluate.py": "import torch, datasets", "core/datasets.py": ""}, day=None)
    assert ("packages" in matrix, [it["name"] for it in matrix["smoke"]["check"]]) == (False, ["start-train"])


def test_a_folder_with_an_environment_of_its_own_is_another_project(imported):
    files = {"requirements.txt": "torch", "demo.py": SCRIPT, "b/requirements.txt": "a", "b/train.py": SCRIPT}
    matrix, notes = imported(files | {"README.md": readme("python demo.py")}, day=None)
    assert [check["script"] for check in matrix["smoke"]["check"]] == ["demo.py"]
    assert "of their own: b/train.py" in notes

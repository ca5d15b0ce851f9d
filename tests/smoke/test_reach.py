"""When the suite accepts outcomes from before an edit. Each refusal here stands against a wrong green.

torch is a stand-in that does what real ones do: it tries an optional module, and loads entry points.
"""

import json
import shutil

import pytest

from knowngood_smoke import transfer
from smoke.distributions import TORCH, install
from smoke.own_checks import make_project, start

OPTIONAL = "\ntry:\n    import optional\nexcept ImportError:\n    pass\n"
IN_LAUNCHER = "try:\n    import launcher_plugin\nexcept ImportError:\n    pass\n"
MINE = {"mine/__init__.py": "", "mine/ops.so": "one", "mine/table.json": "{}"}
INFO = "mine-1.0.dist-info/"


def run(folder, files, *options, checks=()):
    """The report of a level in an environment in which the project is these files."""
    shutil.rmtree(folder / "site", ignore_errors=True)
    site = make_project(folder, {}) / "site"
    (site / "torch/__init__.py").write_text(TORCH["torch/__init__.py"] + OPTIONAL)
    (site / "torch/distributed/launch.py").write_text(IN_LAUNCHER + TORCH["torch/distributed/launch.py"])
    install(site, "mine", {name: text for name, text in files.items() if not name.startswith(INFO)})
    with (site / INFO / "RECORD").open("a") as record:
        for name in {f"{INFO}METADATA", *(name for name in files if name.startswith(INFO))}:
            record.write(f"{name},,\n")
            with (site / name).open("a") as stream:
                stream.write(files.get(name, ""))
    (site / INFO / "knowngood-imports.txt").write_text("mine")
    asked = ["--level=cpu", '--expect={"mine": "*"}', "--only=versions", "--only=imports", "--project=mine"]
    with start(folder, list(checks), *asked, *options, TMPDIR=str(folder)) as process:
        report = json.loads(transfer.unpack(process.communicate()[0]))
    assert not report["problem"]
    return report


def ran(report):
    return [check["name"] for check in report["checks"]]


@pytest.fixture(scope="module")
def carry(tmp_path_factory):
    """Without --fail-fast the ranks themselves run `imports`, whose import of the project is no reach."""
    report = run(tmp_path_factory.mktemp("before"), MINE)
    assert (report["project"]["reached"], report["carried"]) == (None, False)
    return ["--fail-fast", f"--carry={report['project']['digest']}"]


@pytest.mark.parametrize("edit", [{"mine/__init__.py": "edited = 1"}, {"mine/more/new.py": ""}])
def test_after_an_edit_of_python_code_only_the_imports_run(tmp_path, carry, edit):
    report = run(tmp_path, MINE | edit, *carry)
    assert (report["carried"], ran(report), report["project"]["reached"]) == (True, ["imports"], None)


def test_a_broken_import_is_still_found(tmp_path, carry):
    (imports,) = run(tmp_path, MINE | {"mine/__init__.py": "import absent"}, *carry)["checks"]
    assert "No module named 'absent'" in imports["ranks"][0]["detail"]


def test_a_check_that_empties_the_temporary_folder_does_not_take_the_answer_back(tmp_path, carry):
    tidy = {"name": "tidy", "command": ["sh", "-c", 'rm "$(dirname "$KNOWNGOOD_OUT")"/../knowngood-*/mine']}
    report = run(tmp_path, MINE, *carry, checks=[tidy])
    assert report["checks"][1]["ranks"][0]["status"] == "passed"
    assert (report["carried"], report["project"]["reached"]) == (True, None)


@pytest.mark.parametrize(
    "edit",
    [
        {"mine/ops.so": "two"},
        {"mine/table.json": "[]"},
        {"optional.py": ""},
        {"mine.pth": "import mine"},
        {"sitecustomize.py": ""},
        {f"{INFO}METADATA": "Requires-Dist: other\n"},
        {f"{INFO}entry_points.txt": "[any]\nmine = mine:load\n"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_any_other_change_runs_everything(tmp_path, carry, edit):
    report = run(tmp_path, MINE | edit, *carry)
    assert (report["carried"], ran(report)) == (False, ["imports", "versions"])


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"mine.pth": "import mine"}, "Python runs its mine.pth at every start"),
        ({"knowngood-editable-other.pth": ""}, "Python runs its knowngood-editable-other.pth"),
        ({"sitecustomize.py": ""}, "Python runs its sitecustomize.py"),
        ({"usercustomize/__init__.py": ""}, "Python runs its usercustomize"),
        ({"torch/version.py": "cuda = None"}, "its torch/version.py hides a file of another package"),
        ({"torch/plugin.py": ""}, "its torch/plugin.py hides"),
        ({"time.py": ""}, "time is imported before any check runs"),
        ({"../include/stdio.h": None}, "it installs ../include/stdio.h outside site-packages"),
        ({f"{INFO}entry_points.txt": "[torch.backends]\nmine = mine:load\n"}, "in torch.backends"),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_a_project_that_needs_no_import_to_be_reached_never_carries(tmp_path, files, reason):
    found = run(tmp_path, MINE | files, "--fail-fast")["project"]
    assert reason in found["reached"]
    assert not run(tmp_path, MINE | files, "--fail-fast", f"--carry={found['digest']}")["carried"]


@pytest.mark.parametrize("options", [[], ["--fail-fast"]])
@pytest.mark.parametrize(
    ("name", "code"), [("optional", ""), ("optional", "raise ImportError"), ("launcher_plugin", "")]
)
def test_a_module_that_torch_asks_for_is_reached_even_if_it_does_not_import(tmp_path, name, code, options):
    report = run(tmp_path, MINE | {f"{name}.py": code}, *options)
    assert report["project"]["reached"] == f"the suite's checks import {name}"

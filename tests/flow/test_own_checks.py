"""The host's side of a user's check, from the matrix file to the table. The suite's reports are made up."""

import contextlib
import os
import runpy
import shutil
import socket
from pathlib import Path

import msgspec
import pytest
from huggingface_hub import constants

from evidence.lab import Lab, edited
from flow.test_decisions import CELL, ROOT, Shelf
from knowngood.core import data, hub, redact
from knowngood.core.errors import InputError
from knowngood.evidence import merge, store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.table import load_table
from knowngood.flow import exported, run_cell, work_on_cells
from knowngood.flow.session import Options
from knowngood.matrix.plan import load_plan
from knowngood.pick.choose import Want, choose
from knowngood.trials import inputs
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import Node
from knowngood.trials.output import Capture, Exit
from knowngood.trials.run import run_trial
from knowngood_smoke import transfer
from trials.stand_ins import ending, report

TRAIN = 'script = "train.py"\n'
DATA = TRAIN + 'data = { "data/tiny" = "${TINY}" }\n'
PYTEST = 'pytest = ""\nfiles = "."\n'
FAILED = {"status": "failed", "detail": "assert 1 == 2"}
CELLS = load_plan(ROOT / "matrix.toml", (CELL,)).cells
COMMIT = "c" * 40


class Project(Shelf):
    """``answer`` gives the user's check its entry in the report."""

    def __init__(self, folder):
        super().__init__(scheduled=False)
        self.folder, self.jobs, self.kept = folder, [], {}
        self.answer = lambda job: {}
        shutil.copytree(ROOT / "dockerfiles", folder / "dockerfiles")
        (folder / "train.py").touch()

    def write(self, keys, levels='"cpu"'):
        smoke = f'[smoke]\nlevels = [{levels}]\n[[smoke.check]]\nname = "mine"\n{keys}\n'
        (self.folder / "matrix.toml").write_text(f'[[matrix]]\ntorch = "2.13.0"\n{smoke}')

    @property
    def matrix(self):
        """With the cell whose lock is committed, although pytest would join it."""
        return msgspec.structs.replace(load_plan(self.folder / "matrix.toml"), cells=CELLS)

    def test(self, subject, trial, smoke, folder, log, show):
        def launch(job):
            self.jobs.append(job)
            document = report(job.level, range(job.nproc), of=subject.versions)
            for check in job.user_checks:
                entry = self.answer(job)
                outcome = {"status": entry.pop("status", "passed"), "detail": entry.pop("detail", "")}
                entry["ranks"] = [{"rank": rank, **outcome} for rank in range(job.nproc)]
                document["checks"].append(
                    {"name": "mine", "revision": check["revision"], "core": False} | entry
                )
            document["checks"] = [it for it in document["checks"] if not job.only or it["name"] in job.only]
            return [(Node(), msgspec.structs.replace(ending(document), kept=self.kept))]

        return run_trial(subject, trial, smoke, folder, log, launch)

    def run(self, **options):
        self.jobs.clear()
        work_on_cells(self.matrix, Options(**options), lambda *_: contextlib.nullcontext(self), run_cell)
        return self.row()

    def row(self):
        return load_table(self.matrix).cells[0]

    def check(self, level="cpu"):
        return next((it for it in self.row().checks if (it.name, it.level) == ("mine", level)), None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(redact, "_paths", frozenset())
    return Project(tmp_path / "project")


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    folder = tmp_path / "private-corpus"
    folder.mkdir()
    (folder / "train.bin").write_bytes(b"1234")
    monkeypatch.setenv("TINY", str(folder))
    return folder


def test_measures_reach_the_table_and_a_new_number_of_steps_is_another_check(project):
    project.write(TRAIN + "steps = 2")
    project.answer = lambda job: {"measures": {"loss": [2.0, 1.5], "step_seconds": 0.1}, "detail": "2 steps"}
    assert project.run().status == "cpu-only"
    assert project.jobs[0].user_checks[0]["steps"] == 2
    assert (project.check().measures["loss"], project.check().detail) == ([2.0, 1.5], "2 steps")
    project.write(TRAIN + "steps = 3")
    assert project.row().status == "stale"


@pytest.mark.parametrize(("again", "status"), [("passed", "flaky"), ("failed", "failed")])
def test_only_the_failed_tests_are_tried_again(project, again, status):
    first = FAILED | {"tests": {"a": "passed", "b": "failed", "c": "skipped"}, "all_tests_ran": True}
    project.answer = lambda job: {"status": again, "tests": {"b": again}} if job.only else dict(first)
    project.write(PYTEST)
    row = project.run()
    assert [(job.only, job.user_checks[0].get("only_tests")) for job in project.jobs] == [
        (None, None),
        (("mine",), ["b"]),
    ]
    assert (row.status, project.check().tests) == (status, first["tests"])
    assert project.check().detail == FAILED["detail"]
    assert all(check.status == "passed" for check in row.checks if check.core) and len(row.checks) > 5
    assert project.run().status == status and not project.jobs


def test_tests_that_did_not_all_run_are_all_tried_again(project):
    project.answer = lambda job: FAILED | {"tests": {"a": "failed"}}
    project.write(PYTEST)
    assert project.run().status == "failed"
    assert "only_tests" not in project.jobs[1].user_checks[0]


@pytest.mark.parametrize("levels", ['"cpu", "multi-cpu"', '"multi-cpu"'])
@pytest.mark.parametrize("keys", ['command = "python train.py"', PYTEST, TRAIN + "start = true"])
def test_one_process_proves_no_level_with_several_ranks_and_holds_nothing_back(project, keys, levels):
    project.answer = lambda job: {"status": "skipped", "one_process": True} if job.nproc > 1 else {}
    project.write(keys, levels)
    row = project.run()
    assert (row.status, row.levels["multi-cpu"]) == ("cpu-only", "passed")
    assert getattr(project.check("multi-cpu"), "status", "skipped") == "skipped"
    assert not any("mine" in item.capabilities for item in row.evidence if item.level == "multi-cpu")
    choices, _ = choose(load_table(project.matrix), Want(needs=("mine",)))
    assert bool(choices) == ('"cpu"' in levels)
    assert project.run() and not project.jobs
    project.answer = lambda job: dict(FAILED)
    assert project.run(retest=True).status == "failed"


def test_asking_only_for_several_ranks_requires_no_one_process_check(project):
    project.write(PYTEST)
    smoke = msgspec.structs.replace(project.matrix.smoke, levels=("multi-cpu",))
    assert PassCriteria.of(smoke, project.folder).required({"torch": "2.13.0"}, False) == {}


def test_a_command_that_starts_its_ranks_is_proof(project):
    project.write('command = "torchrun train.py"', '"multi-cpu"')
    project.run()
    assert project.check("multi-cpu").status == "passed"


def test_a_stored_pass_that_does_not_say_how_many_ranks_ran_is_no_proof(tmp_path):
    lab = Lab(tmp_path)
    lab.write(lab.file.read_text() + '[[smoke.check]]\nname = "mine"\ncommand = "true"')
    row = lab.add(lab.smoke("cpu"), lab.smoke("multi-cpu"))
    assert [check.status for check in row.checks if check.user] == ["passed", "skipped"]
    assert row.status == "cpu-only"
    row = lab.add(edited(lab.smoke("multi-cpu"), "mine", several_ranks=True))
    assert [check.status for check in row.checks if check.user] == ["passed", "passed"]


def test_missing_data_is_not_run_until_it_is_there(project, tiny):
    project.write(DATA, '"cpu", "multi-cpu"')
    tiny.rename(tiny.with_name("away"))
    row = project.run()
    assert row.status == "not-run" and "the data data/tiny is missing" in row.reason
    stored = len(store.load(project.matrix.results_dir))
    assert project.run().status == "not-run" and not project.jobs
    assert len(store.load(project.matrix.results_dir)) == stored
    tiny.with_name("away").rename(tiny)
    assert project.run().status == "cpu-only"
    assert {(job.only, job.mounts) for job in project.jobs} == {(("mine",), (str(tiny),))}


def test_missing_data_of_an_optional_check_holds_nothing_back(project, monkeypatch):
    monkeypatch.setenv("TINY", "")
    project.write(DATA + "required = false")
    assert project.run().status == project.run().status == "cpu-only"
    assert project.check().status == "skipped" and "Set TINY" in project.check().detail


def test_a_start_check_that_needs_a_gpu_blames_no_cell(project):
    project.answer = lambda job: {"status": "skipped", "detail": "apex cannot be imported without a GPU"}
    project.write(TRAIN + "start = true")
    row = project.run()
    assert row.status == "not-run" and "mine did not run: apex" in row.level_reasons["cpu"]


def test_a_node_that_lacks_the_data_stops_only_that_check(project, tiny):
    def lacking(job):
        raise MountMissing("node 1 does not have it", str(tiny))

    project.answer = lacking
    project.write(DATA)
    row = project.run()
    assert row.status == "not-run" and "data/tiny is missing: node 1" in row.reason
    assert sum(check.status == "passed" for check in row.checks) > 5


def test_a_change_of_the_data_is_noticed_and_a_copy_or_its_absence_is_none(project, tiny, monkeypatch):
    (tiny / "large.bin").write_bytes(bytes(3 * data.WHOLE))
    project.write(DATA)
    assert project.run().status == "cpu-only"
    copy = shutil.copytree(tiny, tiny.with_name("copy"), copy_function=shutil.copy)
    for elsewhere in (copy, tiny.with_name("nowhere")):
        monkeypatch.setenv("TINY", str(elsewhere))
        assert project.row().status == "cpu-only"
    monkeypatch.setenv("TINY", str(copy))
    (copy / "train.bin").write_bytes(b"4321")
    assert project.row().status == "stale"
    monkeypatch.setenv("TINY", str(tiny))
    (tiny / "large.bin").write_bytes(bytes(data.WHOLE) + b"1" + bytes(2 * data.WHOLE - 1))
    assert project.row().status == "stale"


def test_a_pass_does_not_move_to_another_path_that_is_missing(project, tiny):
    project.write(TRAIN + f'data = {{ a = "{tiny}" }}')
    assert project.run().status == "cpu-only"
    project.write(TRAIN + f'data = {{ a = "{tiny}-2" }}')
    assert project.row().status == "stale"
    row = project.run()
    assert row.status == "not-run" and "the data a is missing" in row.reason
    shutil.copytree(tiny, f"{tiny}-2")
    assert project.run().status == "cpu-only"


def test_the_fingerprint_looks_at_a_bounded_part_and_sees_a_file_added(tiny, monkeypatch):
    monkeypatch.setattr(data, "MOST_ENTRIES", 10)
    for number in range(100):
        (tiny / str(number)).touch()
    os.utime(tiny, (0, 0))
    seen, lstat = set(), Path.lstat
    monkeypatch.setattr(Path, "lstat", lambda path: seen.add(path) or lstat(path))
    before = str(data.fingerprint_of(str(tiny), tiny))
    assert len(seen) <= 12
    copy = shutil.copytree(tiny, tiny.with_name("copy"))
    assert data.is_same(before, str(data.fingerprint_of(str(copy), tiny)))
    (copy / "more").touch()
    assert not data.is_same(before, str(data.fingerprint_of(str(copy), tiny)))


def test_a_link_must_stay_in_the_checks_data(project, tiny):
    shards = tiny.with_name("shards")
    shards.mkdir()
    (tiny / "same.bin").symlink_to(tiny / "train.bin")
    (tiny / "val").symlink_to("../shards")
    project.write(DATA)
    assert "the link data/tiny/val leads out" in project.run().reason
    project.write(TRAIN + f'data = {{ a = "{tiny}", b = "{shards}", c = "{tiny}/train.bin" }}')
    assert project.run().status == "cpu-only"
    assert project.jobs[0].mounts == (str(tiny), str(shards))


def test_the_home_is_no_data(project):
    project.write(TRAIN + 'data = { a = "~" }')
    assert "the home" in project.run().reason and not project.jobs[0].mounts


def test_the_datas_path_is_in_no_result_or_export_and_the_export_keeps_the_revision(
    project, tiny, monkeypatch
):
    project.write(TRAIN + f'data = {{ "data/tiny" = "{tiny}" }}  # in {tiny}')
    project.answer = lambda job: {"status": "failed", "detail": f"cannot parse {tiny}/train.bin"}
    assert "cannot parse data/tiny/train.bin" in project.run().reason
    out = project.folder.with_name("out")
    exported.write_project(project.matrix, out)
    stored = (path for top in (out, project.matrix.results_dir) for path in top.rglob("*") if path.is_file())
    assert not [path for path in stored if tiny.name.encode() in path.read_bytes()]
    for name in ("dockerfiles", "results"):
        shutil.copytree(project.folder / name, out / name)
    monkeypatch.setenv("KNOWNGOOD_DATA_1", str(tiny))
    project.folder = out
    assert project.run().status == "failed" and not project.jobs


@pytest.mark.parametrize(("module", "is_ours"), [("helpers", True), ("tensorboard", False)])
def test_a_module_that_files_leaves_out_is_named_as_such(project, module, is_ours):
    (project.folder / "helpers.py").touch()
    project.answer = lambda job: {"status": "failed", "detail": f"No module named '{module}'"}
    project.write(TRAIN)
    assert ('`files` leave it out: add "helpers.py"' in project.run().reason) == is_ours


def test_outputs_are_kept_beside_the_log_and_merged_with_it(project, tmp_path, capfdbinary):
    written = {"plots/loss.png": os.urandom(100_000), "empty": b""}
    for name, content in written.items():
        (tmp_path / "made" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "made" / name).write_bytes(content)
    sizes, _ = transfer.send("mine", str(tmp_path / "made"), transfer.LIMIT)
    stdout, capture = b"know\n" + capfdbinary.readouterr().out + b"{}\n", Capture(tmp_path / "log")
    for start in range(0, len(stdout), 1001):
        capture.feed(stdout[start : start + 1001], b"")
    project.kept = capture.finish(Exit(0)).kept
    assert (tmp_path / "log").read_bytes() == b"know\n{}\n"

    project.answer = lambda job: {"outputs": sizes}
    project.write(TRAIN)
    project.run()
    merge.merge(project.matrix.results_dir, tmp_path / "other")
    (folder,) = (tmp_path / "other").glob(f"logs/{CELL}/*-cpu.out/mine")
    assert {name: (folder / name).read_bytes() for name in written} == written
    assert f"{folder.parent.name}/mine".encode() in capfdbinary.readouterr().err


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "hub"


@pytest.fixture
def cut_off(monkeypatch):
    """Points the hub's client at a port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: monkeypatch.setattr(
            constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )


def test_an_unreachable_hub_is_the_hosts_fault_unless_the_cache_has_the_model(project, hub_cache, cut_off):
    cut_off()
    project.write(TRAIN + 'models = "a/b"')
    row = project.run()
    assert row.status == "error" and "cannot get the model a/b" in row.reason
    own = hub_cache / "models--a--b"
    for name, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/model.safetensors": "1"}.items():
        (own / name).parent.mkdir(parents=True)
        (own / name).write_text(text)
    assert project.run().status == "cpu-only"
    assert project.jobs[0].mounts == (str(own),)

    out = project.folder.with_name("out")
    exported.write_project(project.matrix, out)
    shutil.rmtree(hub_cache)
    (out / "images/index.json").touch()
    exported.take_over(out, plan := load_plan(out / "matrix.toml"))
    (mount,) = inputs.of_check(plan.smoke.checks[0], out).mounts
    assert Path(mount, "model.safetensors").read_text() == "1"

    hub.add_to_lock(project.folder, {"a/b": hub.Pin("d" * 40, ("model.safetensors",))})
    assert project.row().status == "stale"


def test_other_frameworks_weights_are_left_out_only_beside_torchs():
    others = ["tf_model.h5", "flax_model.msgpack", "64.tflite", "onnx/model.onnx", "coreml/a/weight.bin"]
    ours = ("config.json", "model.safetensors", "pytorch_model.bin")
    assert hub.wanted([*others, *ours]) == ours
    assert hub.wanted(["config.json", "onnx/model.onnx"]) == ("config.json", "onnx/model.onnx")


@pytest.mark.slow
def test_a_real_model_is_locked_and_fetched_once(project, hub_cache, cut_off, monkeypatch):
    model = "timm/resnet18.a1_in1k"
    project.write(TRAIN + f'models = "{model}"')
    assert project.run().status == "cpu-only"
    cut_off()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert project.run(retest=True).status == "cpu-only" and project.check().status == "passed"
    (job,) = project.jobs
    given = job.user_checks[0]["models"][model]
    assert given["commit"] == hub.read_lock(project.folder)[model].commit
    weights = Path(given["path"], "model.safetensors").resolve()
    assert weights.stat().st_size > 10**7 and any(map(weights.is_relative_to, job.mounts))
    assert not any(map(hub_cache.is_relative_to, job.mounts))


def test_data_in_the_project_is_not_among_its_files(project):
    for name in ("corpus/load.py", "data/tiny/prepare.py"):
        (project.folder / name).parent.mkdir(parents=True)
        (project.folder / name).touch()
    project.write(TRAIN + 'files = "."\ndata = { "data/tiny" = "corpus" }')
    assert project.run().status == "cpu-only"
    assert [name for name in project.jobs[0].files if name.startswith("checks") and ".py" in name] == [
        "checks/0/train.py"
    ]


def test_the_token_is_looked_for_where_the_hubs_library_keeps_it(monkeypatch):
    for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    for name in ("UNRELATED", "XDG_CACHE_HOME", "HF_HOME", "HF_TOKEN_PATH"):
        monkeypatch.setenv(name, "other" if name == "UNRELATED" else f"~/$UNRELATED/{name}")
        assert hub.token_file() == Path(runpy.run_path(constants.__file__)["HF_TOKEN_PATH"]).resolve()


@pytest.mark.parametrize(("package", "runs"), [("torchvision", True), ("timm", False)])
def test_a_check_with_only_with_runs_just_in_the_cells_that_have_its_package(project, package, runs):
    project.write(TRAIN + f'only_with = "{package}"\n[[matrix]]\ntorch = "2.1.2"\npackages.timm = "1.0.9"')
    project.answer = lambda job: dict(FAILED)
    row = project.run()
    assert any(job.user_checks for job in project.jobs) == runs
    assert (row.status, "mine" in row.required) == ("failed" if runs else "cpu-only", runs)


def test_a_cell_that_has_the_package_is_not_proven_until_the_check_has_passed(tmp_path):
    cells = '[[matrix]]\ntorch = "2.1.2"\npackages.timm = ["none", "1.0.9"]\n'
    lab = Lab(tmp_path, cells)
    lab.add(*(lab.smoke(cell=cell) for cell in lab.plan.cells))
    lab.write(cells + '[[smoke.check]]\nname = "mine"\ncommand = "true"\nonly_with = "Timm"')
    assert {bool(row.packages): row.status for row in lab.table().cells} == {False: "cpu-only", True: "stale"}


@pytest.mark.parametrize(
    ("names", "more", "said"),
    [
        ('"tim"', "", "Did you mean 'timm'"),
        ('"mmcv"', "", "no .* names the package"),
        ('["timm", "einops"]', '[[matrix]]\ntorch = "2.1.2"\npackages.einops = "*"', "would never run"),
        ('"timm"', '[[matrix]]\nimage = "ours:1"', "an existing image has none"),
    ],
)
def test_an_only_with_that_could_leave_the_check_unrun_is_refused(tmp_path, names, more, said):
    check = f'[[smoke.check]]\nname = "mine"\ncommand = "true"\nonly_with = {names}\n'
    (tmp_path / "matrix.toml").write_text(f'[[matrix]]\ntorch = "2.1.2"\npackages.timm = "*"\n{check}{more}')
    with pytest.raises(InputError, match=said):
        load_plan(tmp_path / "matrix.toml")

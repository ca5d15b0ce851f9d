"""How a recipe's steps become images, and that on a real engine each step runs once."""

import re
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from containers import output_of
from knowngood.backends.building import steps
from knowngood.backends.oci import image_content
from knowngood.matrix.plan import load_plan
from knowngood.recipe.render import build_stages
from knowngood.recipe.render.steps import Run
from knowngood.recipe.stored import read_files, read_lock
from tiny import finish, wait_for

PLAN = load_plan(Path(__file__).parents[3] / "matrix.toml")
CELLS = {cell.id: cell for cell in PLAN.cells if (PLAN.recipes_dir / cell.id).exists()}
WITH_MMCV = CELLS["py3.10-torch2.1.2-cu121-mmcv2.1.0-cpuops"]


def link(cell, base="one", changed=None):
    """The cell's steps on a base with this key, and with other content in the file named ``changed``."""

    def edit(step):
        if not isinstance(step, Run):
            return step
        files = [replace(file, data=b"changed") if file.name == changed else file for file in step.files]
        return replace(step, files=files)

    stages = build_stages(cell, read_lock(PLAN.recipes_dir, cell))
    edited = [replace(stage, steps=[edit(step) for step in stage.steps]) for stage in stages]
    return steps.link(edited, lambda image: steps.Base(image.reference, base))


def instruction_lines(dockerfile):
    """Without what only places a step: comments, stages, the folders of files, and the builder's marks."""
    text = re.sub(r"(?<=--mount=type=bind,source=)[^,]*/| # knowngood-step$", "", dockerfile.decode())
    skipped = ("#", "ARG ", "FROM ", "LABEL dev.knowngood=step")
    return [line for line in text.splitlines() if line and not line.startswith(skipped)]


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_the_steps_hold_every_line_and_file_of_the_recipe_and_no_step_makes_two_layers(cell):
    files = {Path(name).name: data for name, data in read_files(PLAN.recipes_dir / cell.id).items()}
    contexts = [
        step.context() for step in set().union(*(last.with_all_needs() for last in link(cell).values()))
    ]
    dockerfiles = [context.pop("Dockerfile") for context in contexts]
    wanted = Counter(instruction_lines(files.pop("Dockerfile")))
    assert Counter(line for dockerfile in dockerfiles for line in instruction_lines(dockerfile)) == wanted
    del files["lock.json"]
    assert {item for context in contexts for item in context.items()} == set(files.items())
    assert max(len(re.findall(b"(?m)^(RUN|COPY|ADD) ", dockerfile)) for dockerfile in dockerfiles) == 1


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("packages.txt", {"image"}),
        ("basics.txt", {"image"}),
        ("mmcv_compile.py", {"mmcv-build", "mmcv-wheel", "image"}),
        ("toolchain.txt", {"toolchain", "mmcv-build", "mmcv-wheel", "image"}),
        ("python.txt", {"python", "torch", "mmcv-build", "mmcv-wheel", "image"}),
        ("nvidia.txt", {"nvidia", "python", "torch", "mmcv-build", "mmcv-wheel", "image"}),
    ],
)
def test_a_changed_file_changes_the_steps_that_depend_on_it_and_no_others(name, stages):
    before, after = link(WITH_MMCV), link(WITH_MMCV, changed=name)
    assert {stage for stage in before if before[stage].tag != after[stage].tag} == stages


def test_cells_that_differ_in_mmcv_share_the_layer_of_torchs_own_dependencies():
    lock = read_lock(PLAN.recipes_dir, WITH_MMCV)
    left_out = ("mmcv", "mmengine", "opencv-python")
    plain = replace(lock, pins=tuple(pin for pin in lock.pins if pin.name not in left_out))
    images = [
        steps.link(build_stages(WITH_MMCV, each), lambda image: steps.Base(image.reference, "one"))["image"]
        for each in (lock, plain)
    ]
    keys = {step.key for step in images[0].with_all_needs()}
    shared = b"".join(b"".join(it.context().values()) for it in images[1].with_all_needs() if it.key in keys)
    assert b"sympy==" in shared
    assert b"yapf==" not in shared


def test_another_base_changes_every_step():
    tags = [{step.tag for step in link(WITH_MMCV, base).values()} for base in ("one", "two")]
    assert not tags[0] & tags[1]


def runs(logs):
    """How often BuildKit says that it ran each RUN, by the package list or the apt packages of the step."""
    counts = Counter()
    for log in logs:
        running = {}
        for stage, number, text in re.findall(r"(?m)^(\S+) \| #(\d+) (.*)", log.read_text()):
            if found := re.match(r"\[.*?\] RUN .*?(?:--yes ([^&]+?) +&&|/([\w-]+\.txt))", text):
                running[stage, number] = found[1] or found[2]
            elif text.startswith("DONE") and (stage, number) in running:
                counts[running.pop((stage, number))] += 1
            elif text == "CACHED":
                running.pop((stage, number), None)
    return counts


def large_records(engine):
    return [
        record["Description"] for record in engine.client.df()["BuildCache"] or () if record["Size"] > 1e6
    ]


def disk(*paths):
    return int(subprocess.check_output(["du", "-sxcB1", *paths]).split()[-2])


@pytest.mark.parametrize("containerd", [False, True], ids=["classic-store", "containerd-store"])
def test_cells_that_build_at_once_on_an_empty_engine_run_each_step_once(tiny, start_engine, containerd):
    engine = start_engine(containerd)
    # The installers and one small library of NVIDIA's are the real ones.
    tiny.env |= engine.env | {"KNOWNGOOD_PYPI_INDEX": ""}
    versions = [tiny.release(requires=["nvidia-nvtx-cu12==12.1.105"]) for _ in range(2)]
    tiny.matrix(*versions, python='["3.10", "3.11"]', more='resolve_as_of = "2024-01-01"')
    # No lock can be made until a step is built, so the first steps must not wait for one.
    has_step = threading.Event()
    tiny.index.mishap = lambda _: None if has_step.wait(600) else 500
    process = tiny.start("run", "--jobs", "3")
    try:
        wait_for(lambda: engine.client.api.images(steps.REPOSITORY), process)
        assert not list(tiny.folder.glob("dockerfiles/*/lock.json"))
    finally:
        has_step.set()
    said = finish(process).stderr
    assert runs(tiny.folder.glob("results/logs/*/*-build.log")) == {
        "tools.txt": 1,
        "ca-certificates libgl1 libglib2.0-0": 1,
        "any-python.txt": 1,
        "nvidia.txt": 1,
        "python.txt": 2,
        "torch-index.txt": 4,
        "basics.txt": 4,
    }
    # The stand-in for torch is empty, so a suite that really ran in the image fails it.
    assert [(row["levels"]["cpu"], "torch" in row["reason"]) for row in tiny.rows()] == [("failed", True)] * 4

    images = [result.image for result in tiny.results("build")]
    found = [engine.client.api.inspect_image(image.tag) for image in images]
    assert [(each["Id"], image_content(each)) for each in found] == [(i.id, i.content) for i in images]
    assert len({tuple(each["RootFS"]["Layers"][:3]) for each in found}) == 1  # Base, system and NVIDIA's.
    assert len({each["RootFS"]["Layers"][3] for each in found}) == 2  # The Pythons.
    compiled = output_of(engine.client, images[0].tag, "find", "/opt/python", "-path", "*/torch/*.pyc")
    assert b"torch/__pycache__/__init__." in compiled
    assert disk(f"{engine.data}/") < int(re.search(r"up to about (\d+) GB", said)[1]) * 1e9
    if containerd:
        assert large_records(engine) == []

    results = tiny.results()
    tiny.run("run")
    assert tiny.results() == results

    tiny.env["KNOWNGOOD_CACHE_DIR"] = str(tiny.folder / "cache")
    tiny.run("clean")
    assert engine.client.api.images(all=True) == []
    assert disk(f"{engine.data}/") < 50e6
    assert large_records(engine) == []

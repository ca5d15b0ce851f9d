"""The planner against a plain reading of the data files, on seeded random matrices."""

import json
import re

from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from knowngood import facts
from knowngood.facts import packages
from knowngood.facts.gpus import find_gpu
from knowngood.facts.tables import read_csv, rows
from knowngood.matrix.plan import plan_text
from knowngood.matrix.plan.nearest import nearest_cell
from knowngood.matrix.plan.runtime import Runtime, Stack
from matrices import FILE
from properties import examples

seeded = settings(max_examples=examples(120), deadline=None, database=None)

RELEASES = {row["torch"]: row for row in rows("torch_releases")}
ARCHS = {(row["torch"], row["variant"]): row for row in rows("torch_archs")}
TARGETS = {"cu" + row["cuda"].replace(".", ""): row["all_sm"] for row in rows("cuda_toolkits")}
ON_MMCV = ("mmdet", "mmrotate", "mmsegmentation")
BOUNDS = {
    (name, row["version"]): row
    for name in ON_MMCV
    for row in read_csv(packages.get(name).folder / "releases.csv")
}


def some(*choices):
    return st.lists(st.sampled_from(choices), min_size=1, max_size=2, unique=True)


PINS = {name: some("none", "9.0.0", *packages.get(name).releases) for name in ON_MMCV}
blocks = st.fixed_dictionaries(
    {"torch": some(*RELEASES, "2.1.9", "1.14", "2.30.0", "2.17.0rc1", "1.0.1")},
    optional={
        "python": some("2.7", *(f"3.{minor}" for minor in range(5, 17))),
        "torchvision": some("auto", "none", "0.2.1", "0.8.0", "0.13", "0.16.2", "0.29.1"),
        "cuda": some("cpu", "9.2", "10.1", "10.2", "11.3", "11.8", "12.1", "12.8", "13.0", "14.0"),
        "mmcv": some("auto", "none", "0.6.2", "1.3.0", "1.7.2", "2.0.0rc4", "2.1.0", "2.2.0", "3.0.0"),
        "mmcv_ops": some("auto", "prebuilt", "source", "cpu"),
        **{f"packages.{name}": versions for name, versions in PINS.items()},
        "packages.mmengine": st.sampled_from([["0.1.0"], ["0.10.7"]]),
        "packages." + "long-name" * 8: st.sampled_from([["1.0"], ["2.0"]]),
        "base_image": st.sampled_from(["ubuntu:22.04", "ubuntu:24.04"]),
        "devel_image": st.sampled_from(["example.org/a", "example.org/b"]),
        "resolve_as_of": st.sampled_from(["latest", "2024-01-05"]),
    },
)
gpu_lists = st.lists(
    st.sampled_from(["K40", "P100", "V100", "T4", "A100", "4090", "H100", "5090"]), max_size=2
)


def plan(gpus, *tables, more=()):
    sections = [("matrix", table) for table in tables] + list(more)
    text = f"gpus = {json.dumps(gpus)}\n" + "".join(
        f"[[{name}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in sections
    )
    return plan_text(text, FILE).cells


def restated(cell):
    return {
        "python": cell.python,
        "torch": cell.torch,
        "torchvision": cell.torchvision or "none",
        "cuda": cell.cuda or "auto",
        "mmcv": cell.mmcv or "none",
        **{f"packages.{name}": version for name, version in cell.packages},
    }


def may_run(torch, variant, card):
    def has_code(listed):
        return any(int(card) <= float(sm) <= card for sm in listed.split(";"))

    # CUDA 14.0 has no row. It will not bring back what 13 dropped.
    can_target = has_code(TARGETS[variant]) if variant in TARGETS else card >= 7.5
    if not (row := ARCHS.get((torch, variant))) or not row["sm"]:
        return can_target
    if has_code(row["sm"]):
        return True
    if row["ptx"]:
        return row["ptx"] != "none" and float(row["ptx"]) <= card
    return can_target and float(row["sm"].split(";")[0]) <= card


def contradicts_the_data(cell, gpus):
    """Written apart from the planner, straight from the files' text."""
    variant = cell.cuda and cell.cuda.replace(".", "")
    variant = variant if variant in ("cpu", None) else "cu" + variant
    found = [cell.python in ("2.7", "3.5"), cell.torch in ("2.1.9", "1.14.0")]
    if row := RELEASES.get(cell.torch):
        found.append(row["pythons"] and cell.python not in row["pythons"].split(";"))
        found.append(variant and row["variants"] and variant not in row["variants"].split(";"))
        if cell.torchvision == row["torchvision"]:
            pythons = row["torchvision_pythons"]
            found.append(pythons not in ("", "any") and cell.python not in pythons.split(";"))
        elif cell.torchvision not in (None, "0.2.1"):
            found.append(cell.torchvision not in SpecifierSet(row["torchvision_also"] or "<0"))
    variant = variant or (row and row["pypi_variant"])
    if gpus and variant and variant != "cpu":
        found.append(not any(may_run(cell.torch, variant, float(find_gpu(gpu).sm)) for gpu in gpus))
    have = dict(cell.packages, mmcv=cell.mmcv)

    def refuses(row, name, version):
        return version and not SpecifierSet(row.get(name, "")).contains(version, prereleases=True)

    for pin in cell.packages:
        found.append(pin[0] in ("mmdet", "mmrotate", "mmsegmentation") and not cell.mmcv)
        if row := BOUNDS.get(pin):
            found += [refuses(row, name, have.get(name)) for name in ("mmcv", "mmengine", "mmdet")]
            if row.get("mmdet") and "mmdet" not in have:
                mmdets = [r for (n, v), r in BOUNDS.items() if n == "mmdet" and not refuses(row, "mmdet", v)]
                found.append(all(refuses(mmdet, "mmcv", cell.mmcv) for mmdet in mmdets))
    return any(found)


@seed(1)
@seeded
@given(gpu_lists, blocks)
def test_a_cell_is_impossible_exactly_when_the_data_says_so(gpus, block):
    for cell in plan(gpus, block)[:20]:
        impossible = contradicts_the_data(cell, gpus)
        assert (cell.status == "impossible", bool(cell.reason), bool(cell.nearest)) == (impossible,) * 3


@seed(2)
@seeded
@given(gpu_lists, blocks)
def test_the_nearest_cell_can_be_asked_for_and_is_possible(gpus, block):
    block["mmcv_ops"] = block.get("mmcv_ops", ["auto"])[0]
    kept = {key: value for key, value in block.items() if isinstance(value, str)}
    for cell in [cell for cell in plan(gpus, block) if cell.nearest][:4]:
        lower = Runtime(cell.python, cell.torch, cell.torchvision, cell.cuda)
        stack, cpu_ops = Stack(cell.mmcv, cell.packages), block["mmcv_ops"] == "cpu"
        lower, upper = nearest_cell(lower, stack, tuple(map(find_gpu, gpus)), cpu_ops)
        (nearest,) = plan(gpus, kept | restated(replace(cell, **lower._asdict(), **upper._asdict())))
        assert (nearest.id, nearest.status) == (cell.nearest, "possible")
        assert not contradicts_the_data(nearest, gpus)
        assert {*dict(cell.packages)} - {"mmengine"} <= {*dict(nearest.packages)}


@seed(3)
@seeded
@given(gpu_lists, blocks, st.data())
def test_ids_are_tags_that_tell_cells_apart_whatever_else_the_file_holds(gpus, block, data):
    # Neighbours that differ in one key are the likeliest to collide.
    donor = data.draw(blocks)
    other = block | dict([data.draw(st.sampled_from(sorted(donor.items())))])
    alone = plan(gpus, block) + plan(gpus, other)
    assert (
        len({c.id for c in alone})
        == len({c.inputs() for c in alone})
        == len({(c.id, c.inputs()) for c in alone})
    )
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,109}", cell.id) for cell in alone)
    assume(len({c.id for c in alone}) == len({(c.id, c.nvcc_image) for c in alone}))  # See the next test.
    assert set(plan(gpus, block, other)) == set(plan(gpus, other, block)) == set(alone)


def test_a_devel_image_makes_a_cell_of_its_own_where_a_package_may_be_compiled():
    bare, named = {"torch": "2.1.2"}, {"devel_image": "example.org/a"}
    assert len(plan([], bare, bare | named)) == 1
    block = bare | {"packages.torch-scatter": "2.1.2"}
    first, second = plan([], block, block | named, block | named)
    assert (first.nvcc_image, second.nvcc_image) == (None, "example.org/a")
    assert second.id.startswith(f"{first.id}-with.")


@seed(4)
@seeded
@given(gpu_lists, blocks)
def test_a_cuda_cell_gets_cpu_ops_only_by_asking(gpus, block):
    for cell in plan(gpus, block):
        cpu_ops_on_cuda = cell.mmcv_ops == "cpu" and cell.cuda != "cpu"
        assert cpu_ops_on_cuda == cell.id.endswith("-cpuops")
        assert not cpu_ops_on_cuda or "cpu" in block["mmcv_ops"]
        if cell.mmcv_ops in (None, "cpu") or cell.cuda == "cpu":
            assert (cell.archs, cell.devel_image) == ((), None)
        if toolkit := facts.toolkit(cell.cuda):
            assert {arch.removesuffix("+PTX") for arch in cell.archs} <= set(toolkit.all_sm)


@seed(5)
@seeded
@given(blocks, st.data())
def test_exclusions_remove_what_they_name_and_nothing_else(block, data):
    spare = {"torch": "3.0.0", "python": "3.20", "cuda": "15.0", "mmcv": "4.0.0"}
    everything = plan([], block, spare)
    exclusions = []
    for cell in data.draw(st.lists(st.sampled_from(everything[:-1]), min_size=1, max_size=3)):
        pairs = [(key, restated(cell)[key]) for key in spare if restated(cell)[key] != "auto"]
        exclusions.append(dict(data.draw(st.lists(st.sampled_from(pairs), min_size=1))))
    expected = [c for c in everything if not any(e.items() <= restated(c).items() for e in exclusions)]
    assert list(plan([], block, spare, more=[("exclude", each) for each in exclusions])) == expected

import importlib.util
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import knowngood.recipe.render
from knowngood.core.errors import InputError
from knowngood.matrix.plan import load_plan
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import read_files, read_lock, recipe_hash, stored_recipe

PLAN = load_plan(Path(__file__).parents[3] / "matrix.toml")
CELLS = [cell for cell in PLAN.cells if cell.status == "possible" and not cell.needs_gpu]


def current_recipe(folder, cell):
    stored = stored_recipe(folder, cell)
    return stored and stored.hash


@pytest.fixture
def cell():
    return CELLS[0]


@pytest.fixture
def lock(cell):
    return read_lock(PLAN.recipes_dir, cell)


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell.id)
def test_the_committed_recipes_are_what_their_locks_render_to(cell, lock):
    assert render(cell, lock) == read_files(PLAN.recipes_dir / cell.id)


@pytest.mark.parametrize("text", ["1.0\nRUN id", "1.0 --index-url=x", "$(id)", "1.0;id", '1"', "1\\"])
def test_an_edited_lock_cannot_add_an_instruction(cell, lock, text):
    for edited in (replace(lock, date=text), replace(lock, pins=(replace(lock.pins[0], version=text),))):
        with pytest.raises(InputError, match="no name or version"):
            render(cell, edited)


def test_a_recipe_counts_only_for_the_spec_that_it_was_locked_from(cell, lock, tmp_path):
    files = render(cell, lock)
    write_recipe(tmp_path / cell.id, files | {"torch.txt": b"old"})
    assert current_recipe(tmp_path, cell) != recipe_hash(files)
    write_recipe(tmp_path / cell.id, files)
    assert current_recipe(tmp_path, cell) == recipe_hash(files)
    changed = replace(cell, resolve_as_of="latest")
    assert (current_recipe(tmp_path, changed), read_lock(tmp_path, changed)) == (None, None)


def test_rendering_removes_its_own_old_files_and_keeps_the_users(cell, lock, tmp_path):
    folder, with_mmcv = tmp_path / cell.id, CELLS[2]
    write_recipe(folder, render(with_mmcv, read_lock(PLAN.recipes_dir, with_mmcv)))
    own = {"NOTES.md": b"mine", "Dockerfile.orig": b"mine", "requirements.txt": b"six", "sdists.txt": b"mine"}
    for name, data in own.items():
        (folder / name).write_bytes(data)
    with (folder / "Dockerfile").open("a") as edited:
        edited.write("COPY requirements.txt /\n")
    files = render(cell, lock)
    write_recipe(folder, files)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files | own
    assert current_recipe(tmp_path, cell) == recipe_hash(files)


@pytest.mark.parametrize("cell", [CELLS[2]], ids=["with-mmcv"])
@pytest.mark.parametrize("name", ["python", "torch", "torchvision", "mmcv"])
def test_a_lock_that_lacks_a_pin_of_its_cell_is_named(cell, lock, tmp_path, name):
    edited = replace(lock, pins=tuple(pin for pin in lock.pins if pin.name != name))
    write_recipe(tmp_path / cell.id, {"lock.json": msgspec.json.encode(edited)})
    with pytest.raises(InputError, match=f"lock.json is damaged: it has no pin for {name}$"):
        read_lock(tmp_path, cell)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "format 2"),
        ('{"format": 1, "inp', "damaged"),
        pytest.param('{"format": 1, "notes": ' + "[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_lock_that_cannot_be_read_is_named_and_kept(cell, tmp_path, text, message):
    write_recipe(tmp_path / cell.id, {"lock.json": text.encode()})
    with pytest.raises(InputError, match=message):
        read_lock(tmp_path, cell)
    assert current_recipe(tmp_path, cell) is None


def test_a_lock_of_format_1_still_opens(cell, tmp_path):
    write_recipe(
        tmp_path / cell.id, {"lock.json": (Path(__file__).parent / "lock-format-1.json").read_bytes()}
    )
    assert read_lock(tmp_path, cell).versions(cell)["torchvision"] == "0.5.0"


@pytest.mark.parametrize(
    ("other", "together"),
    [
        ("int g() { return 2; }", True),
        ("int g() { return helper(2); }", False),
        ("int f(int x = 1);", False),
        ("#define min(a, b) a\nint g();", False),
        ("using namespace std;\nint g();", False),
        ("namespace { int n; }", False),
        ('#include "local.hpp"\nint g();', False),
        ("template <typename T, int N> T f(T x) { return x; }", False),
    ],
)
def test_files_share_a_unit_only_if_neither_can_change_the_other(other, together):
    spec = importlib.util.spec_from_file_location(
        "units", Path(knowngood.recipe.render.__file__).parent / "scripts/mmcv_units.py"
    )
    units = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(units)
    one = '#include "pytorch_cpp_helper.hpp"\nstatic int helper(long) { return 1; }\nint f();'
    assert (units.group({"a.cpp": one, "b.cpp": other}) == [["a.cpp", "b.cpp"]]) == together

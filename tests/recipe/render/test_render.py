import re
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.evidence.archive import keep_recipe, kept_recipe
from knowngood.matrix.plan import load_plan
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import location, read_files, read_lock, recipe_hash, shared_name, stored_recipe

PLAN = load_plan(Path(__file__).parents[3] / "matrix.toml")
CELLS = [cell for cell in PLAN.cells if cell.status == "possible" and not cell.needs_gpu]


def current_recipe(folder, cell):
    stored = stored_recipe(folder, cell)
    return stored and stored.hash


def on_disk(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def laid_out(cell, files):
    return {location(cell.id, name): data for name, data in files.items()}


@pytest.fixture
def cell():
    return CELLS[0]


@pytest.fixture
def lock(cell):
    return read_lock(PLAN.recipes_dir, cell)


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell.id)
def test_the_committed_recipes_are_what_their_locks_render_to(cell, lock):
    assert render(cell, lock) == read_files(PLAN.recipes_dir / cell.id)


def test_the_committed_folder_holds_what_its_dockerfiles_mount_and_each_script_once():
    files = on_disk(PLAN.recipes_dir)
    dockerfiles = [data.decode() for name, data in files.items() if name.endswith("/Dockerfile")]
    mounted = {path for text in dockerfiles for path in re.findall("--mount=type=bind,source=([^,]+)", text)}
    assert mounted == {name for name in files if not name.endswith(("/Dockerfile", "/lock.json"))}
    scripts = [Path(name).name for name in files if name.endswith((".py", ".sh"))]
    assert len(scripts) == len(set(scripts))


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
    assert on_disk(tmp_path) == laid_out(cell, files | own)
    assert all(any(shared.iterdir()) for shared in tmp_path.glob("_shared/*"))
    assert current_recipe(tmp_path, cell) == recipe_hash(files)


def test_a_recipe_of_the_first_release_is_replaced_whole(tmp_path):
    cell = next(cell for cell in CELLS if cell.id == "py3.8-torch1.12.1-cu102-mmcv2.0.1-cpuops")
    first = Path(__file__).parents[2] / "upgrade/format-1/dockerfiles" / cell.id
    folder = shutil.copytree(first, tmp_path / cell.id)
    assert read_files(folder) == on_disk(first)
    (folder / "mine.py").write_bytes(b"mine")
    files = render(cell, read_lock(tmp_path, cell))
    write_recipe(folder, files)
    assert on_disk(tmp_path) == laid_out(cell, files | {"mine.py": b"mine"})


def as_an_older_release_renders(files):
    (name,) = (name for name in files if name.endswith("/network.sh"))
    script = files[name] + b"# older\n"
    older = shared_name("network.sh", script)
    kept = {
        other: data.replace(name.encode(), older.encode()) for other, data in files.items() if other != name
    }
    return kept | {older: script}


def test_a_shared_script_stays_until_the_last_cell_that_uses_it_is_rendered_again(tmp_path):
    one, two = CELLS[:2]
    new = {cell: render(cell, read_lock(PLAN.recipes_dir, cell)) for cell in (one, two)}
    old = {cell: as_an_older_release_renders(files) for cell, files in new.items()}
    for cell, files in old.items():
        write_recipe(tmp_path / cell.id, files)
    write_recipe(tmp_path / one.id, new[one])
    assert current_recipe(tmp_path, two) == recipe_hash(old[two])
    write_recipe(tmp_path / two.id, new[two])
    assert on_disk(tmp_path) == laid_out(one, new[one]) | laid_out(two, new[two])


def test_an_edit_to_a_shared_script_changes_the_hash_until_it_is_rendered_over(cell, lock, tmp_path):
    files = render(cell, lock)
    write_recipe(tmp_path / cell.id, files)
    next(tmp_path.glob("_shared/*/network.sh")).write_text("edited")
    assert current_recipe(tmp_path, cell) != recipe_hash(files)
    write_recipe(tmp_path / cell.id, files)
    assert current_recipe(tmp_path, cell) == recipe_hash(files)


def test_the_archive_keeps_a_recipe_with_its_shared_scripts(cell, lock, tmp_path):
    files = render(cell, lock)
    keep_recipe(tmp_path, files)
    assert kept_recipe(tmp_path, recipe_hash(files)) == files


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
        ('{"format": 3}', "format 3"),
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

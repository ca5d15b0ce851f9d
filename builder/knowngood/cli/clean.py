import contextlib
import itertools
import shutil
from pathlib import Path

import click

from knowngood.backends.docker import jit_cache, leftovers
from knowngood.backends.docker.client import Client, connect
from knowngood.backends.docker.images import cache
from knowngood.backends.docker.images.engine import store_of
from knowngood.backends.podman.engine import PodmanEngine
from knowngood.backends.store import ImageStore
from knowngood.cli.options import backend_option, note
from knowngood.core import old_cache
from knowngood.core.errors import HostError
from knowngood.core.files import FOLDERS, OUTPUT_MARK, cache_root, is_cache_in_use, own_cache

# A Slurm job may outlive its run, and a later run takes up its folder.
_STAYING = (OUTPUT_MARK, "locks", "scratch", "slurm")
_FOLDER_MARKS = (OUTPUT_MARK, "knowngood-seal")
_SUBJECTS = (FOLDERS, "sif", "wheels")


@click.command("clean")
@click.option("-n", "--dry-run", is_flag=True, help="Show what would go, and remove nothing.")
@click.option("--keep-images", is_flag=True, help="Remove only caches and leftovers.")
@backend_option("Whose images to remove, besides folders and converted images.")
def command(dry_run: bool, keep_images: bool, backend: str) -> None:
    """Remove the images, folders and caches that knowngood made. Recipes and results stay."""
    client = connect() if backend == "docker" else None
    if not dry_run and is_cache_in_use():
        raise HostError("another knowngood is at work, and may need these", "Clean when it has finished.")
    verb = "would remove" if dry_run else "removing"
    going = _own_files(keep_images)
    files = _bytes(going)
    on_engine = _clean_docker(client, dry_run, keep_images) if client else 0
    if backend == "podman" and not keep_images:
        store = ImageStore(PodmanEngine())
        for tag in sorted({*itertools.chain(*store.own_images()), *store.own_steps()}):
            click.echo(f"{verb} Podman's image {tag}")
            if not dry_run:
                store.untag([tag])
    click.echo(f"{verb} downloads{'' if keep_images else ' and folders'} in {cache_root()}: {_size(files)}")
    if not dry_run:
        _remove(going)
    click.echo(f"{'this would free up to' if dry_run else 'freed about'} {_size(on_engine + files)}")


def _own_files(keep_images: bool) -> list[Path]:
    """What is to go from the cache. The rest of its root may be the user's, whatever its name."""
    root = cache_root()
    # A folder that the user copied, or made with `install`, has a mark too, but no hash for a name.
    hashed = root.glob(f"{FOLDERS}/{'[0-9a-f]' * 24}")
    folders = [path for path in hashed if any((path / mark).exists() for mark in _FOLDER_MARKS)]
    parts = {path: path.relative_to(root).parts[0] for path in (*folders, *old_cache.entries(root))}
    parts |= {path: path.name for path in own_cache().iterdir()}
    staying = {*_STAYING, *(_SUBJECTS if keep_images else ())}
    if keep_images and folders:
        staying.add("conda")  # It holds the folders' Pythons.
    return [path for path, part in parts.items() if part not in staying]


def _remove(paths: list[Path]) -> None:
    """Also removes the folders that this leaves empty."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in path.relative_to(cache_root()).parents[:-1]:
                (cache_root() / parent).rmdir()


def _clean_docker(client: Client, dry_run: bool, keep_images: bool) -> int:
    """The bytes that it frees."""
    verb = "would remove" if dry_run else "removing"
    if not dry_run and (count := leftovers.sweep(client)):
        click.echo(f"removed {count} containers and networks that earlier runs left")

    if volumes := jit_cache.volumes(client):
        click.echo(f"{verb} {len(volumes)} volumes of compiled GPU code")

    store = store_of(client)
    images, steps = store.own_images(), store.own_steps()
    every_tag = [*itertools.chain(*images), *steps]
    if keep_images:
        images, steps = [], list(store.spare_steps())
    going = [*itertools.chain(*images), *steps]
    for tags in images:
        click.echo(f"{verb} image {', '.join(tags)}")
    click.echo(f"{verb} {len(steps)} build steps, and knowngood's records in BuildKit's cache")

    def on_engine() -> int:
        records = sum(record.size for record in cache.own_records(client) if not record.in_image)
        return store.size(every_tag) + records

    before = on_engine()
    if dry_run:
        return before - store.size(set(every_tag) - set(going))
    jit_cache.remove(client, volumes)
    with cache.releasing_layers(client):
        for tag in store.untag(going):
            note(f"kept {tag}: a container uses it")
    cache.prune(client, (each for each in cache.own_records(client) if not (keep_images and each.in_image)))
    return max(0, before - on_engine())


def _bytes(paths: list[Path]) -> int:
    """Folders and uv's cache share files through hard links, and each counts once."""
    found = (path.lstat() for top in paths for path in (top, *top.rglob("*")))
    return sum({status.st_ino: status.st_size for status in found}.values())


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

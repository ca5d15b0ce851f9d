import itertools
import shutil
from pathlib import Path

import click

from knowngood.backends.docker import jit_cache, leftovers
from knowngood.backends.docker.client import Client, connect
from knowngood.backends.docker.images import cache, housekeeping
from knowngood.backends.podman import backend as podman
from knowngood.cli.options import backend_option, note
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir, is_cache_in_use

# Named one by one, because KNOWNGOOD_CACHE_DIR may point at a folder that holds other things too.
_CACHES = ("buildx", "carried", "compile", "conda", "git", "jit", "uv")
_SUBJECTS = ("folders", "sif", "wheels")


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
    names: tuple[str, ...] = _CACHES if keep_images else (*_CACHES, *_SUBJECTS)
    if keep_images and any(cache_dir("folders").iterdir()):
        names = tuple(name for name in names if name != "conda")  # It holds the folders' Pythons.
    files = _bytes([cache_dir(name) for name in names])
    on_engine = _clean_docker(client, dry_run, keep_images) if client else 0
    if backend == "podman" and not keep_images:
        for tag in podman.own_tags():
            click.echo(f"{verb} Podman's image {tag}")
            if not dry_run:
                podman.untag(tag)
    click.echo(f"{verb} downloads{'' if keep_images else ' and folders'} in {cache_dir()}: {_size(files)}")
    if not dry_run:
        for name in names:
            shutil.rmtree(cache_dir(name))
    click.echo(f"{'this would free up to' if dry_run else 'freed about'} {_size(on_engine + files)}")


def _clean_docker(client: Client, dry_run: bool, keep_images: bool) -> int:
    """The bytes that it frees."""
    verb = "would remove" if dry_run else "removing"
    if not dry_run and (count := leftovers.sweep(client)):
        click.echo(f"removed {count} containers and networks that earlier runs left")

    if volumes := jit_cache.volumes(client):
        click.echo(f"{verb} {len(volumes)} volumes of compiled GPU code")

    images, steps = housekeeping.own_images(client), housekeeping.own_steps(client)
    every_tag = [*itertools.chain(*images), *steps]
    if keep_images:
        images, steps = [], list(housekeeping.spare_steps(client))
    going = [*itertools.chain(*images), *steps]
    for tags in images:
        click.echo(f"{verb} image {', '.join(tags)}")
    click.echo(f"{verb} {len(steps)} build steps, and knowngood's records in BuildKit's cache")

    def on_engine() -> int:
        records = sum(record.size for record in cache.own_records(client) if not record.in_image)
        return housekeeping.image_bytes(client, every_tag) + records

    before = on_engine()
    if dry_run:
        return before - housekeeping.image_bytes(client, set(every_tag) - set(going))
    jit_cache.remove(client, volumes)
    with cache.releasing_layers(client):
        for tag in housekeeping.untag(client, going):
            note(f"kept {tag}: a container uses it")
    cache.prune(client, (each for each in cache.own_records(client) if not (keep_images and each.in_image)))
    return max(0, before - on_engine())


def _bytes(folders: list[Path]) -> int:
    """Folders and uv's cache share files through hard links, and each counts once."""
    found = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return sum({status.st_ino: status.st_size for status in found}.values())


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

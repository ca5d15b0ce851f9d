import itertools
import shutil
from pathlib import Path

import click

from knowngood.backends.docker import jit_cache, leftovers
from knowngood.backends.docker.client import connect
from knowngood.backends.docker.images import cache, housekeeping
from knowngood.cli.options import note
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir, is_cache_in_use

# Named one by one, because KNOWNGOOD_CACHE_DIR may point at a folder that holds other things too.
_CACHES = ("buildx", "conda", "uv")


@click.command("clean")
@click.option("-n", "--dry-run", is_flag=True, help="Show what would go, and remove nothing.")
@click.option("--keep-images", is_flag=True, help="Remove only caches and leftovers.")
def command(dry_run: bool, keep_images: bool) -> None:
    """Remove the images and caches that knowngood made. Recipes and results stay."""
    client = connect()
    if not dry_run and is_cache_in_use():
        raise HostError("another knowngood is at work, and may need these", "Clean when it has finished.")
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
    files = sum(_bytes(cache_dir(name)) for name in _CACHES)
    click.echo(f"{verb} downloads in {cache_dir()}: {_size(files)}")

    def on_engine() -> int:
        records = sum(record.size for record in cache.own_records(client) if not record.in_image)
        return housekeeping.image_bytes(client, every_tag) + records

    before = on_engine()
    if dry_run:
        staying = housekeeping.image_bytes(client, set(every_tag) - set(going))
        click.echo(f"this would free up to {_size(before - staying + files)}")
        return
    jit_cache.remove(client, volumes)
    with cache.releasing_layers(client):
        for tag in housekeeping.untag(client, going):
            note(f"kept {tag}: a container uses it")
    cache.prune(client, (each for each in cache.own_records(client) if not (keep_images and each.in_image)))
    for name in _CACHES:
        shutil.rmtree(cache_dir(name))
    click.echo(f"freed about {_size(max(0, before - on_engine()) + files)}")


def _bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

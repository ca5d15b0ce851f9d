import shutil
from pathlib import Path

import click

from knowngood.build import housekeeping
from knowngood.cli.options import note
from knowngood.engine import leftovers
from knowngood.engine.client import connect
from knowngood.errors import HostError
from knowngood.files import cache_dir, is_cache_in_use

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

    records = housekeeping.own_cache(client)
    if keep_images:
        records = [record for record in records if not record.in_image]
    else:
        for tags in housekeeping.own_images(client):
            click.echo(f"{verb} image {', '.join(tags)}")
            for tag in () if dry_run else housekeeping.untag(client, tags):
                note(f"kept {tag}: a container uses it")
    layers = sum(record.size for record in records)
    click.echo(f"{verb} {len(records)} layers and build steps: {_size(layers)}")
    if not dry_run:
        housekeeping.prune(client, records)

    files = sum(_bytes(cache_dir(name)) for name in _CACHES)
    click.echo(f"{verb} downloads in {cache_dir()}: {_size(files)}")
    if dry_run:
        click.echo(f"this would free up to {_size(layers + files)}")
        return
    for name in _CACHES:
        shutil.rmtree(cache_dir(name))
    left = {record.id for record in housekeeping.own_cache(client)}
    click.echo(f"freed {_size(files + sum(record.size for record in records if record.id not in left))}")


def _bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

"""A recipe builds without knowngood, by the command that the manual and the Dockerfile give."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from containers import output_of
from knowngood.backends.building.engine import Secrets
from knowngood.backends.docker.images import buildx
from knowngood.core.model import Indexes

MANUAL = Path(__file__).parents[3] / "docs/images.md"


def with_buildx(settings):
    """Variables under which `docker build` has buildx, which recent clients need for BuildKit."""
    program = buildx.ensure_buildx(Indexes())[0]
    if program == "docker":
        return {}
    (settings / "cli-plugins").mkdir(parents=True)
    (settings / "cli-plugins/docker-buildx").symlink_to(program)
    return {"DOCKER_CONFIG": str(settings)}


def test_the_documented_command_builds_a_recipe_of_a_checkout_and_of_a_site(tiny, client, base_image):
    version = tiny.release()
    tiny.env["KNOWNGOOD_PYPI_INDEX"] = ""  # The installers are the real ones.
    tiny.matrix(version, more='resolve_as_of = "2024-01-01"')
    folder = Path(tiny.run("render").stdout.strip())
    tiny.run("publish", "--out", "site")

    (documented,) = (line for line in MANUAL.read_text().splitlines() if "docker build --file" in line)
    command = documented.strip().replace("CELL", folder.name)
    assert command in (folder / "Dockerfile").read_text()
    # The options that the manual names for a host behind mirrors, and one to learn the image's id.
    options = [
        *("--network=host", f"--build-arg=BASE_IMAGE={base_image}", f"--iidfile={tiny.folder / 'id'}"),
        *(f"--secret={each}" for each in Secrets(Indexes(torch=tiny.index.url("torch"))).write(tiny.folder)),
    ]
    env = os.environ | with_buildx(tiny.folder / "docker")
    for context in ("dockerfiles", "site/cells"):
        subprocess.run(
            f"{command} {shlex.join(options)}", shell=True, cwd=tiny.folder / context, env=env, check=True
        )
        image = (tiny.folder / "id").read_text()
        try:
            shown = output_of(client, image, "python", "-c", "import torch; print(torch.__version__)")
        finally:
            client.api.remove_image(image)
        assert shown.decode().strip() == version
        shutil.rmtree(tiny.folder / context)

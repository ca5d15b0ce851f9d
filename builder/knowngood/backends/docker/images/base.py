"""The base image: the one named, or an equivalent of the default where no registry answers."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import docker
from docker.errors import APIError
from filelock import FileLock

from knowngood.backends.docker.client import engine_errors, inspect_image
from knowngood.backends.docker.images import buildx, debian
from knowngood.core import net, processes
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import DEFAULT_BASE_IMAGE, LABEL, Indexes

BOOTSTRAPPED = f"knowngood-base:{debian.SUITE}"

_MAY_PASS = re.compile(
    r"timeout|deadline exceeded|connection reset|EOF|toomanyrequests|status\D{0,20}(429|5\d\d)"
    f"|{net.NO_NAME_SERVER}",
    re.IGNORECASE,
)
_DOCKERFILE = f"""\
FROM scratch AS unpacked
ADD root.tar /
RUN set -e; export DEBIAN_FRONTEND=noninteractive; cd /{debian.PACKAGES_DIR}; \\
    for it in base-passwd base-files dpkg libc6 mawk; do dpkg --force-depends --install $it.deb; done; \\
    dpkg --force-depends --unpack *.deb; dpkg --force-depends --configure --pending; \\
    cd /; rm -r {debian.PACKAGES_DIR} var/log/*.log; test -z "$(dpkg --audit)" # /knowngood/
FROM scratch
COPY --from=unpacked / /
LABEL {LABEL}=base
CMD ["bash"]
"""


def ensure_image(client: docker.DockerClient, reference: str) -> None:
    net.with_retries(lambda: _pull(client, reference))


def _pull(client: docker.DockerClient, reference: str) -> None:
    """Pull the image unless the engine has it. KNOWNGOOD_PULL=never keeps to what it has."""
    if inspect_image(client, reference):
        return
    message = f"the image {reference} is not on this engine and cannot be pulled"
    fix = "Load it with `docker load`, or name one that a mirror of yours holds."
    if os.environ.get("KNOWNGOOD_PULL") == "never":
        raise HostError(message, fix, "KNOWNGOOD_PULL is never")
    with engine_errors(f"pull {reference}"):
        try:
            client.images.pull(reference)
        except APIError as error:
            why = str(error.explanation)
            raise (net.Transient if _MAY_PASS.search(why) else HostError)(message, fix, why) from None


def ensure_base(
    client: docker.DockerClient, named: str, indexes: Indexes, say: Callable[[str], object]
) -> str:
    """The local image that stands for ``named``. KNOWNGOOD_BASE_IMAGE stands in for the default."""
    if named == DEFAULT_BASE_IMAGE:
        named = os.environ.get("KNOWNGOOD_BASE_IMAGE") or named
    if named != DEFAULT_BASE_IMAGE:
        ensure_image(client, named)
        return named
    with FileLock(cache_dir("locks") / "base.lock"):
        has_stand_in = inspect_image(client, BOOTSTRAPPED) is not None
        try:
            # Each run asks the registry again, but a host that already does without it does not wait long.
            (_pull if has_stand_in else ensure_image)(client, named)
            return named
        except HostError as error:
            say(f"{named} cannot be pulled: {error.excerpt or error.message}")
        if not has_stand_in:
            say("making an equivalent from Debian's packages, once")
            _bootstrap(indexes.debian or debian.host_mirror(), indexes)
    say(f"{BOOTSTRAPPED}, made from Debian's packages, stands in for it until it can be")
    return BOOTSTRAPPED


def digest_of(client: docker.DockerClient, reference: str) -> str:
    """The image's digest in its registry, or its id if it came from none."""
    attributes = inspect_image(client, reference)
    if attributes is None:
        raise HostError(f"the image {reference} was removed during the run")
    digests = [digest.partition("@")[2] for digest in attributes.get("RepoDigests") or ()]
    return str(min(digests, default=attributes["Id"]))


def _bootstrap(mirror: str, indexes: Indexes) -> None:
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as context:
        debian.write_unconfigured_root(mirror, Path(context, "root.tar"))
        Path(context, "Dockerfile").write_text(_DOCKERFILE)
        command = [
            *buildx.ensure_buildx(indexes),
            "build",
            "--progress=plain",
            "--tag",
            BOOTSTRAPPED,
            context,
        ]
        lines: list[str] = []
        if processes.run(command, lines.append, buildx.environment()):
            excerpt = "".join(lines[-15:])
            raise host_fault(excerpt, excerpt) or HostError(
                "the base image could not be made from Debian's packages", None, excerpt
            )

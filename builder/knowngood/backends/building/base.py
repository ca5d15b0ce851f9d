"""The base image: the one named, or an equivalent of the default where no registry answers."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from knowngood.backends.building import debian
from knowngood.backends.building.engine import Engine
from knowngood.core import net
from knowngood.core.errors import HostError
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


def ensure_image(engine: Engine, reference: str) -> None:
    net.with_retries(lambda: _pull(engine, reference))


def _pull(engine: Engine, reference: str) -> None:
    """Pull the image unless the engine has it. KNOWNGOOD_PULL=never keeps to what it has."""
    if engine.inspect(reference):
        return
    message = f"the image {reference} is not on this engine and cannot be pulled"
    fix = "Load it with `docker load`, or name one that a mirror of yours holds."
    if os.environ.get("KNOWNGOOD_PULL") == "never":
        raise HostError(message, fix, "KNOWNGOOD_PULL is never")
    if why := engine.pull(reference):
        raise (net.Transient if _MAY_PASS.search(why) else HostError)(message, fix, why)


def ensure_base(engine: Engine, named: str, indexes: Indexes, say: Callable[[str], object]) -> str:
    """The local image that stands for ``named``. KNOWNGOOD_BASE_IMAGE stands in for the default."""
    if named == DEFAULT_BASE_IMAGE:
        named = os.environ.get("KNOWNGOOD_BASE_IMAGE") or named
    if named != DEFAULT_BASE_IMAGE:
        ensure_image(engine, named)
        return named
    with FileLock(cache_dir("locks") / "base.lock"):
        has_stand_in = engine.inspect(BOOTSTRAPPED) is not None
        try:
            # Each run asks the registry again, but a host that already does without it does not wait long.
            (_pull if has_stand_in else ensure_image)(engine, named)
            return named
        except HostError as error:
            say(f"{named} cannot be pulled: {error.excerpt or error.message}")
        if not has_stand_in:
            say("making an equivalent from Debian's packages, once")
            _bootstrap(engine, indexes.debian or debian.host_mirror())
    say(f"{BOOTSTRAPPED}, made from Debian's packages, stands in for it until it can be")
    return BOOTSTRAPPED


def digest_of(engine: Engine, reference: str) -> str:
    """The image's digest in its registry, or its id if it came from none."""
    attributes = engine.inspect(reference)
    if attributes is None:
        raise HostError(f"the image {reference} was removed during the run")
    digests = [digest.partition("@")[2] for digest in attributes.get("RepoDigests") or ()]
    return str(min(digests, default=attributes["Id"]))


def _bootstrap(engine: Engine, mirror: str) -> None:
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as context:
        debian.write_unconfigured_root(mirror, Path(context, "root.tar"))
        Path(context, "Dockerfile").write_text(_DOCKERFILE)
        engine.build(Path(context), BOOTSTRAPPED, (), lambda _: None, None)

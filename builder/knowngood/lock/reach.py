"""Whether each index answers."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from knowngood import net
from knowngood.errors import KnowngoodError
from knowngood.lock import conda
from knowngood.lock.mmcv import OPENMMLAB_INDEX
from knowngood.lock.resolver import NO_DATES, Resolver
from knowngood.lock.torch import TORCH_INDEX
from knowngood.lock.wheels import Target
from knowngood.model import Indexes


def probe_indexes(indexes: Indexes) -> dict[str, str | None]:
    """Each index's problem, or ``None``."""

    def pypi() -> str | None:
        resolver = Resolver(Target("3.12", 28), Path(sys.executable), indexes.pypi, lambda _: None)
        return None if resolver.look_up(["six"], ["six"])["six"].uploaded else NO_DATES[0]

    def page(index: str, path: str) -> str | None:
        url = f"{index.rstrip('/')}/{path}"
        return None if net.exists(url) else f"{net.redact(url)} answered 404"

    def problem(probe: Callable[[], str | None]) -> str | None:
        try:
            return probe()
        except KnowngoodError as error:
            return error.message

    probes: dict[str, Callable[[], str | None]] = {
        "pypi": pypi,
        "conda": lambda: page(conda.channel_url(indexes.conda), "noarch/repodata.json"),
        "torch": lambda: page(indexes.torch or TORCH_INDEX, "cpu/torch/"),
        "openmmlab": lambda: page(indexes.openmmlab or OPENMMLAB_INDEX, "cpu/torch2.1.0/index.html"),
    }
    with ThreadPoolExecutor(len(probes)) as pool:
        return dict(zip(probes, pool.map(problem, probes.values()), strict=True))

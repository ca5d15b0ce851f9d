"""Whether each index answers."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from knowngood.core import net, redact, threads
from knowngood.core.errors import KnowngoodError
from knowngood.core.model import Indexes
from knowngood.facts import packages
from knowngood.recipe.lock import conda, wheels
from knowngood.recipe.lock.resolver import NO_DATES, Resolver
from knowngood.recipe.lock.torch import SURE_PAGE, TORCH_INDEX
from knowngood.recipe.lock.wheels import Target


def probe_indexes(indexes: Indexes) -> dict[str, str | None]:
    """Each index's problem, or ``None``."""
    redact.learn(indexes)

    def pypi() -> str | None:
        resolver = Resolver(Target("3.12", 28), Path(sys.executable), indexes.pypi, lambda _: None)
        return None if resolver.look_up(["six"], ["six"])["six"].uploaded else NO_DATES[0]

    def page(index: str, path: str) -> str | None:
        url = f"{index}/{path}"
        return None if net.exists(url) else f"{redact.name_of(url)} answered 404 for {path}"

    def problem(probe: Callable[[], str | None]) -> str | None:
        try:
            return probe()
        except KnowngoodError as error:
            return error.message

    probes: dict[str, Callable[[], str | None]] = {
        "pypi": pypi,
        "conda": lambda: page(conda.channel_url(indexes.conda), "noarch/repodata.json"),
        "torch": lambda: _torch_problem(f"{(indexes.torch or TORCH_INDEX).rstrip('/')}/{SURE_PAGE}"),
    }
    for package in packages.compiled().values():
        path = f"{package.wheels.page_for('2.1', 'cpu')}/index.html"
        probes[package.wheels.index] = partial(page, package.wheels.root(indexes), path)
    return dict(zip(probes, threads.in_order(problem, list(probes.values()), len(probes)), strict=True))


def _torch_problem(page: str) -> str | None:
    """PyTorch's wheels lie on another host than its pages, and a firewall may allow only one of the two."""
    links = wheels.links(page)
    if links is None:
        return f"{redact.name_of(page)} answered 404 for {SURE_PAGE}"
    one_of_each_host = {urlsplit(link).netloc: link for link in links if ".whl" in link}
    one_of_each_host.pop(urlsplit(page).netloc, None)
    for link in one_of_each_host.values():
        try:
            problem = None if net.exists(link) else f"{redact.name_of(link)} answered 404"
        except KnowngoodError as error:
            problem = error.message
        if problem:
            return f"its pages answer, but its wheels are on another host: {problem}"
    return None

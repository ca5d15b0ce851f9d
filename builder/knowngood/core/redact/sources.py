"""A project's URLs and build variables without their secrets, as hashes, locks and exports hold them.

A login is dropped, since it chooses no file. Any other secret might, so a digest takes its place.
Each function gives the same result when it is applied twice.
"""

import functools
import re

from msgspec.structs import replace

from knowngood.core.model import Dependency, Project, Source
from knowngood.core.redact import shapes, variables

_URL = re.compile(r"([a-z+]+://)(?:([^/]*)@)?([^/?#]*)([^?#]*)(\?[^#]*)?(.*)", re.IGNORECASE | re.DOTALL)
_MARK = "withheld-"
_PUBLIC_HOST = re.compile(r"(?:.+\.)?(?:github(?:usercontent)?\.com|huggingface\.co)")
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{60}|[0-9a-f]{64}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w=-]*[A-Za-z0-9]{16}[\w=-]*|[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}")


def url_without_secrets(url: str) -> str:
    return _split(url)[0]


def secrets_of_url(url: str) -> tuple[str, ...]:
    """What ``url_without_secrets`` takes out."""
    return _split(url)[1]


@functools.cache
def _split(url: str) -> tuple[str, tuple[str, ...]]:
    if not (parts := _URL.fullmatch(url)):
        return url, ()
    scheme, login, host, path, query, fragment = parts.groups("")
    secrets = []

    def withheld(word: str) -> str:
        if not word or word.startswith(_MARK) or "$" in word:
            return word
        secrets.append(word)
        return _MARK + variables.digest("URL", word)[-16:]

    user, _, password = login.partition(":")
    # ssh needs the user's name, and ${NAME} only says where the secret is.
    is_ssh = scheme.endswith("ssh://")
    if not re.fullmatch(r"\$\{\w+\}", password or user):
        secrets += filter(None, [password or ("" if is_ssh else user)])
        login = user if is_ssh else ""
    path, at, revision = path.partition("@") if "git" in scheme else (path, "", "")
    names = path.split("/")
    for place, name in enumerate(names):
        is_random = _RANDOM.fullmatch(name) and not _HASH.fullmatch(name) and not _PUBLIC_HOST.fullmatch(host)
        is_condas = place == 2 and names[1] == "t" and len(names) > 3
        if is_random or is_condas or re.fullmatch(shapes.WELL_KNOWN_TOKEN, name):
            names[place] = withheld(name)
    query = re.sub(r"(?<==)[^&]{8,}", lambda value: withheld(value[0]), query)
    start = f"{scheme}{login}@" if login else scheme
    return "".join([start, host, "/".join(names), at, revision, query, fragment]), tuple(secrets)


def source_without_secrets(place: Source) -> Source:
    git, url = (each and url_without_secrets(each) for each in (place.git, place.url))
    return replace(place, git=git, url=url)


def project_without_secrets(project: Project) -> Project:
    def need(each: Dependency) -> Dependency:
        return replace(each, source=source_without_secrets(each.source)) if each.source else each

    options = [(name, replace(it, env=variables.to_lock(it.env))) for name, it in project.options]
    return replace(
        project,
        needs=tuple(sorted(map(need, project.needs), key=repr)),
        constraints=tuple(sorted(map(need, project.constraints), key=repr)),
        options=tuple(options),
        indexes=tuple(map(url_without_secrets, project.indexes)),
        find_links=tuple(map(url_without_secrets, project.find_links)),
    )

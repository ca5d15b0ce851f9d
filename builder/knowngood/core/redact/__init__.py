"""The one place that keeps secrets out of what knowngood prints, stores and publishes.

``hide`` is for text that stays with the user: the terminal, logs and results. It takes out the secrets that
this process was told of with ``learn``. ``public.PublicRedactor`` is for text that others will see.
"""

import functools
import os
import re
import threading
from collections.abc import Iterable, Mapping

import msgspec

from knowngood.core.model import Indexes
from knowngood.core.redact.known import Redactor, secrets_of, split_url
from knowngood.core.redact.shapes import hide_by_shape, without_logins

__all__ = ["PROXIES", "Redactor", "hide", "hide_by_shape", "learn", "name_of", "redactor", "without_logins"]

PROXIES = ("http_proxy", "https_proxy", "all_proxy")

Pairs = frozenset[tuple[str, str]]

# For the whole process, because an error can carry a secret to any place that prints or stores it.
_urls: Pairs = frozenset()
_env: Pairs = frozenset()
_words: frozenset[str] = frozenset()
_paths: Pairs = frozenset()
_LEARNING = threading.Lock()
_NO_INDEXES = Indexes()
_made = functools.lru_cache(maxsize=64)(Redactor)


def urls_of(indexes: Indexes) -> Pairs:
    """The role and URL of each index that is configured, and of this process's proxies."""
    urls = [(f"{role} index", url) for role, url in msgspec.structs.asdict(indexes).items() if url]
    proxies = (os.environ.get(name) for lower in PROXIES for name in (lower, lower.upper()))
    return frozenset([*urls, *(("proxy", url) for url in proxies if url)])


def inherited_urls() -> Pairs:
    """The role and URL of each index and proxy that this process's variables name for any program."""
    return frozenset(
        (kind[0].lower(), url)
        for name, value in os.environ.items()
        if (kind := re.search("PROXY|INDEX", name, re.IGNORECASE))
        for url in value.split()
        if "://" in url
    )


def learn(
    indexes: Indexes = _NO_INDEXES, env: Iterable[tuple[str, str]] = (), words: Iterable[str] = ()
) -> None:
    """From now on, ``hide`` knows these indexes, the proxies, the secrets among ``env``, and ``words``."""
    global _urls, _env, _words
    with _LEARNING:
        _urls, _env, _words = _urls | urls_of(indexes), _env.union(env), _words.union(words)


def learn_paths(names: Mapping[str, str]) -> None:
    """From now on, ``hide`` writes each of these paths of the host as its name."""
    global _paths
    with _LEARNING:
        _paths = _paths.union(names.items())


def learn_inherited() -> None:
    """For a check that gets this process's variables, and so may print any secret among them."""
    servers = filter(None, (split_url(url) for _, url in inherited_urls()))
    learn(env=os.environ.items(), words=[secret for parts in servers for secret in secrets_of(parts)])


def hide(text: str) -> str:
    """The text without the secrets that were learned, and without the login or query of any URL."""
    for path, name in sorted(_paths, key=lambda pair: -len(pair[0])):
        if path in text:
            text = re.sub(rf"(?<![\w.~-]){re.escape(path)}(?![\w-]|\.\w)", name.replace("\\", r"\\"), text)
    return _made(_urls, _env, _words).hide(text)


def name_of(url: str) -> str:
    """What a message calls the URL's server: "the conda index", or the host if it is no configured one."""
    return _made(_urls, _env, _words).name_of(url)


def redactor(indexes: Indexes, env: Iterable[tuple[str, str]]) -> Redactor:
    """A redactor for these secrets and the proxies, independent of what ``learn`` was told."""
    return _made(urls_of(indexes), frozenset(env))

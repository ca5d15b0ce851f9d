"""Finding the secrets that the user's settings hold, in every spelling that tools give them."""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import SplitResult, unquote, urlsplit

from knowngood.core.redact import shapes, variables
from knowngood.core.redact.shapes import SECRET, URL_END

# Shorter words would be found all over any log.
SHORTEST_SECRET = 4
# apt names the files that it keeps after their URL, with underscores for slashes.
_SLASH = r"(?:/+|_|%2[Ff])"
# requests and pip print a path with no host after these.
_BEFORE_PATH = r"(?:(?<=url: )|(?<=': ))"
_FILE = re.compile(r"/[^/]+\.(?:whl|conda|deb|zip|tar\.\w+|metadata)(?=[#:,.]|$)")


class Redactor:
    """``urls`` holds roles with their URLs, ``env`` variables, and ``words`` any further secrets."""

    def __init__(
        self, urls: Iterable[tuple[str, str]], env: Iterable[tuple[str, str]], words: Iterable[str] = ()
    ) -> None:
        secrets = set(words)
        secrets.update(value for name, value in env if variables.is_secret(name, value))
        secrets = {secret for secret in secrets if not variables.is_withheld(secret)}
        for value in list(secrets):
            # A log is cleaned line by line, and a program may print only the password of a URL.
            secrets.update(line.strip() for line in value.splitlines() if len(line.strip()) >= 8)
            if "://" in value and (parts := split_url(value)):
                secrets.update(secrets_of(parts))
        servers = [(role, parts) for role, url in sorted(urls) if (parts := split_url(url))]
        secrets.update(secret for _, parts in servers for secret in secrets_of(parts))
        longest_first = sorted((s for s in secrets if len(s) >= SHORTEST_SECRET), key=lambda s: (-len(s), s))
        self._secrets = [re.compile(_any_spelling(secret)) for secret in longest_first]
        self._cut_secrets = [_cut_short(secret) for secret in longest_first if _is_long_token(secret)]
        servers.sort(key=lambda server: -len(server[1].path))
        self._servers = [
            _Server(role, parts) for role, parts in servers if role != "proxy" or parts.path.strip("/")
        ]

    def hide(self, text: str) -> str:
        """The text with each configured URL named by its role, and with no known secret."""
        text = shapes.without_logins(text) if "@" in text else text
        for server in self._servers:
            text = server.own.sub(f"[{server.role}]", text)
        for server in self._servers:
            text = server.nearby.sub(server.file_only, text)
        for pattern in (*self._secrets, *self._cut_secrets):
            text = pattern.sub(SECRET, text)
        # The URLs that now start with a role may still end in a signed query.
        text = re.sub(rf"(\bindex\]/[^?{URL_END}]*)\?[^{URL_END}]+", r"\1", text) if "?" in text else text
        return shapes.without_url_secrets(text)

    def find(self, text: str) -> set[str]:
        """The known secrets and configured URLs that the text holds."""
        patterns = (*self._secrets, *(server.own for server in self._servers if server.has_path))
        return {found[0] for pattern in patterns for found in pattern.finditer(text)}

    def name_of(self, url: str) -> str:
        url = shapes.without_logins(url)
        roles = [server.role for server in self._servers if server.own.match(url)]
        if not roles:
            roles = list({server.role for server in self._servers if server.nearby.match(url)})
            roles = roles if len(roles) == 1 else []
        if roles:
            return f"the {roles[0]}"
        parts = split_url(url)
        return parts.netloc.rpartition("@")[2] if parts else "a server"


class _Server:
    """A configured URL. Its path is hidden only when used as one, since ``simple`` is also a word."""

    def __init__(self, role: str, parts: SplitResult) -> None:
        self.role = role
        segments = [_any_spelling(unquote(segment)) for segment in parts.path.split("/") if segment]
        self.has_path = bool(segments)
        port = "(?::(?:80|443))?" if parts.port in (None, 80, 443) else f":{parts.port}"
        host = parts.hostname or ""
        server = f"(?i:{re.escape(f'[{host}]' if ':' in host else host)}){port}"
        if not segments:
            self.own = re.compile(rf"https?://{server}(?![\w:-]|\.\w)")
            self.nearby = re.compile("(?!)")
            return
        start = rf"(?:https?://|(?<![\w.-])){server}"
        # rattler puts stars in place of a token that it recognises.
        path = "".join(rf"{_SLASH}(?:{segment}|\*+)" for segment in segments)
        alone = r"(?<![\w./\]-])" if len(segments) > 1 else _BEFORE_PATH
        self.own = re.compile(rf"(?:{start}|{alone}(?=/)){path}(?![A-Za-z0-9%-])")
        """The URL itself, and so the start of every URL under it."""
        # With no scheme, it may be an image in a registry on the same host.
        alike = rf"(?:{start}|{_BEFORE_PATH})(?=/{segments[0]}/)"
        self.nearby = re.compile(rf"(?:https?://{server}|{alike})(/[^{URL_END}]*)")
        """Any other URL of that server, which may repeat a part of the path."""

    def file_only(self, found: re.Match[str]) -> str:
        file = _FILE.search(found[1].partition("?")[0])
        return f"[{self.role}]/...{file[0] if file else ''}"


def split_url(url: str) -> SplitResult | None:
    """``None`` for what is no URL. A proxy may be given with no scheme."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"//{url}")
        if parts.hostname and parts.port != 0:
            return parts
    return None


def tokens_in_path(path: str) -> list[str]:
    """The segments that are unlike names, and the one after ``/t/``, where conda's servers have a token."""
    segments = [unquote(segment) for segment in path.split("/")]
    return [
        segment
        for before, segment in itertools.pairwise(segments)
        if before == "t" or shapes.is_token(segment)
    ]


def secrets_of(parts: SplitResult) -> Iterator[str]:
    """The parts of a URL that are hidden wherever they turn up."""
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if user or password:
        # A login with no password is a token.
        yield password or user
        yield base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
    queried = (unquote(pair.partition("=")[2]) for pair in parts.query.split("&"))
    yield from filter(shapes.is_token, (user, *queried))
    yield from tokens_in_path(parts.path)


def _any_spelling(secret: str) -> str:
    """A pattern in which each symbol may be percent-encoded, or escaped as in JSON and Python."""

    def spellings(char: str) -> str:
        if char.isascii() and char.isalnum():
            return char
        encoded = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
        escaped = re.escape(json.dumps(char)[1:-1])
        backslashes = r"\\{0,3}" if char in "\\'\"/" else ""
        return rf"(?:(?i:{encoded})|{backslashes}{re.escape(char)}|{escaped})"

    return "".join(map(spellings, secret))


def _is_long_token(secret: str) -> bool:
    return bool(re.fullmatch(r"\w[\w+/=.~-]{15,}", secret)) and shapes.is_token(secret)


def _cut_short(token: str) -> re.Pattern[str]:
    """What is left of a token where a long line was cut, at its end or at its start."""
    first, last = re.escape(token[:8]), re.escape(token[-8:])
    return re.compile(rf"{first}[\w+/=.~-]*(?![\w+/=.~-])(?:$|(?<=\.\.\.))|^[\w+/=.~-]*{last}", re.MULTILINE)

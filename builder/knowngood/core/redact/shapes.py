"""Recognising a secret by its form, for those that no setting names."""

import re
from collections.abc import Iterable

SECRET = "[redacted]"
URL_END = r"""\s"'`<>)"""
"""The characters that end a URL in a tool's message, for use inside a character class."""

_SECRET_WORD = r"(?:secret|token(?!iz)|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key)"
SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|pat|pw|auth|cookie)(?:_|$)|_pwd$", re.IGNORECASE
)
# The quoted '@' in code that takes a URL apart ends no login.
URL_LOGIN = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+/)\S{1,512}@(?=[\w\[])|(?<=://)[^\s/]{1,512}@(?!(?<='@)')")
# /t/TOKEN/channel, and not the /t/title/1234 of a forum.
CONDA_TOKEN = re.compile(rf"(://[^/\s]{{1,256}}/t/)[^/${{{URL_END}]+(?=/[A-Za-z])")
_QUERY = re.compile(r"""(://[^\s?"']{1,512})\?[^\s"')]+""")

_VALUE = r"""(?:"[^"\n]+"|'[^'\n]+'|[^\s"',;]+)"""
WELL_KNOWN_TOKEN = (
    r"\b(?:gh[pousr]_|github_pat_|glpat-|dckr_pat_|pypi-|sk-|nvapi-|xox[abps]-)[\w-]{16,}"
    r"|\bhf_[A-Za-z0-9]{20,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*"
)
# Stricter than for a log: `--max_tokens 4096`, `--token-file a.txt` and `token=args.token` hold no secret.
_IN_COMMAND = (
    rf"({WELL_KNOWN_TOKEN})",
    r"\b(?:Bearer|Basic) ([\w.~+/=-]{12,})",
    r"""https?://(?:[^\s/:@]*:)?([^\s/:@$'"]{4,})@|://[^\s/:@]*:([^\s/@$'"]{4,})@""",
    rf"""(?i)(?:(?:{_SECRET_WORD}|[_-]key|[?&]sig(?:nature)?)(?:=["']?|["']? *[:=] *["'])"""
    rf"""|--[\w-]{{0,40}}{_SECRET_WORD} +["']?)(?![-/.]|\d+\b|[a-z_]+(?:\.[a-z_]+)+\b|(?:true|false)\b)"""
    r"""([\w+/=.~@!#%^*-]{6,})(?![^\s"',;&)])""",
)
# Compiled on first use, since most commands never need them.
_CREDENTIALS = (
    (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", SECRET),
    (r"""(?i)\b((?:authorization|cookie|x-registry-auth)["']?\s*[:=]\s*)[^\n]+""", rf"\1{SECRET}"),
    (r"\b(Bearer|Basic) [\w.~+/=-]{12,}", rf"\1 {SECRET}"),
    (rf"""(?i)({_SECRET_WORD}[\w-]{{0,40}}["']?[ \t]*[:=][ \t]*){_VALUE}""", rf"\1{SECRET}"),
    (rf"""(?i)(--[\w-]{{0,40}}{_SECRET_WORD}["']?,? +){_VALUE}""", rf"\1{SECRET}"),
    (rf"""(_(?:KEY|PASS|PAT|PWD|AUTH)=|"auth": *){_VALUE}""", rf"\1{SECRET}"),
    (WELL_KNOWN_TOKEN, SECRET),
)
_WORD = re.compile(
    r"[A-Za-z]?[a-z]{0,11}|\d{1,4}|(?i:cu|cuda|(?:py)?torch|py|pypi|python|mmcv|openmmlab|debian|x)\d{0,4}"
)


def is_token(part: str) -> bool:
    """Whether a part of a URL is unlike a name such as ``simple``, ``conda-forge`` or ``cu118``."""
    return len(part) >= 6 and not all(map(_WORD.fullmatch, re.split(r"[-_.]", part)))


def without_logins(text: str) -> str:
    """The text without the user names and passwords of its URLs."""
    return URL_LOGIN.sub("", text)


def without_url_secrets(text: str) -> str:
    """Without the logins, the queries and the ``/t/TOKEN/`` of its URLs."""
    if "://" not in text:
        return text
    return CONDA_TOKEN.sub(rf"\1{SECRET}", _QUERY.sub(r"\1", without_logins(text)))


def without_credentials(text: str) -> str:
    """Without whatever is labelled as a password, token or key, or has the form of a well-known one."""
    for pattern, replacement in _CREDENTIALS:
        text = re.sub(pattern, replacement, text)
    return text


def hide_by_shape(value: str) -> str:
    """A mistyped value of a matrix file, without anything that might be a secret."""
    value = re.sub(r"(?s)(://[^/]*/).+", r"\1...", without_url_secrets(value))
    return without_credentials(re.sub(r"(?s)\A.*@(?!sha256:)", "***@", value)[:4096])


def secrets_in(command: Iterable[str]) -> set[str]:
    """The passwords, tokens and keys in a command's arguments."""
    text = " ".join(command)
    return {found[found.lastindex or 0] for each in _IN_COMMAND for found in re.finditer(each, text)}

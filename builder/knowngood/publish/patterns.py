"""How credentials, host names and home paths look in logs. When in doubt, a match is removed."""

import re
from collections.abc import Mapping

SECRET = "[redacted]"
HOST = "[host]"

_SECRET_WORD = r"(?:secret|token(?!iz)|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key)"
SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}|(?:^|_)(?:key|pass|pat|pw|auth|cookie)(?:_|$)|_pwd$", re.IGNORECASE
)
URL_LOGIN = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+/)\S{1,512}@(?=[\w\[])|(?<=://)[^\s/]{1,512}@")

_PUBLIC = re.compile(
    r"localhost|127\.0\.0\.1|0\.0\.0\.0|"
    r"(?:[\w-]+\.)?(?:github\.com|pytorch\.org|nvidia\.com|openmmlab\.com|readthedocs\.io|numpy\.org)",
    re.IGNORECASE,
)
_VALUE = r"""(?:"[^"\n]+"|'[^'\n]+'|[^\s"',;]+)"""
_CREDENTIALS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", SECRET),
        (r"""(://[^\s?"']{1,512})\?[^\s"')]+""", r"\1"),
        (r"""(?i)\b((?:authorization|cookie|x-registry-auth)["']?\s*[:=]\s*)[^\n]+""", rf"\1{SECRET}"),
        (r"\b(Bearer|Basic) [\w.~+/=-]{12,}", rf"\1 {SECRET}"),
        (rf"""(?i)({_SECRET_WORD}[\w-]{{0,40}}["']?[ \t]*[:=][ \t]*){_VALUE}""", rf"\1{SECRET}"),
        (rf"""(?i)(--[\w-]{{0,40}}{_SECRET_WORD}["']?,? +){_VALUE}""", rf"\1{SECRET}"),
        (rf"""(_(?:KEY|PASS|PAT|PWD|AUTH)=|"auth": *){_VALUE}""", rf"\1{SECRET}"),
        (r"\b(?:gh[pousr]_|github_pat_|glpat-|dckr_pat_|pypi-|sk-|nvapi-|xox[abps]-)[\w-]{16,}", SECRET),
        (r"\bhf_[A-Za-z0-9]{20,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*", SECRET),
    )
]

_NAME = r"([A-Za-z0-9][\w.-]{0,252}(?<![.-]))"
# Where tools name a machine. A name that is found once is removed from the whole text.
_HOST_PLACES = [
    re.compile(pattern)
    for pattern in (
        rf"://{_NAME}",
        rf"(?<![\w.-]){_NAME}:\d+:\d+ \[\d+\]",  # NCCL
        rf"(?m)^[ \t]*host[ \t]+: {_NAME}",  # torchrun's summary of failures
        rf"(?i)(?:\bhost|\bhostname|\bnodename|master[_-]addr|rdzv[_-]endpoint)"
        rf"['\"]?(?:=|: (?=['\"]))['\"]?{_NAME}",
        rf"(?i)(?:\bhostname:|--master[_-]addr|resolve(?= ')|resolve host:|tcp: lookup) ['\"]?{_NAME}",
        rf"\[{_NAME}\]:\d{{2,5}}\b",  # c10d
        rf"(?:connect to|addresses of) \({_NAME}, \d+\)",
        rf"(?i)\b(?:connect(?:ing|ion)? to|dial tcp|listen(?:ing)? on) {_NAME}(?::| port )\d{{2,5}}\b",
        rf"The node '{_NAME}_\d+_\d+'",  # the elastic rendezvous
        rf"\w@{_NAME}:[~/]",  # a shell's prompt
    )
]
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w.+-]{1,64}@)?"
    r"((?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.){1,8}"
    r"(?:com|net|org|edu|gov|io|ai|dev|cloud|internal|local|localdomain|lan|corp|intranet|cluster|example|"
    r"test|cn|de|uk|fr|jp|kr|ch|eu|ca|us))(?![\w(-]|\.\w)"
)
_PYTHON_NAME = re.compile(
    r"(?:torch|torchvision|mmcv|mmengine|scipy|skimage|self)\.(?:io|net|(?:\w+\.)+(?:io|internal|test))"
)
# Four numbers are also the version of many NVIDIA wheels, so an address is told by its range or its port.
_IPV4 = re.compile(
    r"(?<![\w.+-])(?<!==)(?<!-cu1\d )(?!127\.|0\.0\.0\.0)"
    r"(?:(?:10\.\d{1,3}|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.\d{2,3})(?:\.\d{1,3}){2}(?!\w|\.\d)"
    r"|(?:\d{1,3}\.){3}\d{1,3}(?=\]?:\d|<\d|\)|, \d+\)| port ))"
)
_IPV6 = re.compile(
    r"(?i)(?<![\w:])(?:(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|"
    r"[23f][0-9a-f]{3}(?::[0-9a-f]{1,4}){0,5}::(?:[0-9a-f]{1,4}:){0,5}[0-9a-f]{1,4})(?!\w)"
)
_HOME = re.compile(
    r"(?:(?<![\w.-])|(?<=-[IL]))(?:(?:/[\w.-]+){0,4}?/(?:home\d*|homes|[Uu]sers)/[^/\s\"':,;)]+|/root(?![\w.-]))"
    r"|\b[A-Z]:\\+Users\\+[^\\\s]+"
)
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


class Words:
    """Replaces known strings: a secret wherever it is, and a name or a path where it stands whole."""

    def __init__(self, words: Mapping[str, str]) -> None:
        self._patterns = [
            (re.compile(_standing_whole(word), re.IGNORECASE) if mark != SECRET else None, word, mark)
            for word, mark in sorted(words.items(), key=lambda item: -len(item[0]))
            if word
        ]

    def secrets(self, text: str) -> str:
        for pattern, word, mark in self._patterns:
            if pattern is None:
                text = text.replace(word, mark)
        return text

    def names(self, text: str) -> str:
        for pattern, _, mark in self._patterns:
            if pattern:
                text = pattern.sub(mark, text)
        return text


def _standing_whole(word: str) -> str:
    return rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])"


def is_public(host: str) -> bool:
    return bool(_PUBLIC.fullmatch(host))


def clean(text: str, known: Words) -> str:
    text = URL_LOGIN.sub("", _CONTROL.sub("", text))
    text = known.secrets(text)
    for pattern, replacement in _CREDENTIALS:
        text = pattern.sub(replacement, text)
    found = {name for place in _HOST_PLACES for name in place.findall(text)}
    found = {name for name in found if not (is_public(name) or name.isdigit() or name in ("None", "host"))}
    text = _DOMAIN.sub(lambda m: m[0] if is_public(m[0]) or _PYTHON_NAME.fullmatch(m[0]) else HOST, text)
    text = _IPV6.sub(HOST, _IPV4.sub(HOST, text))
    return _HOME.sub("~", known.names(Words(dict.fromkeys(found, HOST)).names(text)))

"""Find the versions of Python and of packages in a report, whichever tool printed it."""

import re
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from knowngood.core.model import Dependency
from knowngood.facts import packages
from knowngood.facts.causes import causes
from knowngood.importer.claims import IN_REPORT, Claim, Trust

# Read as well, although they have no folder among the packages.
_OTHERS = (
    *("python", "torchaudio", "numpy", "pillow", "protobuf", "setuptools", "yapf"),
    *("mmdet3d", "mmcls", "mmtrack", "mmpose", "mmpretrain", "mmocr", "mmyolo", "mmaction2"),
    *("accelerate", "diffusers", "huggingface-hub", "peft", "tokenizers", "trl", "vllm"),
    *("lightning", "pytorch-lightning", "ultralytics"),
    *(name for cause in causes().values() for name in cause.wants if name != "cuda" and "{" not in name),
)
_NAMES = {
    "mmdetection3d": "mmdet3d",
    "mmclassification": "mmcls",
    "mmtracking": "mmtrack",
    **{name: name for name in _OTHERS},
    **{alias: name for name, each in packages.known().items() for alias in (name, *each.aliases)},
    **{name: name for each in packages.compiled().values() for name in each.without_ops},
}
"""Each package by every spelling of its name."""
_NAME = "|".join(spelling.replace("-", "[-_]") for spelling in sorted(_NAMES, key=len, reverse=True))
_VERSION = (
    r"v?(?P<version>\d{1,4}(?:\.\d{1,4}){1,3}(?:(?:a|b|rc)\d{1,3})?(?:\.?post\d{1,4})?(?:\.?dev\d{1,8})?)"
    r"(?:(?:\+|%2b| \+ ?(?=cu\d|cpu))(?P<label>[a-z0-9]{0,20}))?(?![0-9a-z]|\.[0-9x])"
)
_MENTION = re.compile(
    rf"(?<![\w.-])(?P<name>{_NAME})"
    r"(?P<joint>(?:[ _-]?versions?|\.__version__\)?| ?\u7248\u672c)?"
    r"(?:\[\w{1,20}\])?['\"*`]{0,3}"
    r"(?:\s{0,4}(?:={1,3}|[:,|\u4e3a\u662f]|is\b)[\s'\"*`]{0,60}"
    r"|[ \t]{1,120}(?:\|[ \t]{1,60}|\()?|[-_.]|\s{0,2}'?)"
    rf"){_VERSION}",
    re.IGNORECASE | re.ASCII,
)
_LINE_START = re.compile(r"(?:^|[\r\n]|\[(?:pip3?|conda|uv)\]|::)[ \t>|*`'\"-]*$")
_REPORT_KEYS = re.compile(r"Python|PyTorch|TorchVision|MM[A-Z]\w+")
_NOT_INSTALLED_BEFORE = re.compile(
    r"\b(?:in|from|since|before|after|until|than|to|requires?|requirement|needs?|for|on|try|tried|recommends?"
    r"|recommended|supports?|uninstalled|uninstalling|installation:|please (?:install|use))\s+\W?$",
    re.IGNORECASE,
)
_OWN_BEFORE = re.compile(
    r"(?i)\b(?:(?:I'm|I am|we are|we're|running|fails|failed|error|crashes) (?:it |this )?on"
    r"|(?:I|we)(?: have|'ve)? (?:upgraded|downgraded|updated|switched) to|after (?:upgrading|updating) to) $"
)
_WANTED_BEFORE = re.compile(r"(?i)\b(?:required|minimum|recommended|supported|expected) $")
_FILE_AFTER = re.compile(r"[/\\]|\.\w|[-_](?!cu(da)?\d)| +\|")
_NOT_INSTALLED_AFTER = re.compile(r"\W? (?:or|and) (?:later|newer|higher|above|earlier|older|below)| onwards")
_BESIDE_ITS_BUILD = re.compile(r"(?i)[ ,+/]{1,3}(?:and |with )?(?:cuda|python|py|cu) ?\d")
"""After "on" or "for", a version is the writer's own only if more of the environment follows."""


def version_claims(text: str) -> Iterator[Claim]:
    for match in _MENTION.finditer(text):
        spelling = match["name"].lower().replace("_", "-")
        name = _NAMES[spelling]
        trust = _trust(text, match, name)
        try:
            version = Version(match["version"])
        except InvalidVersion:
            continue
        # At the very end of a report, 1.1 may be what is left of 1.13.
        may_go_on = (
            len(version.release) < 3
            and version.minor < 4
            and text[match.end() : match.end() + 2] in ("", ".")
        )
        if trust is None or (may_go_on and trust is Trust.PRINTED):
            continue
        rest = re.split(r"[\r\n]", text[match.end() : match.end() + 80])[0]
        label = f"+{match['label'].lower()}" if match["label"] else ""
        yield Claim(Dependency(name, f"=={version}{label}"), IN_REPORT, trust, spelling=spelling, rest=rest)


def _trust(text: str, match: re.Match[str], name: str) -> Trust | None:
    """``None`` for a version that is spoken of but is not said to be installed."""
    before = text[max(match.start() - 60, 0) : match.start()]
    after = text[match.end() : match.end() + 40]
    joint = match["joint"]
    if "," in joint and not re.search("['\"]", joint):
        return None
    if joint == "-":
        # A wheel's file name, in a requirement or in pip's summary of what it installed.
        line = text[max(match.start() - 2000, 0) : match.start()].rpartition("\n")[2]
        if "Successfully installed" in line or re.search(rf"(?i)^\W*{name}\S* @ \S*$", line):
            return Trust.LISTING
        if before.endswith(("-packages/", "-packages\\")) and re.match(r"-py\d\.\d+\S*\.egg", after):
            return Trust.LISTING
    if joint in ("-", "_", ".") and _FILE_AFTER.match(after):
        return None
    if after.startswith(".*") and name != "python":
        return None
    # A folder, or a requirement's marker.
    is_in_path = before.endswith(("/", "\\")) and joint in ("", "-", "_", ".")
    is_marker = before.endswith(("; ", ";")) and joint.startswith("_version")
    if (is_in_path or is_marker) and not _REPORT_KEYS.fullmatch(match["name"]):
        return None
    if before.endswith("to build ") or re.search(r"(?:^|\n)[ \t]*#[ \t]*$", before):
        return None
    if _WANTED_BEFORE.search(before):
        return None
    if _REPORT_KEYS.fullmatch(match["name"]) and re.search(r"[:,]|\s\s\s", joint):
        return Trust.PRINTED
    if after.startswith(" is used but incompatible"):
        return Trust.PRINTED
    if _NOT_INSTALLED_AFTER.match(after) or (match["label"] == "" and not name.startswith("mm")):
        return None
    if joint != "-" and _LINE_START.search(before) and not re.match(r",? [a-z]+ [a-z]+\b(?![-_])", after):
        return Trust.LISTING
    if _OWN_BEFORE.search(before):
        return Trust.PROSE
    if _BESIDE_ITS_BUILD.match(after) and re.search(r"(?i)\b(?:on|for|in) $", before):
        return Trust.PROSE
    return None if _NOT_INSTALLED_BEFORE.search(before) else Trust.PROSE

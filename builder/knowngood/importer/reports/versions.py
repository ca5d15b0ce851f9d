"""Find the versions of Python and of packages in a report, whichever tool printed it."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import chain

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from knowngood.facts import packages
from knowngood.facts.causes import causes
from knowngood.importer.reports.plausible import is_plausible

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


class Trust(IntEnum):
    REPORT = 0
    """Printed by the running program."""
    LISTING = 1
    IMAGE = 2
    """In an image's tag. What is installed on top of the image replaces it."""
    PROSE = 3


class Mention(Struct, frozen=True):
    name: str
    spelling: str
    version: str
    label: str
    """What follows the ``+``."""
    rest: str
    """The start of what follows it on its line: conda's build string."""
    trust: Trust


def installed(text: str, elsewhere: Iterable[Mention] = ()) -> tuple[dict[str, list[Mention]], list[str]]:
    """For each package, the mentions of its version, most trusted first; and what was left undecided."""
    by_name: dict[str, list[Mention]] = {}
    refused: dict[str, str] = {}
    for mention in chain(_mentions(text), elsewhere):
        if is_plausible(mention.name, mention.version):
            by_name.setdefault(mention.name, []).append(mention)
        else:
            refused.setdefault(mention.name, mention.version)
    chosen = {}
    doubts = [
        f"The report seems to name {name} {version}, which is no version of it; it is not taken."
        for name, version in refused.items()
        if name not in by_name
    ]
    for name, mentions in by_name.items():
        # Where both mmcv-full and mmcv are installed, the first is the one with the ops.
        compiled = packages.get(name).compiled
        with_ops = compiled.distributions if compiled else {}
        mentions.sort(key=lambda each: (each.trust, each.spelling not in with_ops))
        best = mentions[0]
        rank = (best.trust, best.spelling in with_ops)
        peers = [each for each in mentions if (each.trust, each.spelling in with_ops) == rank]
        best = next((each for each in peers if each.version.startswith(f"{best.version}.")), best)
        others = {each.version for each in peers if not f"{best.version}.".startswith(f"{each.version}.")}
        if others:
            listed = ", ".join([best.version, *sorted(others)[:4]])
            outcome = "none is taken" if best.trust is Trust.PROSE else f"{best.version} is taken"
            doubts.append(f"The report names more than one {name} ({listed}); {outcome}.")
        if not others or best.trust is not Trust.PROSE:
            chosen[name] = [each for each in mentions if each.version == best.version]
    return chosen, doubts


def _mentions(text: str) -> Iterator[Mention]:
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
        if trust is None or (may_go_on and trust is Trust.REPORT):
            continue
        rest = re.split(r"[\r\n]", text[match.end() : match.end() + 80])[0]
        yield Mention(name, spelling, str(version), (match["label"] or "").lower(), rest, trust)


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
        return Trust.REPORT
    if after.startswith(" is used but incompatible"):
        return Trust.REPORT
    if _NOT_INSTALLED_AFTER.match(after) or (match["label"] == "" and not name.startswith("mm")):
        return None
    if joint != "-" and _LINE_START.search(before) and not re.match(r",? [a-z]+ [a-z]+\b(?![-_])", after):
        return Trust.LISTING
    if _OWN_BEFORE.search(before):
        return Trust.PROSE
    if _BESIDE_ITS_BUILD.match(after) and re.search(r"(?i)\b(?:on|for|in) $", before):
        return Trust.PROSE
    return None if _NOT_INSTALLED_BEFORE.search(before) else Trust.PROSE

"""The commands and the prose of a repository's README and installation guides, and of its notebooks."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from knowngood.importer.claims import Trust
from knowngood.importer.commands import ShellCommand, joined_lines, script_commands, split_commands
from knowngood.importer.survey import Survey

_TEXT = r"(\.(md|rst|txt|markdown))?"
_GUIDE = re.compile(rf"(docs?/(en/|source/)?)?(install(ation)?|setup|get(ting)?[_-]started){_TEXT}", re.I)
_SCRIPT = re.compile(r"(scripts/)?(install|setup|(setup|create|install)[_-]env|env(ironment)?[_-]setup)\.sh")
_REQUIRING = re.compile("install|set ?up|environment|requirement|prerequisite|depend|安装|环境", re.I)
_INSTALLING = re.compile(rf"{_REQUIRING.pattern}|prepar|get(ting)? started|quick ?start", re.I)
_ELSE = r"optional|mac ?os|\bmac\b|windows|rocm|\bamd\b|\bxpu\b|\bnpu\b|apple|jetson|colab|contribut|可选"
_OTHER_TOPIC = re.compile(rf"{_ELSE}|develop|docker|troubleshoot|faq|\bdata|evaluat|demo", re.I)
_CHOICE = re.compile(
    rf"{_ELSE}|\bif you(?! (haven|don).t)|\be\.g\.|for example|alternativ|\b(can|may) also\b|\[option\]", re.I
)
_FENCE = re.compile(r"\s*(```|~~~)[^`]*$")
_BARE = re.compile(
    r"\s*(\$ )?(\w+=\S+ )*(sudo )?"
    r"((pip3?|python3?|conda|mamba|mim|uv|git|cd|apt(-get)?|torchrun|accelerate|deepspeed|(ba)?sh) "
    r"(?![<>=]|\d\.\d)|\./\S+\.sh)"
)


class _Code(NamedTuple):
    headings: list[str]
    lead: str
    """The paragraph before it."""
    lines: list[tuple[int, str]]


class _Prose(NamedTuple):
    headings: list[str]
    number: int
    line: str


def names(files: list[str]) -> list[str]:
    """The documents to read, those about installing first."""
    guides = [name for name in files if _GUIDE.fullmatch(name)]
    readmes = [name for name in files if re.fullmatch(f"readme{_TEXT}", name, re.I)]
    return [*guides, *readmes, *filter(_SCRIPT.fullmatch, files)]


def commands(survey: Survey, name: str) -> Iterator[ShellCommand]:
    if name.endswith(".sh"):
        yield from script_commands(survey.text(name), name)
        return
    is_guide = bool(_GUIDE.fullmatch(name)) and "started" not in name.lower()
    snippets = [each for each in _pieces(survey.text(name)) if isinstance(each, _Code)]
    # A README with no section on installing has its commands anywhere.
    is_all = is_guide or not any(_is_on_installing(each.headings) for each in snippets)
    for headings, lead, code in snippets:
        outside = None
        if not (is_all or _is_on_installing(headings)):
            outside = "it is not in a section on installing"
        elif _is_other_topic(headings):
            outside = f'it is under "{headings[-1][:40]}"'
        remark = ""
        for number, line in joined_lines(code):
            if not line.strip() or line.lstrip().startswith("#"):
                remark = line
                continue
            is_optional = is_choice(f"{lead} {remark} {line.partition(' #')[2]}")
            aside = outside or ("it is optional, or one of several choices" if is_optional else None)
            trust = Trust.EXAMPLE if aside else Trust.INSTRUCTED
            for words, env in split_commands(line):
                yield ShellCommand(words, env, f"{name}:{number}", trust, f"{name}:{code[0][0]}", aside)


def prose(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line with its number, and whether it is in a section on what to install."""
    for each in _pieces(text):
        if isinstance(each, _Prose) and not _is_other_topic(each.headings):
            yield (
                each.number,
                each.line,
                bool(_REQUIRING.search(" ".join(each.headings[1:] or each.headings))),
            )


def notebook_commands(survey: Survey, name: str) -> Iterator[ShellCommand]:
    """The lines of its cells that start with ``!`` or ``%``, and its ``%%bash`` cells."""
    try:
        cells = json.loads(survey.text(name) or "{}").get("cells", ())
        sources = ["".join(cell["source"]) if cell["cell_type"] == "code" else "" for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        survey.note(f"Not read: {name} is not a valid notebook.")
        return
    for number, source in enumerate(sources, 1):
        is_shell = re.match(r"\s*%%(bash|sh|shell)\b", source)
        for _, line in joined_lines(list(enumerate(source.split("\n")))):
            if is_shell or line.lstrip().startswith(("!", "%")):
                for each in split_commands(line.replace("{sys.executable}", "python")):
                    yield ShellCommand(*each, f"cell {number} of {name}", Trust.UNUSED_FILE, name)


def is_choice(text: str) -> bool:
    """Whether it speaks of something optional, or of one of several ways."""
    return bool(_CHOICE.search(text))


def _is_on_installing(headings: list[str]) -> bool:
    return bool(_INSTALLING.search(" ".join(headings[1:] or headings)))


def _is_other_topic(headings: list[str]) -> bool:
    """As "Data" is, and "Installation and data" is not."""
    last = headings[-1] if len(headings) > 1 else ""
    is_main = re.search("install", last, re.I) and not re.search(f"{_ELSE}|docker", last, re.I)
    return bool(_OTHER_TOPIC.search(last) and not is_main)


def _pieces(text: str) -> Iterator[_Code | _Prose]:
    """Each piece of code and each line of prose, with the headings above it."""
    headings: dict[int, str] = {}
    lead, is_fenced, is_in_paragraph = "", False, False
    code: list[tuple[int, str]] = []
    for number, line in [*enumerate(text.split("\n"), 1), (0, "")]:
        line = re.sub(r"^\s*(> ?)+", "", line)
        is_fence = bool(_FENCE.match(line))
        is_continued = bool(code) and code[-1][1].rstrip().endswith("\\")
        if number and not is_fence and (is_fenced or is_continued or _BARE.match(line)):
            code.append((number, line))
            continue
        if code:
            yield _Code(list(headings.values()), lead, code)
            code, lead = [], ""
        if is_fence:
            is_fenced = not is_fenced
        elif heading := _heading(line, lead):
            headings = {depth: text for depth, text in headings.items() if depth < heading[0]}
            headings[heading[0]], lead = heading[1], ""
        elif line.strip() and not line.lstrip().startswith(".. code"):
            goes_on = is_in_paragraph and not re.match(r"\s*([-*+|]|\d+\.) ", line)
            lead = f"{lead[-500:] if goes_on else ''} {line}".strip()
            for span in re.findall(r"`+([^`]+)`+", line):
                if _BARE.match(span):
                    yield _Code(list(headings.values()), lead, [(number, span)])
                    line = line.replace(span, "")
            yield _Prose(list(headings.values()), number, line)
        is_in_paragraph = bool(line.strip())


def _heading(line: str, before: str) -> tuple[int, str] | None:
    """Its depth and text, in Markdown, HTML or reStructuredText."""
    if match := re.match(r"(#{1,6})\s*(\S.*)", line):
        return len(match[1]), re.sub("<[^>]*>", "", match[2]).strip()
    if match := re.match(r"\s*<h([1-6])[^>]*>(.*)", line):
        return int(match[1]), re.sub("<[^>]*>", "", match[2]).strip()
    if before and re.fullmatch(r"(={3,}|-{4,}|\^{3,})\s*", line):
        return "=-^".index(line[0]) + 1, before
    return None

"""The commands in a repository's README and installation guides."""

import re
from collections.abc import Iterator

from knowngood.importer.claims import Trust
from knowngood.importer.commands import ShellCommand, joined_lines, split_commands
from knowngood.importer.survey import Survey

_TEXT = r"(\.(md|rst|txt|markdown))?"
_GUIDE = re.compile(rf"(docs?/(en/|source/)?)?(install(ation)?|setup|get(ting)?[_-]started){_TEXT}", re.I)
_SCRIPT = re.compile(r"(scripts/)?(install|setup|(setup|create|install)[_-]env|env(ironment)?[_-]setup)\.sh")
_INSTALLING = re.compile(
    r"install|set ?up|environment|requirement|prerequisite|depend|prepar|get(ting)? started|quick ?start"
    r"|安装|环境",
    re.I,
)
_ELSE = r"optional|mac ?os|\bmac\b|windows|rocm|\bamd\b|\bxpu\b|\bnpu\b|apple|jetson|colab|contribut|可选"
_OTHER_TOPIC = re.compile(rf"{_ELSE}|develop|docker|troubleshoot|faq|\bdata|evaluat|demo", re.I)
_CHOICE = re.compile(
    rf"{_ELSE}|\bif you(?! (haven|don).t)|\be\.g\.|for example|alternativ|\b(can|may) also\b|\[option\]", re.I
)
_FENCE = re.compile(r"\s*(```|~~~)[^`]*$")
_BARE = re.compile(r"\s*(\$ )?(\w+=\S+ )*(sudo )?(pip3?|python3?|conda|mamba|mim|uv|git|cd|apt(-get)?) ")


def names(files: list[str]) -> list[str]:
    """The documents to read, those about installing first."""
    guides = [name for name in files if _GUIDE.fullmatch(name)]
    readmes = [name for name in files if re.fullmatch(f"readme{_TEXT}", name, re.I)]
    return [*guides, *readmes, *filter(_SCRIPT.fullmatch, files)]


def commands(survey: Survey, name: str) -> Iterator[ShellCommand]:
    lines = list(enumerate(survey.text(name).split("\n"), 1))
    if name.endswith(".sh"):
        for number, line in joined_lines(lines):
            for words, env in split_commands(line):
                yield ShellCommand(words, env, f"{name}:{number}", Trust.INSTRUCTED, name)
        return
    is_guide = bool(_GUIDE.fullmatch(name)) and "started" not in name.lower()
    snippets = list(_snippets(lines))
    # A README with no section on installing has its commands anywhere.
    is_all = is_guide or not any(_INSTALLING.search(" ".join(each[0][1:] or each[0])) for each in snippets)
    for headings, lead, code in snippets:
        below_title = headings[1:] if len(headings) > 1 else headings
        outside = None
        if not (is_all or _INSTALLING.search(" ".join(below_title))):
            outside = "it is not in a section on installing"
        elif len(headings) > 1 and _OTHER_TOPIC.search(last := headings[-1]) and not _is_main(last):
            outside = f'it is under "{last[:40]}"'
        remark = ""
        for number, line in joined_lines(code):
            if not line.strip() or line.lstrip().startswith("#"):
                remark = line
                continue
            is_choice = _CHOICE.search(f"{lead} {remark} {line.partition(' #')[2]}")
            aside = outside or ("it is optional, or one of several choices" if is_choice else None)
            trust = Trust.EXAMPLE if aside else Trust.INSTRUCTED
            for words, env in split_commands(line):
                yield ShellCommand(words, env, f"{name}:{number}", trust, f"{name}:{code[0][0]}", aside)


def _is_main(heading: str) -> bool:
    """As "Installation and data"."""
    return bool(re.search("install", heading, re.I) and not re.search(f"{_ELSE}|docker", heading, re.I))


def _snippets(lines: list[tuple[int, str]]) -> Iterator[tuple[list[str], str, list[tuple[int, str]]]]:
    """Each piece of code, with the headings above it and the paragraph before it."""
    headings: dict[int, str] = {}
    lead, is_fenced, is_in_paragraph = "", False, False
    code: list[tuple[int, str]] = []
    for number, line in [*lines, (0, "")]:
        line = re.sub(r"^\s*(> ?)+", "", line)
        is_fence = bool(_FENCE.match(line))
        is_continued = bool(code) and code[-1][1].rstrip().endswith("\\")
        if number and not is_fence and (is_fenced or is_continued or _BARE.match(line)):
            code.append((number, line))
            continue
        if code:
            yield list(headings.values()), lead, code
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
                    yield list(headings.values()), lead, [(number, span)]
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

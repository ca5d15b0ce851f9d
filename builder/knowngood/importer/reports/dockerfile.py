"""A Dockerfile in a report: alone, quoted in an issue, or as the steps of a build's log."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from knowngood.importer.repository.dockerfile import as_export, instructions, substituted
from knowngood.importer.repository.installers import Install, parse_install
from knowngood.importer.repository.shell import split_commands

# What a quotation, or the log of the classic builder or of BuildKit, puts before an instruction.
_LEAD = re.compile(r"[ \t>`]*(?:Step \d+/\d+ : |(?:#\d+ |=> )(?:CACHED |ERROR )?\[[^\]]{1,60}\] )?")
_KEYWORD = re.compile(r"(?:FROM|ARG|ENV|RUN|LABEL)[ \t]|from \S+:\S+(?: as \S+)?\s*$")
_FROM = re.compile(r"FROM[ \t]+(?:--\S+[ \t]+)?\S*[:/$]|from \S+:\S+(?: as \S+)?\s*$")
_WHEEL = re.compile(
    r"(?:/(?P<build>cpu|cu\d+)/|/|^)(?P<name>\w+)-(?P<version>\d[\w.+]*)-cp3(?P<python>\d+)-cp\S*\.whl$"
)
_EXPANSION = re.compile(r"\$\{(\w+)(:?-[^}$]*|%\.\*|//?\\?\./?[^}$]?)\}")


@dataclass
class Dockerfile:
    rest: str
    """The report without the Dockerfile's lines."""
    images: list[str] = field(default_factory=list)
    installs: list[Install] = field(default_factory=list)

    def pins(self) -> str:
        """All that it installs, as lines of a list. The last comes first, since it replaces the others."""
        lines: list[str] = []
        for install in reversed(self.installs):
            lines += map(_as_pin, install.targets)
            lines += [f"python={python}" for python in install.pythons]
            if any(re.match(r"torch\b(?![-_])", target) for target in install.targets):
                lines += [f"--index-url {url}" for url in (*install.indexes, *install.extra_indexes)]
        return "".join(f"{line}\n" for line in lines if "$" not in line)


def _as_pin(target: str) -> str:
    """A wheel's name gives its version and its Python, and the folder of PyTorch's index its CUDA."""
    if not (wheel := _WHEEL.search(unquote(target))):
        return re.sub(r"-(dev|venv)$", "", target)
    label = f"+{wheel['build']}" if wheel["build"] and "+" not in wheel["version"] else ""
    return f"{wheel['name']}=={wheel['version']}{label}\npython=3.{wheel['python']}"


def read_dockerfile(text: str) -> Dockerfile:
    own: list[str] = []
    rest: list[str] = []
    is_continued = False
    for line in text.split("\n") if re.search(r"FROM[ \t]|from \S{1,200}:", text) else ():
        bare = _LEAD.sub("", line, count=1).rstrip("`")
        if is_continued or _KEYWORD.match(bare):
            own.append(re.sub(r"^ENV[ \t]+(\w+)[ \t]+(?=[^=\s])", r"ENV \1=", bare))
            is_continued = bare.rstrip().endswith("\\") or (is_continued and bare[:1] in ("#", ""))
        else:
            rest.append(line)
    if not any(map(_FROM.match, own)):
        return Dockerfile(text)
    found = Dockerfile("\n".join(rest))
    # A value on the command line of `docker build` replaces the default.
    given = dict(re.findall(r"""--build-arg[ =]["']?(\w+)=["']?([\w./:+-]+)""", text))
    for _, keyword, arguments in instructions(
        "\n".join(own), lambda it, known: _expanded(it, {**known, **given})
    ):
        if keyword == "FROM":
            words = [word.strip("\"'") for word in arguments.split() if not word.startswith("--")]
            found.images += words[:1]
        elif keyword in ("RUN", "ENV", "ARG"):
            script = _as_shell(arguments) if keyword == "RUN" else as_export(arguments)
            installs = (parse_install(words, env) for words, env in split_commands(script))
            found.installs += filter(None, installs)
    return found


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """Also with ``${A:-default}``, and with ``${A%.*}`` and ``${A//./}``, which turn 11.8.0 into 118."""

    def value(match: re.Match[str]) -> str:
        known, change = variables.get(match[1]), match[2]
        if change[0] in ":-":
            return known or change.partition("-")[2]
        if known is None:
            return match[0]
        if change[0] == "%":
            return known.rpartition(".")[0] or known
        return known.replace(".", change.partition(".")[2][1:], -1 if change[1] == "/" else 1)

    return substituted(_EXPANSION.sub(value, text), variables)


def _as_shell(command: str) -> str:
    """The script in ``["bash", "-c", "script"]`` and ``bash -c "script"``, or else the command as it is."""
    if command.startswith("["):
        command = shlex.join(re.findall(r'"([^"]*)"', command))
    script = re.fullmatch(r"""\S*sh(?: -\w+)* -\w*c (["'])(.*)\1\s*""", command)
    return script[2] if script else command

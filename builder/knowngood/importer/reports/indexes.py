"""The commands, settings and lines of pip's output in a report that name an index."""

import re
from collections.abc import Iterator

from knowngood.importer.indexes import Use
from knowngood.importer.reports.dockerfile import Dockerfile
from knowngood.importer.reports.listed import MAX_LINES, Listed, add_install
from knowngood.importer.repository.installers import Install, parse_install
from knowngood.importer.repository.shell import joined_lines, split_commands

_HINT = re.compile(r"index|find[-_]links|(?<!\S)-[if]", re.IGNORECASE)
_COMMAND = re.compile(r"\b(?:export |(?:PIP|UV)_\w+=|(?:uv )?pip[\d.]* (?:install|config) )[^`]*")
_OPTION = re.compile(
    r"\s*(?:- +)?[\"']?(-(?:[if]|-index-url|-extra-index-url|-find-links)[ =] *(?:http|\$)[^\"']*)"
)
_SEARCHED = re.compile(r"Looking in indexes: (.*)")


def index_uses(dockerfile: Dockerfile, whole: Listed) -> list[Use]:
    uses = [Use(Install("conda"), "the report", tuple(whole.from_conda))]
    for install in (*dockerfile.installs, *_in_text(dockerfile.rest)):
        listed = Listed()
        add_install(install, listed)
        names = tuple(need.name for need in listed.needs)
        uses.append(Use(install, "the report", names, bool(install.files) or not install.targets))
    return uses


def _in_text(text: str) -> Iterator[Install]:
    lines = (line for _, line in joined_lines(list(enumerate(text.split("\n")))) if len(line) < 2000)
    for line in [*filter(_HINT.search, lines)][:MAX_LINES]:
        if searched := _SEARCHED.search(line):
            first, *others = searched[1].strip().split(", ")
            yield Install("pip", indexes=[first], extra_indexes=others)
        elif option := _OPTION.match(line):
            yield from filter(None, [parse_install(["pip", "install", *option[1].split()])])
        elif command := _COMMAND.search(line):
            # A variable with no command after it is a line of `env`.
            shell = f"export {command[0]}" if " " not in command[0].strip() else command[0]
            installs = (parse_install(words, env) for words, env in split_commands(shell))
            yield from (install for install in installs if install and install.urls())

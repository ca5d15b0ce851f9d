"""The versions in a Dockerfile's base image, and the commands that it runs."""

import re
from collections.abc import Callable, Iterator, Mapping
from string import Template

from knowngood.core.model import Need
from knowngood.importer.repository.shell import Command, joined_lines, split_commands
from knowngood.importer.repository.survey import Claim, Rank, Survey

_NAME = re.compile(r"(\.?(docker|devcontainer)/)?(dockerfile([._-][\w.-]+)?|[\w.-]+\.dockerfile)", re.I)
_OTHER_PLATFORM = re.compile("rocm|arm|jetson|xpu|npu|doc(?!ker)|ignore", re.I)
_IN_IMAGE = {
    "torch": r"pytorch/pytorch:(\d+\.\d+(?:\.\d+)?)",
    "cuda": r"cuda[:-]?(\d+\.\d)",
    "python": r"(?:\bpython:|-py)(3\.\d+)",
}


def commands(survey: Survey, files: list[str]) -> Iterator[Command]:
    """Those of the main Dockerfile. Adds what its base images say to the survey."""
    names = sorted(filter(_NAME.fullmatch, files), key=lambda it: (bool(_OTHER_PLATFORM.search(it)), len(it)))
    if len(names) > 1:
        survey.note(f"Not read, since {names[0]} is: {', '.join(names[1:])}.")
    for name in names[:1]:
        for number, instruction, rest in instructions(survey.text(name)):
            where = f"{name}:{number}"
            if instruction == "FROM":
                _base_image(survey, rest, where)
            elif instruction == "RUN":
                for words, env in split_commands(rest):
                    yield Command(words, env, where, Rank.DOCKERFILE, where)
            elif instruction in ("ENV", "ARG"):
                for words, _ in split_commands(as_export(rest)):
                    yield Command(words, {}, where, Rank.DOCKERFILE, where)
            elif instruction == "WORKDIR":
                yield Command(("cd", rest.strip().rpartition("/")[2]), {}, where, Rank.DOCKERFILE, where)


def as_export(arguments: str) -> str:
    """The shell's form of an ``ENV`` or ``ARG``, which may also be written as ``ENV NAME VALUE``."""
    return "export " + re.sub(r"^(\w+)[ \t]+(?=[^=\s])", r"\1=", arguments)


def substituted(text: str, variables: Mapping[str, str]) -> str:
    """With the values of ``$NAME`` and ``${NAME}``, where they are known."""
    return Template(text).safe_substitute(variables)


def instructions(
    text: str, expand: Callable[[str, Mapping[str, str]], str] = substituted
) -> Iterator[tuple[int, str, str]]:
    """Each one's line number, its keyword, and the rest with the values of ``ARG`` and ``ENV`` put in."""
    variables: dict[str, str] = {}
    for number, line in joined_lines(list(enumerate(text.split("\n"), 1))):
        keyword, rest = [*line.split(None, 1), "", ""][:2]
        keyword, rest = keyword.upper(), expand(rest, variables)
        if keyword in ("ARG", "ENV"):
            variables |= dict(re.findall(r"""(\w+)=["']?([^\s"']{0,200})""", rest))
        yield number, keyword, re.sub(r"^(--\S+\s+)+", "", rest) if keyword == "RUN" else rest


def image_versions(image: str) -> dict[str, str]:
    """The torch, CUDA and Python that an image's name spells out."""
    return {name: match[1] for name, pattern in _IN_IMAGE.items() if (match := re.search(pattern, image))}


def _base_image(survey: Survey, image: str, where: str) -> None:
    found = image_versions(image)
    for name, version in found.items():
        versions = f"=={version}.*" if version.count(".") < 2 else f"=={version}"
        survey.claims.append(Claim(Need(name, versions), where, Rank.DOCKERFILE))
    if not found:
        survey.note(f"{where}: the name of its base image, {image.strip()}, gives no versions.")

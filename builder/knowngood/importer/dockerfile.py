"""Reads a Dockerfile, an Apptainer definition or a cog.yaml, and the versions in an image's tag."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from string import Template

from knowngood import facts
from knowngood.core.model import Dependency
from knowngood.facts.tables import rows
from knowngood.importer.claims import Claim, Trust
from knowngood.importer.commands import ShellCommand, joined_lines, script_commands, split_commands
from knowngood.project.conda import load_yaml, yaml_items, yaml_lines

_EXPANSION = re.compile(r"\$\{(\w+)(:?-[^}$]*|%\.\*|//?\\?\./?[^}$]?)\}")
_IMAGE = re.compile(r"(?<![\w./$-])(?:[\w.-]{1,60}/){1,4}[\w.-]{1,60}:\w[\w.-]{1,127}", re.ASCII)
# A source file with its line or function has the shape of an image too.
_FILE = re.compile(r"\.(?:py|c|cc|cpp|cu|cuh|h|hpp|so|txt|sh|ya?ml|whl|json)\w?:")
_NGC = re.compile(r"nvidia/pytorch:(\d\d\.\d\d)")
_NGC_INSIDE = re.compile(
    r"NVIDIA Release (\d\d\.\d\d) \(build \d+\)\W{1,8}PyTorch Version|NVIDIA_PYTORCH_VERSION=(\d\d\.\d\d)"
)
# The first pattern of each is for the images of PyTorch, NVIDIA and Python. The others are for those of
# RunPod, AWS and ROCm, and for people's own.
_IN_TAG = {
    "torch": (
        r"pytorch/pytorch:(\d+\.\d+(?:\.\d+)?)",
        r"[:_-](?:py)?torch[_-]?(\d\.\d+(?:\.\d+)?)",
        r"[:_-]torch(\d)(\d\d?)(\d)\b",
        r"pytorch(?:-training|-inference)?:v?(\d\.\d+(?:\.\d+)?)",
    ),
    "cuda": (r"cuda[:-]?(\d+\.\d)", r"[:_-]cu(1\d)(\d)\d?(?!\d)", r"cudagl:(\d+\.\d)"),
    "python": (r"(?:\bpython:|-py)(3\.\d+)", r"[:_-]py(?:thon)?(3)\.?(\d\d?)(?!\d)"),
}


@dataclass(frozen=True)
class FromImage:
    name: str
    where: str


@dataclass
class _Stage:
    name: str = ""
    steps: list[FromImage | ShellCommand] = field(default_factory=list)
    uses: set[str] = field(default_factory=set)
    """The stages that it starts from or copies from, by name or number."""


def read_dockerfile(
    text: str, file: str, build_args: Mapping[str, str] = {}
) -> Iterator[FromImage | ShellCommand]:
    """Its base images and its commands, in order. A named stage that the last does not use is set aside."""
    stages = _stages(text, file, build_args)
    used = set[str]()
    for number, stage in reversed(list(enumerate(stages, -1))):
        if stage is stages[-1] or not stage.name or used & {stage.name, str(number)}:
            used |= stage.uses
        else:
            aside = f"the last stage does not use the stage {stage.name}"
            commands = (step for step in stage.steps if isinstance(step, ShellCommand))
            stage.steps = [replace(step, aside=aside, trust=Trust.UNUSED_FILE) for step in commands]
    return (step for stage in stages for step in stage.steps)


def _stages(text: str, file: str, build_args: Mapping[str, str]) -> list[_Stage]:
    """With the values of ``ARG`` and ``ENV`` put in. The first holds what comes before any ``FROM``."""
    variables: dict[str, str] = {}
    stages, end = [_Stage()], None
    for number, line in joined_lines(list(enumerate(text.split("\n"), 1))):
        # Each line of a here-document is a command.
        keyword, rest = ("RUN", line) if end else [*line.split(None, 1), "", ""][:2]
        keyword, rest = keyword.upper(), _expanded(rest, {**variables, **build_args})
        where, script = f"{file}:{number}", ""
        if keyword == "FROM":
            if words := [word.strip("\"'") for word in rest.split() if not word.startswith("--")]:
                is_image = words[0].lower() not in ("scratch", *(stage.name for stage in stages))
                image: list[FromImage | ShellCommand] = [FromImage(words[0], where)] if is_image else []
                stages.append(_Stage(words[2].lower() if words[2:] else "", image, {words[0].lower()}))
            continue
        stages[-1].uses.update(re.findall(r"\bfrom=([\w.-]+)", rest.lower()))
        if keyword == "WORKDIR":
            script = f"cd {shlex.quote(rest.strip().rpartition('/')[2])}"
        elif keyword == "RUN":
            script = _as_shell(re.sub(r"^(--\S+\s+)+", "", rest))
            if end:
                end = None if rest.strip() == end else end
            elif document := re.fullmatch(r"(?:\w*sh\b.*)?<<-?[\"']?(\w+)[\"']?(?: +\w*sh\b.*)?\s*", script):
                end = document[1]
        elif keyword in ("ARG", "ENV"):
            # `ENV NAME VALUE` means `ENV NAME=VALUE`.
            script = "export " + re.sub(r"^(\w+)[ \t]+(?=[^=\s])", r"\1=", rest)
            variables |= dict(re.findall(r"""(\w+)=["']?([^\s"']{0,200})""", script))
        stages[-1].steps += (
            ShellCommand(*each, where, Trust.DOCKERFILE, where) for each in split_commands(script)
        )
    return stages


def read_definition(text: str, file: str) -> Iterator[FromImage | ShellCommand]:
    """The base image of an Apptainer definition, and the commands of its ``%post``."""
    section, arguments, post = "", dict[str, str](), []
    for block in re.findall(r"(?ms)^%arguments\b(.*?)(?=^%|\Z)", text):
        arguments |= re.findall(r"""(\w+)=["']?([^\s"']*)""", block)
    text = re.sub(r"\{\{ *(\w+) *\}\}", lambda match: arguments.get(match[1], match[0]), text)
    for number, line in enumerate(text.split("\n"), 1):
        if start := re.match(r"(?i)\s*(?:%(\w+)|bootstrap:)", line):
            section = start[1] or ""
        elif not section and (image := re.match(r"(?i)\s*from: *(\S+)", line)):
            yield FromImage(image[1], f"{file}:{number}")
        post.append(line if section == "post" and not start else "")
    yield from script_commands("\n".join(post), file, Trust.DOCKERFILE)


def read_cog(text: str, file: str) -> Iterator[ShellCommand]:
    """What a cog.yaml builds, as the commands that would install it."""
    for build in yaml_items(load_yaml(text, as_nodes=True), "build"):
        for key, line in (
            ("python_version", "conda install python={}"),
            ("cuda", "conda install cuda={}"),
            ("system_packages", "apt install {}"),
            ("python_packages", "pip install {}"),
            ("python_requirements", "pip install -r {}"),
            ("pre_install", "{}"),
            ("run", "{}"),
        ):
            nodes = [it for node in yaml_items(build, key) for it in yaml_items(node, "command") or [node]]
            for number, value in yaml_lines(nodes):
                is_requirement = key == "python_packages" and not re.search(r"(^| )-", value)
                for each in split_commands(line.format(shlex.quote(value) if is_requirement else value)):
                    yield ShellCommand(*each, f"{file}:{number}", Trust.DOCKERFILE, file)


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """Expands ``$A`` and ``${A:-default}``, and ``${A%.*}`` and ``${A//./}``, which turn 11.8.0 into 118."""

    def value(match: re.Match[str]) -> str:
        known, change = variables.get(match[1]), match[2]
        if change[0] in ":-":
            return known or change.partition("-")[2]
        if known is None:
            return match[0]
        if change[0] == "%":
            return known.rpartition(".")[0] or known
        return known.replace(".", change.partition(".")[2][1:], -1 if change[1] == "/" else 1)

    return Template(_EXPANSION.sub(value, text)).safe_substitute(variables)


def _as_shell(command: str) -> str:
    """The script in ``["bash", "-c", "script"]`` and ``bash -c "script"``, or else the command as it is."""
    if command.startswith("["):
        # As for Docker, what is not a JSON list of strings is shell, such as `[ -f file ] && ...`.
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            command = shlex.join(json.loads(command))
    script = re.fullmatch(r"""\S*sh(?: -\w+)* -\w*c (["'])((?:\\.|(?!\1)[^\\])*)\1\s*""", command)
    return script[2] if script else command


def named_images(text: str) -> list[str]:
    """The images in a text whose tags give versions, in order. An NGC image's banner counts as its name."""
    inside = (f"nvcr.io/nvidia/pytorch:{''.join(each)}-py3" for each in _NGC_INSIDE.findall(text))
    names = dict.fromkeys([*(name.rstrip(".") for name in _IMAGE.findall(text)), *inside])
    return [name for name in names if not _FILE.search(name) and (_NGC.search(name) or _versions_in(name))]


def image_claims(image: str, where: str) -> Iterator[Claim]:
    """The torch and Python that its tag gives. Its CUDA is torch's label, or with no torch a claim too."""
    found = _versions_in(image)
    label = f"+{facts.variant(found.pop('cuda'))}" if found.keys() >= {"torch", "cuda"} else ""
    for name, version in found.items():
        versions = f"=={version}.*" if version.count(".") < 2 else f"=={version}"
        need = Dependency(name, versions + label if name == "torch" else versions)
        yield Claim(need, where, Trust.DOCKERFILE, spelling=name)


def _versions_in(image: str) -> dict[str, str]:
    """Its ``torch``, ``cuda`` and ``python``, as far as the name tells."""
    if ngc := _NGC.search(image):
        return _ngc_release(ngc[1])
    found = {}
    for name, patterns in _IN_TAG.items():
        if match := next(filter(None, (re.search(pattern, image) for pattern in patterns)), None):
            found[name] = ".".join(match.groups())
    if "torch" in found and re.search(r"[:-](cpu|nocuda)\b", image):
        found["cuda"] = "cpu"
    return found


@cache
def _ngc_rows() -> list[dict[str, str]]:
    return rows("ngc_pytorch")


def _ngc_release(release: str) -> dict[str, str]:
    """A month that the table lacks has what the months on both sides of it have in common."""
    before = [row for row in _ngc_rows() if row["release"] <= release]
    after = [row for row in _ngc_rows() if row["release"] >= release]
    if not (before and after):
        return {}
    return {
        name: it for name in ("torch", "cuda", "python") if (it := before[-1][name]) and it == after[0][name]
    }

"""Cutting a recipe's Dockerfile into steps, each of which is built once and kept as a tagged image.

BuildKit's own cache cannot do this job. While one build holds a step that it has just run, every other
build misses the cache for all that stands on that step (moby/buildkit#4674), and cells build at once.
A COPY is a step too: older engines never free a layer that two builds export at once (moby/moby#46136).
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from string import Template

from knowngood.core.model import LABEL, fingerprint
from knowngood.recipe.stored import named_files, recipe_hash

REPOSITORY = "knowngood-step"

_INSTRUCTION = re.compile(r"^[A-Z]+ (?:.*\\\n)*.*", re.MULTILINE)
_FROM = re.compile(r"FROM (\S+) AS (\S+)")
_OTHER_STAGE = re.compile(r"\bfrom=([\w-]+)")


@dataclass(frozen=True)
class Base:
    """An image that no step makes."""

    tag: str
    key: str
    """Changes when the tag is given to other content."""


@dataclass(frozen=True, eq=False)
class Step:
    """The instructions of a stage up to and including one that makes a layer, or those after the last."""

    stage: str
    parent: "Step | Base"
    instructions: str
    sources: Mapping[str, "Step"]
    """The stages that it mounts or copies from, each as its last step."""
    files: Mapping[str, bytes]

    @cached_property
    def key(self) -> str:
        """A hash of all that goes into the step. Cells share the steps whose keys are equal."""
        sources = {name: step.key for name, step in self.sources.items()}
        return fingerprint([self.parent.key, self.instructions, sources, recipe_hash(self.files)])

    @property
    def tag(self) -> str:
        return f"{REPOSITORY}:{self.stage}-{self.key[:20]}"

    @property
    def needs(self) -> list["Step"]:
        return [step for step in (self.parent, *self.sources.values()) if isinstance(step, Step)]

    def with_all_needs(self) -> set["Step"]:
        return {self}.union(*(step.with_all_needs() for step in self.needs))

    def context(self) -> dict[str, bytes]:
        """The files of a build that does this step alone, on the images of the steps that it needs."""
        lines = [f"FROM {step.tag} AS {name}" for name, step in self.sources.items()]
        # BuildKit describes a COPY by its stage's name, which thus marks it as ours in the cache.
        lines.append(f"FROM {self.parent.tag} AS {REPOSITORY}-{self.stage}")
        if isinstance(self.parent, Base):
            lines.append(f"LABEL {LABEL}=step")
        return {**self.files, "Dockerfile": "\n".join([*lines, self.instructions, ""]).encode()}


def split(
    dockerfile: str,
    files: Mapping[str, bytes],
    arguments: Mapping[str, str],
    identify: Callable[[str], str],
) -> dict[str, Step]:
    """The last step of each stage. ``identify`` gives the key of an image that the engine holds."""
    last: dict[str, Step] = {}
    for stage, origin, groups in _stages(dockerfile):
        origin = Template(origin).substitute(arguments)
        parent = last.get(origin) or Base(origin, origin if origin == "scratch" else identify(origin))
        for group in filter(None, groups):
            text = "\n".join(group)
            sources = {name: last[name] for name in _OTHER_STAGE.findall(text)}
            used = {name: files[name] for name in named_files(text) & files.keys()}
            parent = last[stage] = Step(stage, parent, text, sources, used)
    return last


def _stages(dockerfile: str) -> Iterator[tuple[str, str, list[list[str]]]]:
    """Each stage's name, what it starts from, and its instructions in groups that end with a layer."""
    for text in re.split(r"^(?=FROM )", dockerfile, flags=re.MULTILINE)[1:]:
        first, *instructions = _INSTRUCTION.findall(text)
        ((origin, stage),) = _FROM.findall(first)
        groups: list[list[str]] = [[]]
        for instruction in instructions:
            groups[-1].append(instruction)
            if instruction.startswith(("RUN ", "COPY ")):
                groups.append([])
        yield stage, origin, groups

"""A recipe's steps as images: each is built once, by a build of its own, and kept under a tag.

BuildKit's own cache cannot do this job. While one build holds a step that it has just run, every other
build misses the cache for all that stands on that step (moby/buildkit#4674), and cells build at once.
A COPY is a step too: older engines never free a layer that two builds export at once (moby/moby#46136).
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from knowngood.core.model import LABEL, fingerprint
from knowngood.recipe.render.dockerfile import instructions
from knowngood.recipe.render.steps import BaseImage, BuildStage, Copy, Run, Step
from knowngood.recipe.stored import recipe_hash

REPOSITORY = "knowngood-step"


@dataclass(frozen=True)
class Base:
    """An image on the engine that no step makes."""

    tag: str
    key: str
    """Changes when the tag is given to other content."""


@dataclass(frozen=True, eq=False)
class StepImage:
    """The image that one step makes of its parent."""

    stage: BuildStage
    step: Step
    parent: "StepImage | Base"
    sources: Mapping[str, "StepImage"]
    """The stages that it mounts or copies from, each as its last step."""
    carried: Mapping[str, bytes] = field(default_factory=dict)
    """The content of those of its files that the step holds only by their hashes."""
    secrets: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The values of the step's own build secrets, by their ids."""

    @cached_property
    def tag(self) -> str:
        return f"{REPOSITORY}:{self.stage.name}-{self.key[:20]}"

    @cached_property
    def key(self) -> str:
        """A hash of all that goes into the step. Cells share the steps whose keys are equal."""
        sources = {name: source.key for name, source in self.sources.items()}
        return fingerprint([self.parent.key, self._instructions(), sources, recipe_hash(self._files())])

    @property
    def needs(self) -> list["StepImage"]:
        return [each for each in (self.parent, *self.sources.values()) if isinstance(each, StepImage)]

    def with_all_needs(self) -> set["StepImage"]:
        return {self}.union(*(need.with_all_needs() for need in self.needs))

    def context(self) -> dict[str, bytes]:
        """The files of a build that does this step alone, on the images of the steps that it needs."""
        lines = [f"FROM {source.tag} AS {name}" for name, source in self.sources.items()]
        # BuildKit's cache describes a COPY by its stage's name and a RUN by its command.
        # With REPOSITORY in both, cache.py can tell knowngood's records from those of other builds.
        lines.append(f"FROM {self.parent.tag} AS {REPOSITORY}-{self.stage.name}")
        if isinstance(self.parent, Base):
            lines.append(f"LABEL {LABEL}=step")
        lines += self._instructions()
        if isinstance(self.step, Run):
            lines[-1] += f" # {REPOSITORY}"
        return self._files() | dict(self.carried) | {"Dockerfile": "\n".join([*lines, ""]).encode()}

    def _instructions(self) -> list[str]:
        """Without the comment, whose wording is no reason to build a step again."""
        step = replace(self.step, comment=None) if isinstance(self.step, Run) else self.step
        return list(instructions(step, lambda file: file.name))

    def _files(self) -> dict[str, bytes]:
        return {file.name: file.data for file in self.step.files} if isinstance(self.step, Run) else {}


def link(
    stages: Iterable[BuildStage],
    find_base: Callable[[BaseImage], Base],
    carried: Mapping[str, bytes] | None = None,
) -> dict[str, StepImage]:
    """The last step of each stage, by the stage's name, linked to the steps that it needs."""
    last: dict[str, StepImage] = {}
    for stage in stages:
        parent = last[stage.parent] if isinstance(stage.parent, str) else find_base(stage.parent)
        for step in stage.steps:
            sources = {name: last[name] for name in _stages_read(step)}
            names = [file.name for file in step.files if file.is_carried] if isinstance(step, Run) else []
            files = {name: carried[name] for name in names} if carried else {}
            secrets = {it: carried[it] for it in step.secrets} if carried and isinstance(step, Run) else {}
            parent = last[stage.name] = StepImage(stage, step, parent, sources, files, secrets)
    return last


def _stages_read(step: Step) -> list[str]:
    if isinstance(step, Run):
        return [mount.stage for mount in step.mounts]
    return [step.stage] if isinstance(step, Copy) else []

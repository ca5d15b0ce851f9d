"""Build steps, written as a Dockerfile."""

import json
from collections.abc import Callable, Iterator, Sequence

from knowngood.core.model import Pairs
from knowngood.recipe.render.steps import BaseImage, BuildStage, Copy, File, Run, Step

_HEADER = """\
# {cell}
#
# Rendered by knowngood from the matrix file and lock.json; edits here are overwritten.
# To build it without knowngood, run this in the folder above, which also holds the shared scripts:
#
#   DOCKER_BUILDKIT=1 docker build --file {cell}/Dockerfile .
#
# network.sh says how to pass a CA bundle, proxy or mirror.
"""

Locate = Callable[[File], str]
"""Gives a file's path in the build context."""


def dockerfile(cell_id: str, stages: Sequence[BuildStage], locate: Locate) -> str:
    bases = dict.fromkeys(stage.parent for stage in stages if isinstance(stage.parent, BaseImage))
    lines = [_HEADER.format(cell=cell_id)]
    lines += [f"ARG {base.argument}={base.reference}" for base in bases if base.argument]
    for stage in stages:
        lines += ["", f"# {stage.comment}"] if stage.comment else [""]
        lines.append(f"FROM {_origin(stage.parent)} AS {stage.name}")
        for step in stage.steps:
            lines += instructions(step, locate)
    return "\n".join(lines) + "\n"


def _origin(parent: str | BaseImage) -> str:
    if isinstance(parent, str):
        return parent
    return f"${{{parent.argument}}}" if parent.argument else parent.reference


def instructions(step: Step, locate: Locate) -> Iterator[str]:
    """The step's part of a Dockerfile. At most one of the instructions makes a layer, and it is the last."""
    if isinstance(step, Run) and step.comment:
        yield f"# {step.comment}"
    if step.env:
        yield _assign("ENV", step.env)
    if isinstance(step, Run):
        commands = " \\\n && ".join(step.commands)
        yield "RUN " + " \\\n    ".join([*_mounts(step, locate), commands])
    elif isinstance(step, Copy):
        yield f"COPY --from={step.stage} {step.source} {step.target}"
    else:
        yield _assign("LABEL", step.labels)
        yield f"CMD {json.dumps(step.command)}"


def _assign(instruction: str, pairs: Pairs) -> str:
    return f"{instruction} " + " \\\n    ".join(f'{name}="{value}"' for name, value in pairs)


def _mounts(step: Run, locate: Locate) -> Iterator[str]:
    if step.downloads:
        yield "--mount=type=secret,id=ca --mount=type=secret,id=network"
    for secret in step.secrets:
        yield f"--mount=type=secret,id={secret},required=true"
    if step.object_cache:
        yield f"--mount=type=cache,id=knowngood-objects,sharing=locked,target={step.object_cache}"
    for mount in step.mounts:
        yield f"--mount=type=bind,from={mount.stage},source={mount.source},target={mount.target}"
    for file in step.files:
        yield f"--mount=type=bind,source={locate(file)},target={file.path}"

"""Keeping a project's secrets out of its lock, and finding them again for a build."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Project, Source
from knowngood.core.redact import variables, without_logins
from knowngood.core.redact.sources import source_without_secrets
from knowngood.recipe.lock.model import Build, Lock


def without_secrets(lock: Lock) -> Lock:
    """With a digest in place of each secret, so that a new value is still a new environment."""
    builds = tuple(
        replace(it, env=variables.to_lock(it.env), origin=it.origin and source_without_secrets(it.origin))
        for it in lock.builds
    )
    return replace(lock, own=replace(lock.own, builds=builds))


def for_cell(lock: Lock, cell: Cell) -> Lock:
    """Also without the quick hashes that version 0.2.0 made of them, which give a weak secret away."""
    lock = without_secrets(lock)
    if lock.own.asked != cell.asked() and cell.has_project(lock.own.asked):
        is_for_it = lock.inputs == replace(cell, project_without_secrets=None).inputs()
        return replace(
            lock, inputs=cell.inputs() if is_for_it else "", own=replace(lock.own, asked=cell.asked())
        )
    return lock


def withheld(build: Build) -> dict[str, str]:
    """The build's variables whose values the lock lacks, each with the id of its build secret."""
    return {name: f"env.{build.name}.{name}" for name, value in build.env if variables.is_withheld(value)}


def values(lock: Lock, project: Project) -> dict[str, bytes]:
    """Each build secret by its id, from the matrix file or else from this process's variables."""
    found = {}
    for build in lock.builds:
        for name, secret in withheld(build).items():
            if (value := next(_values(build, name, project), None)) is None:
                raise InputError(
                    f"the build of {build.name} needs the value of {name} that it was locked with",
                    f"Name the matrix file that has it with -f, or set {name} in the environment.",
                )
            found[secret] = os.fsencode(value)
    return found


def with_plain_values(lock: Lock, project: Project) -> Lock:
    """A published lock, with the values back in it that were withheld only for holding a path."""

    def restored(build: Build) -> Build:
        known = {name: value for name in withheld(build) for value in _values(build, name, project)}
        return replace(build, env=variables.to_lock((dict(build.env) | known).items()))

    builds = tuple(restored(build) if withheld(build) else build for build in lock.builds)
    return replace(lock, own=replace(lock.own, builds=builds))


def _values(build: Build, name: str, project: Project) -> Iterator[str]:
    options, locked = dict(project.options).get(build.name), dict(build.env)[name]
    for value in (options and dict(options.env).get(name), os.environ.get(name)):
        if value and not variables.is_withheld(value) and variables.digest(name, value) == locked:
            yield value


def as_in_project(origin: Source, project: Project) -> Source:
    """The lock's source, with the login that no lock has, or the path that no published one has."""
    for place in (need.source for need in project.needs if need.source):
        if _address(origin) in (_address(place), _address(without_path(place))):
            return replace(origin, path=place.path, git=place.git, url=place.url)
    return origin


def without_path(place: Source) -> Source:
    """For a published lock. Of a path on the user's machine, only the last name stays."""

    def short(path: str | None) -> str | None:
        is_private = path and path.startswith(("/", "../../", "file:"))
        return f".../{os.path.basename(path)}" if path and is_private else path

    return replace(place, path=short(place.path), git=short(place.git))


def _address(place: Source) -> tuple[str | None, str]:
    place = source_without_secrets(place)
    # A lock has neither the query of a URL nor a login that is given as ${NAME}.
    return place.path, without_logins(place.git or place.url or "").partition("?")[0]

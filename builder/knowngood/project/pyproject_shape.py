"""The types of the keys that are read of a pyproject.toml, so that a value of another type is named."""

from typing import Any

import msgspec


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    requires_python: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Files(msgspec.Struct):
    file: str | list[str]


class _Dynamic(msgspec.Struct, rename="kebab"):
    dependencies: _Files | None = None
    optional_dependencies: dict[str, _Files] = {}


class _Index(msgspec.Struct):
    name: str = ""
    url: str = ""


class _Urls(msgspec.Struct, rename="kebab"):
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []


class _Tool(_Urls):
    """The keys that are read of setuptools, Poetry and uv."""

    name: str = ""
    dynamic: _Dynamic | None = None
    dependencies: dict[str, str | dict[str, Any] | list[dict[str, Any]]] = {}
    extras: dict[str, list[str]] = {}
    sources: dict[str, Any] = {}
    index: list[_Index] = []
    source: list[_Index] = []
    pip: _Urls | None = None


class _Pdm(msgspec.Struct):
    source: list[_Index] = []


class _Tools(msgspec.Struct):
    setuptools: _Tool | None = None
    poetry: _Tool | None = None
    uv: _Tool | None = None
    pdm: _Pdm | None = None


class _BuildSystem(msgspec.Struct):
    requires: list[str] = []


class Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project | None = None
    tool: _Tools | None = None
    build_system: _BuildSystem | None = None
    dependency_groups: dict[str, list[Any]] = {}

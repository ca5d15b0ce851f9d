"""Blocks of one cell each: taken from the matrix, changed in one version, and written as TOML."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from knowngood.core.redact import without_logins
from knowngood.matrix.parse.model import AUTO, NONE, Block, BuildSettings, ProjectSettings, Spec, TorchVersion
from knowngood.matrix.plan.expand import requests
from knowngood.matrix.write import TomlValue, matrix_block

RUNTIME = ("python", "torch", "torchvision", "cuda")
OWN_KEYS = (*RUNTIME, "mmcv")
"""What a block names by a key of its own, and not under ``packages``."""


def singles(block: Block) -> Iterator[Block]:
    """One block for each cell of this one."""
    axes = [[(name, (version,)) for version in versions] for name, versions in block.packages]
    for asked, mmcv, mmcv_ops, ops, packages in product(
        requests(block), block.mmcv, block.mmcv_ops, block.ops, product(*axes)
    ):
        single = replace(block, mmcv=(mmcv,), mmcv_ops=(mmcv_ops,), ops=(ops,), packages=packages)
        for name, version in asked._asdict().items():
            single = with_version(single, name, version)
        yield single


def with_torch_alone(torch: str) -> Block:
    auto = (AUTO,)
    runtime = (auto, (TorchVersion(torch),), (TorchVersion(AUTO),), auto)
    return Block(*runtime, auto, auto, auto, (), (), False, BuildSettings(), ProjectSettings())


def values_of(block: Block, name: str) -> tuple[str, ...]:
    """What the block says of a package, or of ``python`` or ``cuda``. ``auto`` if it says nothing."""
    if name in ("torch", "torchvision"):
        return tuple(build.version for build in getattr(block, name))
    values: tuple[str, ...] = (
        getattr(block, name) if name in OWN_KEYS else dict(block.packages).get(name, (AUTO,))
    )
    return values


def with_version(block: Block, name: str, version: str) -> Block:
    if name in ("torch", "torchvision"):
        return replace(block, **{name: (TorchVersion(version),)})
    if name in OWN_KEYS:
        return replace(block, **{name: (version,)})
    return replace(block, packages=tuple(sorted((dict(block.packages) | {name: (version,)}).items())))


def with_release(block: Block, name: str, version: str) -> Block:
    """As ``with_version``, but the packages that are made for one torch follow it."""
    if name == "torch":
        for partner, free in (("torchvision", AUTO), ("torchaudio", "*")):
            if values_of(block, partner)[0] not in (AUTO, NONE):
                block = with_version(block, partner, free)
    return with_version(block, name, version)


def as_toml(block: Block, spec: Spec) -> str:
    """The block as text, without the settings that it inherits from the top of the matrix file."""
    chosen = {name: values_of(block, name)[0] for name in OWN_KEYS}
    chosen |= {"mmcv_ops": block.mmcv_ops[0], "ops": block.ops[0]}
    keys: dict[str, TomlValue | None] = {key: typed(it) for key, it in chosen.items() if it != AUTO}
    extras = {name: f"[{','.join(each)}]" for name, each in block.extras}
    keys["packages"] = {name + extras.get(name, ""): typed(values[0]) for name, values in block.packages}
    for key in BuildSettings.__struct_fields__:
        if (value := getattr(block.settings, key)) != getattr(spec.settings, key):
            keys[key] = value
    lists = zip(ProjectSettings.__struct_fields__, block.project.lists(), spec.project.lists(), strict=True)
    keys |= {key: [*map(without_logins, own)] for key, own, inherited in lists if own != inherited}
    return matrix_block(keys | {"needs_gpu": block.needs_gpu or None})


def typed(value: str) -> str:
    """A range that holds one version is typed with three signs, or it would be read as a pin."""
    return f"={value}" if value.startswith("==") and "," not in value else value

"""``[[matrix]]``."""

from collections.abc import Callable
from functools import partial

from knowngood.matrix.parse import keys, values, versions
from knowngood.matrix.parse.model import AUTO, NONE, Block, BuildSettings, ProjectSettings, TorchVersion
from knowngood.matrix.parse.reader import TomlTable

mmcv_ops = values.choice("kind of ops", (AUTO, "prebuilt", "source", "cpu"))


def read_settings(table: TomlTable, inherited: BuildSettings) -> BuildSettings:
    return BuildSettings(
        base_image=table.one("base_image", values.image, inherited.base_image),
        devel_image=table.one("devel_image", values.image, inherited.devel_image),
        resolve_as_of=table.one("resolve_as_of", values.moment, inherited.resolve_as_of),
    )


def read_block(
    table: TomlTable, settings: BuildSettings, project: Callable[[TomlTable], ProjectSettings]
) -> Block:
    before = len(table.mistakes.found)
    table.expect(keys.BLOCK, keys.ADVICE)
    if "image" in table:
        return _image_block(table)
    if "interpreter" in table:
        table.fail("interpreter", "interpreter is for a block with `image`", 'Choose one as python = "3.10".')
    if "torch" not in table:
        table.fail(None, "this block names no torch", 'Add torch = "2.1.2" or a list of versions.')
    packages = table.table("packages").name_keys(versions.name_before_extras)
    torches: tuple[tuple[TorchVersion, ...], ...] = table.many(
        "torch", versions.torches, ((TorchVersion(NONE),),)
    )
    block = Block(
        python=table.many("python", versions.python, (AUTO,)),
        torch=tuple(dict.fromkeys(build for each in torches for build in each)),
        torchvision=table.many("torchvision", versions.torchvision, (TorchVersion(AUTO),)),
        cuda=table.many("cuda", versions.cuda, (AUTO,)),
        mmcv=table.many("mmcv", partial(versions.package_or_range, "mmcv"), (AUTO,)),
        mmcv_ops=table.many("mmcv_ops", mmcv_ops, (AUTO,)),
        ops=table.many("ops", mmcv_ops, (AUTO,)),
        packages=tuple(
            (name, packages.many(name, partial(versions.package_or_range, name), (NONE,)))
            for name in sorted(packages.typed)
        ),
        extras=tuple(
            (name, versions.extras(typed)) for name, typed in packages.typed.items() if "[" in typed
        ),
        needs_gpu=table.one("needs_gpu", values.boolean, False),
        settings=read_settings(table, settings),
        project=project(table),
    )
    if len(table.mistakes.found) == before:
        _check_labels(table, block)
    return block


def _image_block(table: TomlTable) -> Block:
    for key in (key for key in table.typed if key not in keys.IMAGE_BLOCK):
        fix = "Move it to a [[matrix]] of its own. To build on an image, name it as base_image."
        table.fail(
            key,
            f"{key} cannot be set beside image, whose versions are read and into which nothing is installed",
            'To choose among its Pythons, set interpreter = "PATH".' if key == "python" else fix,
        )
    return Block(
        *((), (), (), (), (), (), (), (), ()),
        needs_gpu=table.one("needs_gpu", values.boolean, False),
        settings=BuildSettings(),
        project=ProjectSettings(),
        images=table.many("image", values.existing_image, (NONE,)),
        interpreter=table.one("interpreter", values.program, None),
    )


def _check_labels(table: TomlTable, block: Block) -> None:
    """A label such as ``+cu121`` narrows the other axes. None may lose a value altogether that way."""
    named = {
        "cuda": {None if cuda == AUTO else cuda for cuda in block.cuda},
        "torch": {build.cuda for build in block.torch},
        "torchvision": {build.cuda for build in block.torchvision},
    }
    for key, other in (("torch", "cuda"), ("torchvision", "cuda"), ("torchvision", "torch")):
        for mine, theirs in ((key, other), (other, key)):
            lost = sorted(filter(None, named[mine] - named[theirs]))
            if lost and None not in named[theirs]:
                table.fail(
                    mine,
                    f"{mine} asks for cuda {', '.join(lost)}, "
                    f"but {theirs} only for {', '.join(sorted(filter(None, named[theirs])))}",
                    "Drop the labels (as +cu121), or make them agree.",
                )
                return

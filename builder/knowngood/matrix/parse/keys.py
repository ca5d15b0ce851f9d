"""The keys of each table, and what to tell someone who put one in the wrong table."""

from knowngood.facts import packages
from knowngood.facts.gpus import NO_ARM, NO_ROCM

SETTINGS = ("base_image", "devel_image", "resolve_as_of")
PROJECT = ("requirements", "apt", "wheel_indexes", "index_url", "extra_index_url")
TOP = ("gpus", "matrix", "exclude", "smoke", "indexes", "package", *SETTINGS, *PROJECT)
AXES = ("python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops", "ops", "packages")
IMAGE_BLOCK = ("image", "interpreter", "needs_gpu")
BLOCK = (*AXES, *IMAGE_BLOCK, *SETTINGS, *PROJECT)
PACKAGE = (
    *("path", "git", "rev", "url", "subdirectory", "exclude", "extras"),
    *("imports", "env", "build_requires", "kernels", "index_url"),
)
SMOKE = ("require", "env", "gpu_count", "timeout", "levels", "share_gpus", "check")
CHECK = (
    *("name", "script", "command", "pytest", "args", "files", "levels", "required", "timeout"),
    *("start", "steps", "metrics", "data", "models", "tolerance", "only_with", "about"),
)

_AT_THE_TOP = "at the top of the file, above the first [table]."
ADVICE = {
    **dict.fromkeys(SMOKE, "It belongs under [smoke]."),
    **dict.fromkeys(BLOCK, "It belongs under [[matrix]]."),
    **dict.fromkeys(("gpus", *SETTINGS, *PROJECT), f"It belongs {_AT_THE_TOP}"),
    "gpu": f"Did you mean 'gpus'? That goes {_AT_THE_TOP}",
    "package": "Did you mean 'packages'? A package from a path or from git gets a table, as [package.NAME].",
    "images": "Did you mean 'image'? It goes under [[matrix]], and takes a list.",
    **dict.fromkeys(("rocm", "hip"), f"{NO_ROCM}."),
    **dict.fromkeys(("arch", "platform"), f"{NO_ARM}. A GPU's architecture goes in `gpus`."),
    "include": "To add cells, write another [[matrix]].",
    **{
        name: f'Write packages = {{ {name} = "VERSION" }} in the block.'
        for name in (*packages.known(), "numpy", "torchaudio")
        if name not in AXES
    },
}

"""The keys of each table, and what to tell someone who put one in the wrong table."""

from knowngood.facts import packages

SETTINGS = ("base_image", "devel_image", "resolve_as_of")
TOP = ("gpus", "matrix", "exclude", "smoke", "indexes", *SETTINGS)
AXES = ("python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops", "packages")
BLOCK = (*AXES, "needs_gpu", *SETTINGS)
SMOKE = ("require", "env", "gpu_count", "timeout", "levels", "share_gpus", "check")
CHECK = ("name", "script", "command", "args", "files", "levels", "required", "timeout")

_AT_THE_TOP = "at the top of the file, above the first [table]."
ADVICE = {
    **dict.fromkeys(SMOKE, "It belongs under [smoke]."),
    **dict.fromkeys(BLOCK, "It belongs under [[matrix]]."),
    **dict.fromkeys(("gpus", *SETTINGS), f"It belongs {_AT_THE_TOP}"),
    "gpu": f"Did you mean 'gpus'? That goes {_AT_THE_TOP}",
    "include": "To add cells, write another [[matrix]].",
    **{
        name: f'Write packages = {{ {name} = "VERSION" }} in the block.'
        for name in (*packages.known(), "numpy", "torchaudio")
        if name not in AXES
    },
}

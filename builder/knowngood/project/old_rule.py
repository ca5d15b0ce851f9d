"""The files that version 0.2 left out of a source. Its locks and exports hold the hash of the rest."""

import re
from pathlib import Path

_LEFTOVER = re.compile(
    r"\.git(ignore|modules|attributes)?|__pycache__|\.\w+_cache|\.eggs|\.ipynb_checkpoints|wandb|.*\.egg-info"
    r"|.*\.(pyc|log|swp|cpython-[\w-]+\.so)|nohup\.out|slurm-.*\.out|\.DS_Store"
)
_DATA = re.compile(
    r".*\.(pth?|ckpt|safetensors|onnx|bin|engine|gguf|np[yz]|h5|hdf5|pkl|pickle|parquet|arrow|csv|tsv|jsonl"
    r"|mdb|tar|t?gz|zip|7z|jpe?g|png|gif|webp|tiff?|pdf|ipynb|mp[34]|avi|mov|webm|wav|flac|ply|obj)",
    re.IGNORECASE,
)


def left_out(folder: Path, name: str, is_from_git: bool = False) -> bool:
    limit = 10**6 if _DATA.fullmatch(name) and not is_from_git else 20 * 10**6
    return any(map(_LEFTOVER.fullmatch, name.split("/"))) or (folder / name).lstat().st_size > limit

"""What a file that git does not track is: code, a package's data, a leftover or a secret."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

_CODE = re.compile(
    r"(.*/)?([^/]*\.(pyi?|pyx|px[di]|c|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|inl|inc|[it]pp|cu|cuh|cmake)(\.in)?"
    r"|setup\.cfg|pyproject\.toml|MANIFEST\.in|PKG-INFO|py\.typed|CMakeLists\.txt|Makefile|meson\.build"
    r"|meson_options\.txt|pytest\.ini|tox\.ini|requirements(/[^/]+)?\.txt"
    r"|(?i:readme|licen[cs]e|version)(\.(md|rst|txt))?)"
)
_LEFTOVER = re.compile(
    r"(^|/)(__pycache__|\.\w*cache|\.eggs|\.[tn]ox|\.ipynb_checkpoints|[^/]*\.egg-info|site-packages"
    r"|node_modules|build/(lib|temp|bdist)(\.[^/]*)?|wandb/(latest-run|(offline-)?run-\d[^/]*))(/|$)"
    r"|(^|/)([^/]*\.(pyc|log|swp|cpython-[\w-]+\.so)|nohup\.out|slurm-[^/]*\.out|\.DS_Store)$"
)
_PRIVATE = re.compile(
    r"(^|/)(\.|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json)|\.(env|pem|key|p12|pfx|jks|ppk|keytab)(\.|$)"
    r"|(^|[/_.-])(secrets?|credentials?|passw(or)?ds?|token|(api)?keys?|netrc|service.account)([/_.-]|$)",
    re.IGNORECASE,
)
_NOT_INCLUDED = re.compile(r"(?m)^\s*(#|prune\b|(global-|recursive-)?exclude\b).*")
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_HOLDS_SECRET = re.compile(
    rb"PRIVATE KEY|\b(hf_|gh[pousr]_|glpat-|sk-|AKIA)[A-Za-z0-9]{16}|://[^\s/:@]+:[^\s/@]+@"
    rb"|(?i:(api|access|secret|auth)_?(key|token)|secret|password)"
    rb"[\"']? *[:=] *[\"']?(?=\d*[A-Za-z])[\w/+-]{6}"
)
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors")


def is_code(name: str) -> bool:
    """Python, C++, CUDA, and the files that build them."""
    return bool(_CODE.fullmatch(name))


def is_leftover(name: str) -> bool:
    """What building or running the project leaves behind, copies of its code among it."""
    return bool(_LEFTOVER.search(name))


def may_be_secret(folder: Path, name: str) -> bool:
    if _PRIVATE.search(name) or (folder / name).is_symlink():
        return True
    return bool(_HOLDS_SECRET.search(_start(folder / name, 1 << 16)))


def in_packages(names: Collection[str], code: Collection[str]) -> list[str]:
    """Those of the names that lie in a Python package, at any depth."""
    packages = {posixpath.dirname(name) for name in code if name.endswith("/__init__.py")}
    return [name for name in names if packages.intersection(map(str, PurePosixPath(name).parents))]


def built_with(folder: Path, names: Collection[str], code: Collection[str], with_data: bool) -> set[str]:
    """The names that a build file spells out and, ``with_data``, those that lie in a package."""
    found, words = set[str](), set[str]()
    for file in (name for name in code if posixpath.basename(name) in _BUILD_FILES):
        text = _NOT_INCLUDED.sub("", _start(folder / file, 1 << 20).decode(errors="replace"))
        words.update(said := re.findall(r"[\w./+-]+", text))
        found.update(posixpath.normpath(posixpath.join(posixpath.dirname(file), word)) for word in said)
    if with_data:
        # Weights are taken for the output of training, unless the package ships files of their kind.
        outputs = tuple(kind for kind in _CHECKPOINTS if not any(word.endswith(kind) for word in words))
        found.update(name for name in in_packages(names, code) if not name.endswith(outputs))
    return found.intersection(names)


def _start(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""

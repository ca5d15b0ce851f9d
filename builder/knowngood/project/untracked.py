"""What a file that git does not track is: code, data that a package declares, a leftover or a secret."""

import posixpath
import re
from collections.abc import Collection, Iterator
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
    r"(^|/)(\.(?!docker/|devcontainer/)|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json)|\.(env|pem|key|p12|pfx|jks|ppk|keytab)(\.|$)"
    r"|(^|[/_.-])(secrets?|credentials?|passw(or)?ds?|token|(api)?keys?|netrc|service.account)([/_.-]|$)",
    re.IGNORECASE,
)
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_NOT_INCLUDED = re.compile(r"(?m)^\s*(#|prune\b|(global-|recursive-)?exclude\b).*")
_SHIPS_WHOLE_PACKAGES = re.compile(r"""build-backend\s*=\s*["'](hatchling|flit|poetry|pdm|uv_build)""")


def is_code(name: str) -> bool:
    """Python, C++, CUDA, and the files that build them."""
    return bool(_CODE.fullmatch(name))


def is_leftover(name: str) -> bool:
    """What building or running the project leaves behind, copies of its code among it."""
    return bool(_LEFTOVER.search(name))


def may_be_secret(folder: Path, name: str) -> bool:
    if _PRIVATE.search(name) or (folder / name).is_symlink():
        return True
    return b"PRIVATE KEY" in _start(folder / name, 4096)


def in_packages(names: Collection[str], code: Collection[str]) -> list[str]:
    """Those of the names that lie in a Python package, at any depth."""
    packages = {posixpath.dirname(name) for name in code if name.endswith("/__init__.py")}
    return [name for name in names if packages.intersection(map(str, PurePosixPath(name).parents))]


def declared(folder: Path, names: Collection[str], code: Collection[str], with_data: bool) -> set[str]:
    """The names that a build file spells out and, ``with_data``, those that it ships in a package."""
    found: set[str] = set()
    packaged = in_packages(names, code) if with_data else []
    for file in (name for name in code if posixpath.basename(name) in _BUILD_FILES):
        base = posixpath.dirname(file)
        words = set(_words(_start(folder / file, 1 << 20).decode(errors="replace")))
        found.update(posixpath.normpath(posixpath.join(base, word)) for word in words)
        globs = [word.replace("**/", "") for word in words if re.search(r"[\w*]\.[\w*]|(^|/)\*+$", word)]
        below = (name for name in packaged if name.startswith(f"{base}/".lstrip("/")))
        found.update(name for name in below if any(_matches(name, glob) for glob in globs))
    return found.intersection(names)


def _matches(name: str, glob: str) -> bool:
    path = PurePosixPath(name)
    return any(each.match(glob) for each in (path, *(path.parents if glob.endswith("**") else ())))


def _words(text: str) -> Iterator[str]:
    """All that may be a path or a glob. setup.py is never run, so its lists cannot be read exactly."""
    yield from re.findall(
        r"[\w.*?/+-]+", re.sub(r"import \*|[(, ]\*+(?=[\w ])", "", _NOT_INCLUDED.sub("", text))
    )
    yield from (f"{name.rstrip('/')}/**" for name in re.findall(r"(?m)^graft\s+(\S+)", text))
    if _SHIPS_WHOLE_PACKAGES.search(text):
        yield "*"


def _start(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""

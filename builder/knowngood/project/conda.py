"""conda's files and specs, with the packages under the names that PyPI has for them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.facts import cuda_of

_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.-]*)\s*(?P<versions>[<>=!~]*\s*[\d*][^=\s]*(?:(?<=[<>!,])=[^=\s]*)*)?"
    r"(?:[=\s]+(?P<build>\S+))?",
    re.ASCII,
)
_ON_PYPI = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "matplotlib-base": "matplotlib",
    "dask-core": "dask",
    "pyg": "torch-geometric",
    "pytables": "tables",
    "msgpack-python": "msgpack",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "brotli-python": "brotli",
    "pyqt": "pyqt5",
    **{f"pytorch-{name}": f"torch-{name}" for name in ("scatter", "sparse", "cluster", "spline-conv")},
}
_CUDA_PACKAGES = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda")
# Libraries, compilers and conda's own parts. PyPI lacks them, or has something else under that name.
_NOT_PYTHON = re.compile(
    r"_.*|lib(?!rosa|cst|tmux|sass).*|(cuda|mkl|gcc|gxx|binutils|sysroot|xorg|aws-c|font|conda|qt)(-.*)?"
    r"|.*-(mutex|linux-64|compiler|abi|base)|cudatoolkit.*|cudnn|nccl|magma.*|torchtriton|(intel|llvm)-openmp"
    r"|(open)?blas|ca-certificates|openssl|ncurses|readline|sqlite|tk|xz|zlib|zstd|bzip2|lz4-c|tzdata|jpeg|pip"
    r"|ffmpeg|sox|freetype|giflib|gmp|mpc|mpfr|gnutls|lame|lcms2|lerc|nettle|openh264|openjpeg|x26[45]|yaml"
    r"|tbb|icu|glib|dbus|expat|pcre2?|hdf5|zeromq|git(-lfs)?|make|nodejs|openmpi|mpich|vc|ucrt|vs20.*|cpuonly"
    r"|pycosat|menuinst|(micro)?mamba|boa|anaconda(-.*)?|navigator-updater|ruamel-yaml-conda|compilers"
    r"|pyqt-impl|pyqtchart|pyqtwebengine|pyqt5-sip|sip|pybind11-global"
)


@dataclass
class CondaFile:
    """Each entry comes with its line's number."""

    specs: list[tuple[int, str]] = field(default_factory=list)
    pip: list[tuple[int, str]] = field(default_factory=list)


def read_conda_file(text: str) -> CondaFile:
    """An environment.yml, or what ``conda list`` prints in any form. Raises ``InputError`` for other text."""
    if is_conda_list(text):
        return CondaFile(list(_listed(text)))
    root = load_yaml(text, as_nodes=True)
    if not (entries := yaml_items(root, "dependencies")):
        raise InputError("it lists no dependencies")
    return CondaFile(
        yaml_lines(entries), yaml_lines([it for each in entries for it in yaml_items(each, "pip")])
    )


def is_conda_list(text: str) -> bool:
    return bool(
        re.search(r"(?m)^(@EXPLICIT|# platform: |# packages in environment |# Name +Version +Build)", text)
    )


def _listed(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if file := re.match(r"\w+://\S*/([^/\s]+)-([^-\s]+)-([^-\s]+?)\.(?:conda|tar\.bz2)", line.strip()):
            yield number, "=".join(file.groups())
        elif (words := line.split()) and words[0][0] not in "#@":
            yield number, "=".join(words[:3])


def load_yaml(text: str, as_nodes: bool = False) -> Any:
    """Nodes keep their line, and keep 3.10 as text."""
    try:
        return yaml.compose(text, yaml.SafeLoader) if as_nodes else yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not valid YAML: {getattr(error, 'problem', None) or error}") from None


def yaml_items(node: yaml.Node | None, key: str) -> list[yaml.Node]:
    """The items of the list under the key, or its one value."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    values = (value for name, value in pairs if name.value == key)
    return [it for each in values for it in (each.value if isinstance(each, yaml.SequenceNode) else [each])]


def yaml_lines(nodes: list[yaml.Node]) -> list[tuple[int, str]]:
    scalars = (node for node in nodes if isinstance(node, yaml.ScalarNode) and node.value)
    return [(node.start_mark.line + 1, node.value) for node in scalars]


def conda_needs(spec: str) -> list[Dependency]:
    """What a spec asks of PyPI's packages, of ``python`` and of ``cuda``. Empty for anything else."""
    if not (match := _SPEC.fullmatch(spec.strip())):
        return []
    name, versions = match["name"].lower().replace("_", "-"), (match["versions"] or "").replace(" ", "")
    build = match["build"] or ""
    # The build string of a Python package names a Python, as py310h06a4308_0 or pyhd8ed1ab_0 do.
    is_library = _NOT_PYTHON.fullmatch(name) or re.fullmatch(r"(?!.*py)(\w*[0-9a-f]{7}_)?\d+", build)
    if name in _CUDA_PACKAGES:
        name = "cuda"
    elif name not in (*_ON_PYPI, "python") and (name.startswith("-") or (is_library and build != "pypi_0")):
        return []
    if plain := re.fullmatch(r"(=?=?)(\d[\w.+]*?)(\.?\*)?", versions):
        # To conda, =1.2 means any 1.2.x.
        is_prefix = plain[3] or (plain[1] != "==" and plain[2].count(".") < 2 and not build)
        versions = f"=={plain[2]}{'.*' if is_prefix else ''}"
    try:
        versions = "" if versions in ("*", "=*") else str(SpecifierSet(versions))
    except InvalidSpecifier:
        return []
    needs = [Dependency(canonicalize_name(_ON_PYPI.get(name, name)), versions)]
    if needs[0].name == "torch" and (cuda := re.search(r"cuda(\d+\.\d|\d{3})", build)):
        needs.append(Dependency("cuda", f"=={cuda[1] if '.' in cuda[1] else cuda_of(f'cu{cuda[1]}')}"))
    return needs

"""The packages that the suite has checks for. Any but torch's own are folders here, found by listing them.

A folder's ``__init__.py`` adds its package to ``PACKAGES``, and its other modules hold the checks.
"""

import importlib
import pkgutil
from typing import Callable, Dict, NamedTuple, Optional, Tuple


class Package(NamedTuple):
    module: str
    """The name to import. The ``versions`` check reads its ``__version__``."""
    aliases: Tuple[str, ...] = ()
    """Other distributions that install the same module."""
    binaries: Tuple[str, ...] = ()
    """Glob patterns, inside the module's folder, of the shared libraries that an import loads."""
    has_ops: Optional[Callable[[str], bool]] = None
    """Given the module's folder, whether its binaries hold operators that can be built without CUDA.
    The GPU levels do not run on such a CPU-only build."""
    tested_with: Optional[str] = None
    """Another package, as ``name>=version``, whose checks test this one too."""
    is_probed: bool = False
    """The ``imports`` check tries it as it does a package with no folder, and ``versions`` reads only its
    metadata. For a package whose checks skip some levels or releases, or whose import can need a GPU."""


# By the name of the distribution. Optional binaries, such as torchvision's video reader, are left out.
PACKAGES: Dict[str, Package] = {
    "torch": Package("torch", binaries=("_C*.so", "lib/libtorch.so", "lib/libtorch_cuda*.so")),
    "torchvision": Package("torchvision", binaries=("_C*.so", "image*.so")),
    "numpy": Package("numpy"),
}

_FOLDERS = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]


def import_checks() -> None:
    """Registers the checks of every folder, in the alphabetical order of folders and modules."""
    for folder in _FOLDERS:
        for module in pkgutil.iter_modules(folder.__path__):
            importlib.import_module(f"{folder.__name__}.{module.name}")

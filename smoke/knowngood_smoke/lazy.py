"""torch, imported on first use, so that the host can list the checks without having it."""

import importlib
from typing import Any

Tensor = Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)  # So that introspection does not import torch.
        return getattr(importlib.import_module(self._name), attribute)


torch: Any = _LazyModule("torch")
dist: Any = _LazyModule("torch.distributed")
functional: Any = _LazyModule("torch.nn.functional")

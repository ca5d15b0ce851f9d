from evidence.conftest import knowngood, lab
from registry import registry, start_registry, tiny_image

__all__ = ["knowngood", "lab", "registry", "start_registry", "tiny_image"]

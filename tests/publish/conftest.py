from evidence.conftest import knowngood, lab
from publish.browser import browser, page, show, tab
from registry import registry, start_registry, tiny_image

__all__ = [
    "browser",
    "knowngood",
    "lab",
    "page",
    "registry",
    "show",
    "start_registry",
    "tab",
    "tiny_image",
]

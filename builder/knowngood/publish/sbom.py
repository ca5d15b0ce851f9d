"""A cell's lock as a CycloneDX 1.6 bill of materials."""

import re
import uuid
from typing import Any
from urllib.parse import quote, urlencode

from packaging.utils import canonicalize_name

from knowngood.core.model import Cell
from knowngood.recipe.lock.model import Lock, Pin

FILE_NAME = "sbom.cdx.json"


def make_sbom(cell: Cell, lock: Lock, recipe: str) -> dict[str, Any]:
    """What the recipe installs, without its build tools. The same recipe gives the same document."""
    components = {component["bom-ref"]: component for component in map(_component, lock.installed())}
    components["base-image"] = {
        "type": "container",
        "bom-ref": "base-image",
        "name": cell.base_image,
        "description": "The base that the recipe names. System packages are not locked, and not listed.",
    }
    properties = {"recipe": recipe, "cuda": lock.cuda, "mmcv-ops": lock.mmcv_ops}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"knowngood:{cell.id}:{recipe}").urn,
        "version": 1,
        "metadata": {
            "lifecycles": [{"phase": "pre-build"}],
            "tools": {"components": [{"type": "application", "name": "knowngood"}]},
            "component": {
                "type": "container",
                "bom-ref": cell.id,
                "name": cell.id,
                "version": recipe,
                "properties": _properties(properties),
            },
        },
        "components": list(components.values()),
        "dependencies": [{"ref": cell.id, "dependsOn": list(components)}],
        "compositions": [{"aggregate": "incomplete", "assemblies": [cell.id]}],
    }


def _component(pin: Pin) -> dict[str, Any]:
    purl = _purl(pin)
    return {
        "type": "library",
        "bom-ref": purl,
        "name": pin.name,
        "version": pin.version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": pin.sha256}],
        "properties": _properties({"source": pin.source, "file": pin.file}),
    }


def _purl(pin: Pin) -> str:
    version = quote(pin.version, safe="")
    channel, _, subdir = pin.source.partition(":")
    if channel in ("path", "git", "url", "index"):  # PyPI may have another package of that name.
        return f"pkg:generic/{pin.name}@{version}"
    if channel != "conda-forge":
        return f"pkg:pypi/{canonicalize_name(pin.name)}@{version}"
    build = re.sub(r"\.(conda|tar\.bz2)$", "", pin.file).rpartition("-")[2]
    qualifiers = urlencode({"build": build, "channel": channel, "subdir": subdir})
    return f"pkg:conda/{pin.name}@{version}?{qualifiers}"


def _properties(values: dict[str, str | None]) -> list[dict[str, str]]:
    return [{"name": f"knowngood:{name}", "value": value} for name, value in values.items() if value]

"""The indexes that a pyproject.toml names for uv, Poetry or PDM."""

from typing import Any

from packaging.utils import canonicalize_name

from knowngood.project.requirements import Requirements


def add_indexes(tool: dict[str, Any], where: str, found: Requirements) -> None:
    """``tool`` is the file's ``[tool]`` table."""
    uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
    for settings in (uv, uv.get("pip", {})):
        if url := settings.get("index-url"):
            found.add_index(where, url, is_main=True)
        for url in settings.get("extra-index-url", ()):
            found.add_index(where, url)
        found.find_links += [(where, link) for link in settings.get("find-links", ())]
    for index in uv.get("index", ()):
        if not index.get("explicit"):
            _add(index, index.get("format") == "flat", index.get("default", False), where, found)
    for index in poetry.get("source", ()):
        priority = index.get("priority", "secondary" if index.get("secondary") else "primary")
        if priority != "explicit":
            _add(index, False, priority in ("primary", "default") and "url" in index, where, found)
    for index in tool.get("pdm", {}).get("source", ()):
        _add(index, index.get("type") == "find_links", index.get("name") == "pypi", where, found)

    for indexes, table, key in (
        (uv.get("index", ()), uv.get("sources", {}), "index"),
        (poetry.get("source", ()), poetry.get("dependencies", {}), "source"),
    ):
        by_name = {index.get("name", "").lower(): index for index in indexes}
        for name, entries in table.items():
            for entry in entries if isinstance(entries, list) else [entries]:
                if not isinstance(entry, dict) or key not in entry:
                    continue
                # An index that only the user's own settings define must not turn into PyPI.
                asked = str(entry[key]).lower()
                index = by_name.get(asked, {} if asked == "pypi" else {"url": _variable_for(asked)})
                if index.get("format") == "flat":
                    _add(index, True, False, where, found)
                else:
                    found.index_of.setdefault(canonicalize_name(name), (where, _url(index)))


def _add(index: dict[str, Any], is_page: bool, is_main: bool, where: str, found: Requirements) -> None:
    if is_page:
        found.find_links.append((where, _url(index)))
    else:
        found.add_index(where, _url(index), is_main)


def _url(index: dict[str, Any]) -> str:
    """Poetry names PyPI with no URL."""
    return str(index.get("url", "pypi")).rstrip("/")


def _variable_for(index: str) -> str:
    return f"${{{canonicalize_name(index).upper().replace('-', '_')}_INDEX_URL}}"

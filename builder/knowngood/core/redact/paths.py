"""Taking the paths of a user's machine out of text that others will see.

A result may come from any machine, whose folders have any names. So the paths that stay are the listed ones,
which every image and every Linux has, and of any other path only the end stays.
"""

import re
from collections.abc import Iterable
from pathlib import Path

_COMMON = re.compile(
    r"/(?:(?:usr/(?:local/)?)?(?:lib(?:32|64|exec)?|s?bin|include|share|src|cuda[\d.-]*|nvidia)"
    r"|etc|proc|sys|dev(?!/shm/)|var/(?:lib|cache)/(?:apt|dpkg)"
    # knowngood's images and their builds, then the images and the sources of PyTorch and NVIDIA.
    r"|knowngood|run/(?:knowngood|secrets)|wheel|tmp/build/(?:source|toolkit)"
    r"|opt/(?:python|any-python|env|tools|toolchain|compilers|cuda|cudart)"
    r"|opt/(?:conda(?!/envs/)|nvidia|hpcx|pytorch)|pytorch/(?:aten|c10|torch|third_party)"
    r")(?:/|$)|/(?:usr(?:/local)?|opt|tmp|run|var(?:/tmp|/lib)?|dev/shm)/?$|(?:/var)?/run/docker\.sock$"
    r"|/var/lib/(?:docker|containerd|containers)/?$"
)
_HOME = re.compile(r"(?:/[^/]+){0,4}?/(?:home\d*|homes|[Uu]sers)/[^/]+|/root(?=/|$)")
_OWN_HOME = "/home/~"
_LIBRARY = re.compile(r".*/((?:(?:site|dist)-packages|(?:lib|include)/python\d[\d.]*\w?)(?:/.*|$))")
_FILE = re.compile(r".*/(bin/[^/]+|[^/]+\.(?:[A-Za-z]\w{0,3}|so[\d.]+|jsonl|ipynb|safetensors))$")

_NAME = r"""(?:[^\s/\\"'`:;,()<>\[\]{}|]|(?<=\w)'(?=\w))+"""
# Not within a word, a relative path or a URL. It may follow a compiler's flag, or a "\n" in a repr.
_START = r"(?:(?<![\w./~*<\])}%-])(?!(?<=:)//)|(?<=-[ILB])|(?<=\w\.\.\.)|(?<=-isystem)|(?<=\\[nt])|(?<=file://)|(?<=unix://))"
_PATH = re.compile(
    # In quotes, a folder's name may hold spaces and brackets.
    rf"""(?<=["'])(?:/{_NAME}(?: \(?{_NAME}\)?)*)+/?(?=["'](?!\w))"""
    # With no quotes, a space is part of a folder's name if the path goes on in the next word.
    rf"|{_START}(?:\.\.\.|\.\.(?:/\.\.)+)?(?:/{_NAME}(?: (?![-.]){_NAME}(?=/))?(?:/(?=/))?)+/?"
)


def without_paths(
    text: str, home: Path | None = None, project: Path | None = None, own: Iterable[Path] = ()
) -> str:
    """``home`` becomes ``~``, and ``project`` becomes ``.``. The folders in ``own`` go wherever they lie."""
    if "/" not in text:
        return text
    marks = dict([*((folder, "/private") for folder in own), (home, _OWN_HOME), (project, ".")])
    # The longest first, since the cache may lie in the project's folder, and that in the home folder.
    for folder in sorted(filter(None, marks), key=lambda folder: -len(folder.parts)):
        if folder.name and not _COMMON.fullmatch(str(folder)):
            text = re.sub(rf"{_START}{re.escape(str(folder))}(?![\w-]|\.\w)", marks[folder], text)
    return _PATH.sub(lambda found: _shortened(found[0]), text)


def _shortened(found: str) -> str:
    path = found.rstrip(".?!")  # The end of a sentence.
    end, home = found[len(path) :], _HOME.match(path)
    if not re.search(r"[^\W\d]", path) or (_COMMON.match(path) and not home and "/../../" not in path):
        return found
    if library := _LIBRARY.match(path):
        return f".../{library[1]}{end}"
    rest = path[home.end() :] if home else path
    # In another machine's home, even the first folder may be the project's.
    if home and rest.count("/") <= (2 if home[0] == _OWN_HOME else 1):
        return f"~{rest}{end}"
    file = _FILE.match(rest)
    return ("~/..." if home else "...") + (f"/{file[1]}" if file else "") + end

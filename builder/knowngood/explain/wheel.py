"""Reads parts of a wheel on a server with range requests. Its code is parsed, and never executed."""

import ast
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import requests

from knowngood.core import net, redact
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir, write_atomically
from knowngood.core.model import fingerprint
from knowngood.core.syntax import parse_python

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GAP = 1 << 19
"""Members that lie closer than this are fetched in one request."""
_TAIL = 1 << 15
"""So much of the end holds the list of members of most wheels."""
_MOST_BYTES = 1 << 27
"""The limit on a member, and on a whole wheel from a server that serves no parts."""
_SESSION = requests.Session()
"""It keeps connections open, since a handshake costs more than reading a part of a wheel."""


class _RemoteFile(io.RawIOBase):
    """A file that is read with HTTP range requests."""

    def __init__(self, url: str, most_bytes: int) -> None:
        self._url, self._most_bytes, self._position, self._size = url, most_bytes, 0, 0
        self._held_at, self._held = 0, b""
        self._fetch(0, 1)
        self.hold(max(0, self._size - _TAIL), self._size)

    def hold(self, start: int, end: int) -> None:
        """Fetches these bytes now, so that reads among them need no request."""
        if not self._held_at <= start <= end <= self._held_at + len(self._held):
            self._fetch(start, min(end, self._size))

    def _fetch(self, start: int, end: int) -> None:
        server = redact.name_of(self._url)

        def once() -> None:
            try:
                with net.open_url(
                    self._url, {"Range": f"bytes={start}-{end - 1}"}, session=_SESSION
                ) as response:
                    if not response.ok:
                        raise net.answer_error(server, response.status_code, redact.hide(self._url))
                    if response.status_code == 206:
                        self._size = int(response.headers["Content-Range"].rpartition("/")[2])
                        self._held_at, self._held = start, response.content
                    elif int(response.headers.get("Content-Length", 0)) < self._most_bytes:
                        self._held_at, self._held = 0, response.content
                        self._size = len(self._held)
                    else:
                        raise HostError(f"{server} does not serve parts of a file")
            except OSError as error:
                raise net.Transient(f"{server} is unreachable", None, redact.hide(str(error))) from None

        net.with_retries(once)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        if (end := min(self._position + len(view), self._size)) <= self._position:
            return 0
        self.hold(self._position, end)
        data = self._held[self._position - self._held_at : end - self._held_at]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


class Wheel:
    """What it reads is cached, since an index never changes a file that it has published."""

    def __init__(self, url: str, may_download: bool = True) -> None:
        """``may_download``: whether to take all of it from a server that serves no parts."""
        self._url, self._may_download = url, may_download

    @cached_property
    def _opened(self) -> tuple[_RemoteFile, zipfile.ZipFile]:
        file = _RemoteFile(self._url, _MOST_BYTES if self._may_download else 0)
        try:
            return file, zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise HostError(f"{redact.hide(self._url)} is not a wheel") from None

    def members(self, pattern: str) -> dict[str, bytes]:
        """The content of each member whose whole path matches. This is not cached."""
        file, archive = self._opened
        listed = sorted(archive.infolist(), key=lambda member: member.header_offset)
        ends = dict(zip(listed, [*(it.header_offset for it in listed[1:]), archive.start_dir], strict=True))
        runs: list[list[zipfile.ZipInfo]] = []
        for member in listed:
            if re.fullmatch(pattern, member.filename) and member.file_size <= _MOST_BYTES:
                if not runs or member.header_offset - ends[runs[-1][-1]] > _GAP:
                    runs.append([])
                runs[-1].append(member)
        found: dict[str, bytes] = {}
        for run in runs:
            file.hold(run[0].header_offset, ends[run[-1]])
            found |= {member.filename: archive.read(member) for member in run}
        return found

    def _cached(self, question: str, answer: Callable[[], str]) -> str:
        path = cache_dir("wheel-parts") / fingerprint([redact.without_logins(self._url), question])[:32]
        if not path.exists():
            write_atomically(path, answer().encode())
        return path.read_bytes().decode()

    @cached_property
    def modules(self) -> dict[str, str]:
        """The path of each module. A package with no ``__init__.py`` has an empty one."""

        def listing() -> str:
            return "\n".join(it for it in self._opened[1].namelist() if it.endswith((".py", ".so")))

        found: dict[str, str] = {}
        for path in self._cached("modules", listing).splitlines():
            inner = re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", path)
            parts = inner.partition(".")[0].removesuffix("/__init__").split("/")
            for depth in range(1, len(parts)):
                found.setdefault(".".join(parts[:depth]), "")
            if not found.get(".".join(parts), "").endswith(".py"):
                found[".".join(parts)] = path
        return found

    def source(self, module: str) -> str:
        """Empty if the wheel lacks the module. Of a compiled one, the names among its strings."""
        path = self.modules.get(module, "")

        def read() -> str:
            data = self.members(re.escape(path)).get(path, b"")
            if path.endswith(".so"):
                data = b" ".join(set(re.findall(rb"(?<=\0)\w{2,80}(?=\0)", data)))
            return data.decode(errors="replace")

        return self._cached(path, read) if path else ""

    def has_name(self, module: str, name: str, lazily: bool = False, depth: int = 4) -> bool:
        """Whether the module binds the name. With ``lazily`` it is enough that it holds it as a string."""
        if f"{module}.{name}" in self.modules:
            return True
        source = self.source(module)
        if (tree := _parse(source) if self.modules.get(module, "").endswith(".py") else None) is None:
            return re.search(rf"\b{name}\b", source) is not None
        if name in _bound(tree.body) or (lazily and re.search(rf"['\"]{name}['\"]", source)):
            return True
        package = module.split(".") + ([""] if self.modules[module].endswith("/__init__.py") else [])
        starred = (
            ".".join([*(package[: -node.level] if node.level else []), *filter(None, [node.module])])
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
        )
        return depth > 0 and any(self.has_name(other, name, lazily, depth - 1) for other in starred)

    def defining(self, name: str) -> list[str]:
        """The modules that define a class, function or method of this name. It reads all of the source."""

        def search() -> str:
            sources, definition = self.members(r".*\.py"), re.compile(rf"(class|def) {name}\b".encode())
            return " ".join(
                it for it, path in self.modules.items() if definition.search(sources.get(path, b""))
            )

        return self._cached(f"def {name}", search).split()

    def has_part(self, module: str, owner: str, name: str) -> bool:
        """Whether a class or function of the module has this attribute or parameter."""
        for node in ast.walk(_parse(self.source(module)) or ast.Module([], [])):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == owner:
                inside = [*ast.walk(node)]
                stored = (it for it in inside if isinstance(it, ast.Attribute) and type(it.ctx) is ast.Store)
                parameters = (it.arg for it in inside if isinstance(it, ast.arg))
                members = _bound(node.body) if isinstance(node, ast.ClassDef) else ()
                if name in (*members, *parameters, *(it.attr for it in stored)):
                    return True
        return False


def _parse(source: str) -> ast.Module | None:
    try:
        return parse_python(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _bound(nodes: list[ast.stmt]) -> Iterator[str]:
    """The names that these statements bind in their own scope."""
    waiting: list[ast.AST] = [*nodes]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            waiting += ast.iter_child_nodes(node)

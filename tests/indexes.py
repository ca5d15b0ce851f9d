"""A package index on loopback, in the page formats of PyPI, PyTorch and OpenMMLab, that can misbehave."""

import base64
import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


def wheel(name, version, files=None, requires=(), tag="py3-none-any", with_hashes=False):
    """The file name and bytes of a small, valid wheel. ``with_hashes`` is about its RECORD."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {need}\n" for need in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{stem}.dist-info/RECORD"] = "".join(
        f"{path},{_hash_and_size(text) if with_hashes else ','}\n" for path, text in members.items()
    )
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{stem}-{tag}.whl", data.getvalue()


def _hash_and_size(text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return f"sha256={digest},{len(text.encode())}"


class Index:
    def __init__(self):
        self.pages = {}
        self.files = {}
        self.requests = []
        self.login = None
        """``user:password``, to demand it."""
        self.prefix = ""
        """What every path must start with, such as ``/t/TOKEN``. Pages and files are named without it."""
        self.mishap = lambda path: None
        """Given a path, may block, or return an HTTP status, or "cut" to break the answer off."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def url(self, path):
        login = f"{self.login}@" if self.login else ""
        return f"http://{login}127.0.0.1:{self._server.server_port}{self.prefix}/{path}"

    def add(self, page, filename, data, hashed=True, uploaded="2020-01-01", yanked=False):
        """Lists a file on a page such as ``torch/cu118/torch/``, and returns its hash."""
        sha256 = hashlib.sha256(data).hexdigest()
        self.files[f"/files/{filename}"] = data
        self.link(
            page, filename, f"{self.prefix}/files/{quote(filename)}", sha256 if hashed else None, uploaded
        )
        if yanked:
            self.pages[f"/{page}"][-1]["yanked"] = True
        return sha256

    def link(self, page, filename, url, sha256, uploaded="2020-01-01"):
        entry = {"filename": filename, "url": url, "hashes": {"sha256": sha256} if sha256 else {}}
        if uploaded:
            entry["upload-time"] = f"{uploaded}T12:00:00Z"
        self.pages.setdefault(f"/{page}", []).append(entry)

    def answer(self, path, accept):
        if path in self.files:
            return self.files[path], "application/octet-stream"
        if path not in self.pages:
            return None, ""
        if path.startswith("/pypi/") and "json" in accept:
            page = {"meta": {"api-version": "1.1"}, "name": path.split("/")[-2], "files": self.pages[path]}
            return json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        links = ""
        for entry in self.pages[path]:
            fragment = "".join(f"#sha256={value}" for value in entry["hashes"].values())
            date = f' data-upload-time="{entry["upload-time"]}"' if "upload-time" in entry else ""
            links += f'<a href="{entry["url"]}{fragment}"{date}>{entry["filename"]}</a><br>\n'
        return f"<!DOCTYPE html><html><body>{links}</body></html>".encode(), "text/html"


def _handler(index):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(self.path)
            if not path.startswith(prefix := unquote(index.prefix)):
                return self.send_error(401)
            path = path.removeprefix(prefix)
            index.requests.append(path)
            mishap = index.mishap(path)
            body, kind = index.answer(path, self.headers.get("Accept", ""))
            expected = f"Basic {base64.b64encode(unquote(index.login or '').encode()).decode()}"
            if index.login and self.headers.get("Authorization") != expected:
                return self.send_error(401)
            if isinstance(mishap, int) or body is None:
                return self.send_error(mishap if isinstance(mishap, int) else 404)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2] if mishap == "cut" else body)
            return None

        do_HEAD = do_GET

        def do_CONNECT(self):
            """As a proxy, it forbids everything."""
            index.requests.append(self.path)
            self.send_error(403)

        def log_message(self, *arguments):
            pass

    return Handler

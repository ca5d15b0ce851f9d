"""``pick --from`` with a source that is too large, endless or nested too deeply."""

import contextlib
import gzip
import http.server
import os
import threading

import pytest

from knowngood.publish.table import files

LIMIT = 1 << 20
EMPTY = b'{"format": 1, "cells": []}'


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(files, "LARGEST", LIMIT)


@pytest.fixture
def refusal(knowngood):
    def run(source):
        done = knowngood("pick", "--from", source)
        assert (done.code, done.out) == (2, ""), done.err
        return done.err

    return run


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200)
        body = b""
        if self.path == "/declared":
            self.send_header("Content-Length", str(LIMIT + 1))
        elif self.path == "/moved":
            self.send_header("Location", "/full.gz")
        elif self.path.endswith(".gz"):
            body = gzip.compress(EMPTY.ljust(LIMIT + (self.path == "/over.gz")))
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        if self.path in ("/endless", "/moved"):
            with contextlib.suppress(OSError):
                for _ in range(256):
                    self.wfile.write(b" " * LIMIT)
                self.server.read_to_the_end = True

    def log_message(self, *_):
        pass


@pytest.fixture
def address(monkeypatch, small_limit):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.read_to_the_end = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    assert not server.read_to_the_end


def test_a_large_file_is_refused(refusal, tmp_path):
    (tmp_path / "table.json").touch()
    os.truncate(tmp_path / "table.json", 1 << 40)
    assert "larger than 1024 MiB" in refusal(tmp_path)


def test_a_file_may_reach_the_limit(refusal, small_limit, tmp_path):
    (tmp_path / "table.json").write_bytes(EMPTY.ljust(LIMIT))
    assert files.read_table(tmp_path).cells == []
    (tmp_path / "table.json").write_bytes(EMPTY.ljust(LIMIT + 1))
    assert "larger than 1 MiB" in refusal(tmp_path)


def test_a_pipe_is_read_up_to_the_limit(refusal, small_limit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[EMPTY], daemon=True).start()
    assert files.read_table(tmp_path / "pipe").cells == []
    assert "larger than 1 MiB" in refusal("/dev/zero")


@pytest.mark.parametrize("path", ["declared", "endless", "over.gz"])
def test_a_large_answer_is_refused(refusal, address, path):
    assert "larger than 1 MiB" in refusal(f"{address}/{path}")


@pytest.mark.parametrize("path", ["full.gz", "moved"])
def test_an_answer_may_reach_the_limit_and_a_redirects_body_is_not_read(address, path):
    assert files.read_table(f"{address}/{path}").cells == []


@pytest.mark.parametrize("start", ['{"x":', '{"format":1,"cells":', '{"format":1,"cells":[{"x":'])
@pytest.mark.parametrize("level", ["[", '{"a":'])
def test_deep_nesting_gives_a_message(refusal, tmp_path, start, level):
    (tmp_path / "table.json").write_text(start + level * 1_000_000)
    assert "nested too deeply" in refusal(tmp_path)

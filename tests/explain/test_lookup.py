"""What is read from wheels on an index, and from an error's own words."""

import json

import pytest

from indexes import Index as Server
from indexes import wheel
from knowngood.explain.lookup import Index, has_name, nearest_with, wheel_of
from knowngood.explain.missing import missing_in
from knowngood.recipe.lock.releases import releases


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path / "cache"))
    made = Server()
    made.release = lambda name, version, files, **listing: made.add(
        f"pypi/{name}/", *wheel(name, version, files), **listing
    )
    made.index = Index(lambda name: releases(name, made.url("pypi")))
    yield made
    made.close()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ModuleNotFoundError: No module named 'numba.decorators'", ("module", "numba.decorators", "")),
        ("ImportError: cannot import name 'x' from 'a.b' (/a/b.py)", ("name", "x", "a.b")),
        (
            "File \"t.py\", line 1, in <module>\n    from a.b import x\nImportError: cannot import name 'x'",
            ("name", "x", "a.b"),
        ),
        ("AttributeError: module 'PIL.Image' has no attribute 'LINEAR'", ("name", "LINEAR", "PIL.Image")),
        ("AttributeError: type object 'Trainer' has no attribute 'add'", ("member", "add", "Trainer")),
        ("TypeError: Block.__init__() got an unexpected keyword argument 'k'", ("keyword", "k", "Block")),
        (
            'File "t.py", line 1, in f\n    Block(k=1)\n'
            "TypeError: __init__() got an unexpected keyword argument 'k'",
            ("keyword", "k", "Block"),
        ),
        ("OSError: sndfile library not found", ("library", "sndfile", "")),
        ("ImportError: Failed to initialize: Bad git executable.", ("program", "git", "")),
        ("RuntimeError: No ffmpeg executable could be found", ("program", "ffmpeg", "")),
        (
            "RuntimeError: ffmpeg or ffprobe could not be found! Please install them",
            ("program", "ffmpeg", ""),
        ),
        ("RuntimeError: espeak not installed on your system", ("program", "espeak", "")),
        ("a.c:1:10: fatal error: portaudio.h: No such file or directory", ("header", "portaudio.h", "")),
        ("No module named 'caught'\nModuleNotFoundError: No module named 'last'", ("module", "last", "")),
    ],
)
def test_what_an_error_says_is_missing(text, expected):
    assert missing_in(text)[0][:3] == expected


@pytest.mark.parametrize(
    ("files", "has_it"),
    [
        ({"a/__init__.py": "try:\n    from b import y as x\nexcept ImportError:\n    pass"}, True),
        (
            {"a/__init__.py": "from .b import *", "a/b.py": "from a.c import *", "a/c.py": "class x: ..."},
            True,
        ),
        ({"a/__init__.py": "", "a/x/inner.py": ""}, True),
        ({"a.cpython-39-x86_64-linux-gnu.so": "\0x_ray\0xs\0"}, False),
        ({"a/__init__.py": "def f():\n    x = 1  # x"}, False),
        ({"a/__init__.py": "raise SystemExit('it was run')\nfrom . import *"}, False),
    ],
)
def test_whether_a_wheel_has_a_name(server, files, has_it):
    server.release("a", "1.0", files)
    assert wheel_of(server.index.releases("a")[0]).has_name("a", "x") == has_it


def test_a_name_in_a_string_counts_only_if_the_release_that_lacks_it_has_no_such_string(server):
    sources = ("_lazy = ['x']", "", "def __getattr__(name): raise AttributeError('x')")
    for number, source in enumerate(sources):
        server.release("a", f"{number}.0", {"a/__init__.py": source})
    lazy, empty, explaining = map(wheel_of, server.index.releases("a"))
    assert has_name("a", "x", empty)(lazy) and not has_name("a", "x", explaining)(lazy)


def test_the_nearest_release_with_a_name_is_found_from_a_few_wheels_which_are_read_once(server):
    for minor in range(20):
        for patch in range(8):
            source = "x = 1" if (14, 0) <= (minor, patch) <= (17, 2) else ""
            server.release("a", f"1.{minor}.{patch}", {"a/__init__.py": source})
    older = server.index.releases("a")[::-1]

    def search():
        server.requests.clear()
        return [it.version for it in nearest_with(lambda each: each.has_name("a", "x"), older, [])]

    assert search() == ["1.17.2"] and len(set(server.requests)) <= 10
    assert search() == ["1.17.2"] and not server.requests


def test_a_namesake_must_hold_the_module_and_be_older_than_the_code(server):
    server.release("old-one", "1.0", {"old_one/__init__.py": ""})
    server.release("hollow", "1.0", {"other.py": ""})
    server.release("hollow", "2.0", {"hollow.py": ""}, uploaded="2024-01-01")
    server.release("squatter", "1.0", {"squatter.py": ""}, uploaded="2024-01-01")
    server.release("apex", "1.0", {"apex/__init__.py": ""})
    modules = ("old_one.inner", "hollow", "squatter", "apex", "absent", "sklearn")
    found = [server.index.distribution_for(module, "2022-01-01") for module in modules]
    assert found == ["old-one", None, None, None, None, "scikit-learn"]


def test_explain_names_the_releases_that_have_the_name(server, knowngood, tmp_path, monkeypatch):
    for number, source in enumerate(("", "x = 1", "x = 1", "")):
        server.release("gears", f"{number}.0", {"gears/__init__.py": source})
    monkeypatch.setenv("KNOWNGOOD_PYPI_INDEX", server.url("pypi"))
    error = "ImportError: cannot import name 'x' from 'gears' (/e/site-packages/gears/__init__.py)"
    (tmp_path / "log").write_text(error)

    def wants(*options):
        return json.loads(knowngood("explain", "--json", "log", *options).out)["findings"][0]["wants"]

    assert wants("--offline") == {} and not server.requests
    assert wants() == {"gears": ">=1.0,<=2.0"}

"""The ``imports`` check is red for each way in which a package can fail to import, and for no sound one."""

import re
import shutil

import pytest

from knowngood_smoke import metadata, static
from knowngood_smoke.imports import attempts, contents
from knowngood_smoke.imports.complaints import find_complaints
from smoke.distributions import Extension, Library, install

pytestmark = pytest.mark.slow

BROKEN = "raise ValueError('broken')"
UNDEFINED = Extension("absent()")
HIDING = "try:\n    from . import _ext\nexcept ImportError:\n    pass\n"
HIDING_LIBRARY = "import ctypes\ntry:\n    ctypes.CDLL(__path__[0] + '/ops.so')\nexcept OSError:\n    pass\n"
NEEDS_EXTRA = Extension('if (!PyImport_ImportModule("an_extra")) return NULL')
DECLARATION = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
OLD_TORCH_CALL = "void _ZN3c104goneEv(void); _ZN3c104goneEv()"
CYCLE = Extension('PyErr_SetString(PyExc_ImportError, "partially initialized module"); return NULL')
NO_NUMPY = Extension(
    'PyErr_SetString(PyExc_ImportError, "numpy.core.multiarray failed to import"); return NULL'
)


def own(init="", **files):
    """The package ``thing``, with compiled modules."""
    return {"thing/__init__.py": init, **{f"thing/{name}*": content for name, content in files.items()}}


@pytest.fixture
def site(tmp_path, monkeypatch, missing):
    if not shutil.which("gcc"):
        missing("compiling modules needs gcc")
    site = tmp_path / "site"
    # Like the real one, this torch loads a library that extensions cannot find by themselves.
    loader = "import ctypes; ctypes.CDLL(__path__[0] + '/libc10.so')"
    install(site, "torch", {"torch/__init__.py": loader, "torch/libc10.so": Library()})
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    return site


def complaint(site, *names, on_gpu=False, seconds=120, cpu_build=False):
    return "; ".join(find_complaints(list(names or ["thing"]), on_gpu, str(site.parent), seconds, cpu_build))


SOUND = {
    "a compiled module": (own(HIDING, _ext=Extension(), _lazy=Extension()), {}),
    "strays": (
        own()
        | dict.fromkeys(["tests/__init__.py", "docs/conf.py", "benchmarks/__init__.py", "setup.py"], BROKEN),
        {"top_level": ["thing", "tests", "docs", "benchmarks", "setup"]},
    ),
    "a script": (own() | {"train.py": "import argparse; argparse.ArgumentParser().error('no data')"}, {}),
    "a file in a folder of data": (own() | {"assets/make.py": BROKEN, "../../bin/thing.py": None}, {}),
    "top_level.txt that lies": (own(), {"top_level": ["_ext", "other"]}),
    "stubs": ({"thing-stubs/__init__.pyi": "x: int"}, {"top_level": ["thing-stubs"]}),
    "a .pth file alone": ({"thing.pth": ""}, {}),
    "no files": ({}, {}),
    "a program alone": ({"thing/bin/thing": "", "tests/test_it.py": BROKEN}, {}),
    "plain libraries": (
        own(ops=Library("absent()")) | {"thing.libs/libz-1.so": Library(needs="libnone.so")},
        {},
    ),
    "an extension of torch": (own(_ext=Extension(needs="libc10.so")), {}),
    "a main module that needs torch first": ({"thing*": Extension(needs="libc10.so")}, {}),
    "a library of operators": (own() | {"thing/ops.so": Library(needs="libc10.so")}, {}),
    "also for another Python": (own(_ext=Extension()) | {"thing/_ext.cpython-35m-linux.so": UNDEFINED}, {}),
    "for a CPU that this is not": (own(_ext=Extension(), _ext_avx512=Extension("__builtin_trap()")), {}),
    "an absent extra": (own(_ext=NEEDS_EXTRA), {"requires": ["an-extra ; extra == 'more'"]}),
    "a second package for an extra": (own() | {"thingd/__init__.py": "import an_extra"}, {}),
    "an absent back end": (own(_ext=Extension(), _pool=Extension(needs="libtbb.so.999")), {}),
    "a module that needs the package's library first": (
        own(_ext=Extension(needs="libown.so")) | {"thing/libown.so": Library()},
        {},
    ),
    "a build that import cannot find": (own() | {"thing/_ext.debug*": UNDEFINED}, {}),
    "a cycle of imports": (own(_a=Extension(), _ext=CYCLE), {}),
    "one module for another NumPy": (own(_a=Extension('getenv("_ARRAY_API")'), _ext=NO_NUMPY), {}),
    "modules that exclude each other": (
        own(
            _one=Extension('if (getenv("TAKEN")) abort(); setenv("TAKEN", "1", 1)'),
            _two=Extension('if (getenv("TAKEN")) abort(); setenv("TAKEN", "1", 1)'),
        ),
        {},
    ),
    "a module that cannot work in a fork": (
        own(
            "import os; os.environ['PID'] = str(os.getpid())",
            _ext=Extension('if (atoi(getenv("PID")) != getpid()) abort()'),
        ),
        {},
    ),
    "a thread that never ends": (own("import threading as t; t.Thread(target=t.Event().wait).start()"), {}),
    "a look at its surroundings": (
        own(
            "import importlib.util, os, sys; open('cache', 'w')\n"
            "assert not (sys.argv[1:] or 'RANK' in os.environ or importlib.util.find_spec('excuses'))"
        ),
        {},
    ),
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_package_passes(site, monkeypatch, capsys, case):
    monkeypatch.setenv("RANK", "0")
    files, options = SOUND[case]
    install(site, "thing", files, **options)
    assert complaint(site) == ""
    assert "Traceback" not in capsys.readouterr().err


RED = {
    "an assertion": (own("assert 0, 'MMCV==2.1.0 is used'"), {}, "import thing: AssertionError: MMCV==2.1.0"),
    "an undeclared dependency": (own("import an_extra"), {}, "import thing: ModuleNotFoundError"),
    "another name": ({"other/__init__.py": BROKEN}, {}, "import other: ValueError: broken"),
    "top_level.txt that lies": (own(BROKEN), {"top_level": ["json"]}, "import thing: ValueError"),
    "a package named src": ({"src/__init__.py": BROKEN}, {}, "import src: ValueError"),
    "a second package": (own() | {"other/__init__.py": BROKEN}, {}, "import other: ValueError"),
    "only optional parts": ({"a.py": "import an_extra", "b.py": "import an_extra"}, {}, "import a: Module"),
    "a namespace": ({"space/thing/__init__.py": BROKEN}, {"top_level": ["space"]}, "import space.thing: "),
    "an old namespace": (
        {"space/__init__.py": DECLARATION, "space/part/__init__.py": BROKEN},
        {},
        "import space.part: ValueError",
    ),
    "egg-info": (
        {"other/__init__.py": "", "other/_ext*": UNDEFINED},
        {"egg": True, "top_level": ["other"]},
        "import other._ext: ImportError",
    ),
    "a lost __init__": (own(None), {}, "import thing: .*__init__.py is missing"),
    "a lost extension": (own(HIDING, _ext=None), {}, "import thing._ext: ModuleNotFoundError"),
    "a damaged extension": (own(HIDING, _ext="junk"), {}, "import thing._ext: ImportError: .*too short"),
    "a hidden ImportError": (
        own(HIDING, _ext=UNDEFINED),
        {},
        "import thing._ext: .*undefined symbol: absent",
    ),
    "a hidden OSError": (
        own(HIDING_LIBRARY) | {"thing/ops.so": Library("absent()")},
        {},
        "load thing/ops.so: OSError: .*undefined symbol: absent",
    ),
    "advice around the cause": (
        own(HIDING.replace("pass", "raise ImportError('Reinstall me.')"), _ext=UNDEFINED),
        {},
        "import thing: .*undefined symbol: absent",
    ),
    "a module that nothing imports": (own(_a=Extension(), _b=UNDEFINED), {}, "import thing._b: "),
    "a module beside the package": (own() | {"_thing*": UNDEFINED}, {}, "import _thing: "),
    "operators for another torch": (
        own() | {"thing/ops.so": Library(OLD_TORCH_CALL, needs="libc10.so")},
        {},
        "load thing/ops.so: .*undefined symbol: _ZN3c10",
    ),
    "another CUDA": (
        own(HIDING, _cpu=Extension(), _ext=Extension(needs="libcudart.so.1.0")),
        {},
        "import thing._ext: ImportError: libcudart.so.1.0: cannot open",
    ),
    "a hidden failure to find its own library": (
        own(HIDING, _ext=Extension(needs="libown.so")) | {"thing/libown.so": Library()},
        {},
        "import thing._ext: .*libown.so: cannot open",
    ),
    "a broken library behind a module": (
        own(_ext=Extension(needs="libown.so")) | {"thing/libown.so": Library("absent()")},
        {},
        "import thing._ext: .*undefined symbol: absent",
    ),
    "a hidden cycle": (own(HIDING, _a=Extension(), _ext=CYCLE), {}, "import thing._ext: .*partially"),
    "another NumPy": (own(_a=Extension(), _ext=NO_NUMPY), {}, "import thing._ext: .*multiarray"),
    "no back end at all": (own(_ext=Extension(needs="libmpi.so.999")), {}, "import thing._ext: .*libmpi"),
    "an absent requirement": (own(_ext=NEEDS_EXTRA), {"requires": ["an-extra>=1"]}, "import thing._ext: "),
    "only for another Python": (
        own(HIDING) | {"thing/_ext.cpython-35m-x86_64-linux-gnu.so": Extension()},
        {},
        "all its compiled modules are for another Python",
    ),
    "only for another CPU": (
        own(_ext_avx512=Extension("raise(SIGILL)")),
        {},
        "import thing._ext_avx512: .*SIGILL",
    ),
    "a crash": (own(HIDING, _ext=Extension("raise(SIGSEGV)")), {}, "import thing: killed by SIGSEGV"),
    "a crash in a module": (
        own(_ext=Extension('fputs("no luck", stderr); abort()')),
        {},
        "import thing._ext: killed by SIGABRT after printing: no luck",
    ),
    "a silent exit": (own("import os; os._exit(0)"), {}, "import thing: exited with status 0"),
    "sys.exit": (own("raise SystemExit(0)"), {}, "import thing: SystemExit"),
}


@pytest.mark.parametrize("case", RED)
def test_a_broken_package_is_named_with_its_module_and_the_cause(site, case):
    files, options, expected = RED[case]
    install(site, "thing", files, **options)
    assert re.match(f"thing: {expected}", complaint(site))


@pytest.mark.parametrize("init", ["", "from . import _ext"])
def test_only_the_gpu_levels_demand_the_driver(site, init):
    install(site, "thing", own(init, _ext=Extension(needs="libcuda.so.999")))
    assert complaint(site) == ""
    assert "libcuda.so.999: cannot open" in complaint(site, on_gpu=True)
    # No GPU level will ever test a CPU build, so there the package itself must import.
    assert bool(complaint(site, cpu_build=True)) == bool(init)


def test_named_modules_must_import_and_no_others_are_tried(site):
    install(site, "thing", own(HIDING, _ext=UNDEFINED) | {"thing/good.py": ""})
    (mark,) = (info / metadata.BUILT for info in site.glob("thing-*-info"))
    mark.write_text("thing\nthing.good")
    assert complaint(site) == ""
    for module in ("thing._ext", "thing.absent"):
        mark.write_text(f"thing\n{module}")
        assert module in complaint(site)


EMPTY = {
    "no files": ({}, "metadata"),
    "tests alone": ({"tests/__init__.py": "", "tests/test_it.py": ""}, "tests/"),
    "a folder of data": ({"thing/table.csv": ""}, "thing/"),
    "a namespace": ({"thing/__init__.py": DECLARATION}, "thing/"),
    "stubs": ({"thing-stubs/__init__.pyi": ""}, "thing-stubs/"),
}


@pytest.mark.parametrize("case", EMPTY)
def test_a_wheel_with_no_module_fails_only_if_it_is_the_users_own(site, case):
    files, held = EMPTY[case]
    install(site, "thing", files)
    install(site, "other", {"other.py": ""})
    (site / "thing-1.0.dist-info" / metadata.BUILT).write_text("thing" if case == "a namespace" else "")
    (said,) = find_complaints(["thing", "other"], False, str(site.parent), 120, own=["thing", "other"])
    assert said.startswith(f"thing: its wheel holds no module to import, only {held}\n")
    assert complaint(site) == ""
    assert static.without_modules({"thing": "1.0", "other": "1.0"}) == ["thing"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"space/thing/__init__.py": BROKEN, "space/aside.py": ""}, "import space.thing: ValueError: broken"),
        (
            {"space/__init__.py": DECLARATION, "space/thing.py": BROKEN},
            "import space.thing: ValueError: broken",
        ),
        ({"space/a.py": BROKEN, "space/b.py": BROKEN}, "import space.a: ValueError: broken"),
        ({"space/a.py": "raise SystemExit('a script')", "space/b.py": ""}, ""),
        ({"space/thing/__init__.py": "", "space/thing/optional.py": BROKEN}, ""),
    ],
)
def test_a_named_namespace_is_imported_only_if_some_code_in_it_is(site, files, expected):
    install(site, "thing", files)
    (site / "thing-1.0.dist-info" / metadata.BUILT).write_text("space")
    assert complaint(site).removeprefix("thing: ") == expected


def test_an_editable_install_is_imported_by_its_top_level_names(site):
    install(site, "thing", {"__editable__.thing.pth": ""}, top_level=["other", "lie"])
    (site / "other.py").write_text(BROKEN)
    assert complaint(site) == "thing: import other: ValueError: broken"


def test_a_hang_is_named_and_the_other_packages_are_still_tried(site, monkeypatch):
    monkeypatch.setattr(attempts, "IMPORT_LIMIT", 4)
    install(site, "thing", own(_ext=Extension("pause()")))
    install(site, "other", {"other.py": BROKEN})
    first, second, third = complaint(site, "thing", "other", "lost").split("; ")
    assert first.startswith("thing: import thing._ext: still running after")
    assert (second, third) == ("other: import other: ValueError: broken", "lost is not installed")


@pytest.mark.parametrize(
    ("name", "main"),
    [
        ("pyyaml", "yaml"),
        ("protobuf", "google.protobuf"),
        ("py-rattler", "rattler"),
        ("charset-normalizer", "charset_normalizer"),
        ("msgspec", "msgspec"),
        ("ruff", "ruff"),
        ("pytest", "pytest"),
        ("types-requests", None),
    ],
)
def test_real_wheels_pass(tmp_path, name, main):
    assert contents.read(metadata.find(name)).main == main
    assert find_complaints([name], False, str(tmp_path), 300) == []

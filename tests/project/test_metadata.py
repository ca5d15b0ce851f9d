import pytest

from knowngood.core.errors import InputError
from knowngood.core.model import Source
from knowngood.project.metadata import read_metadata


def metadata(files, extras=(), is_sdist=False):
    data = {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()}
    return read_metadata(data.get, list(files) if is_sdist else (), extras)


def needs(found):
    return [str(need) for _, need in found.requires.needs]


@pytest.mark.parametrize(
    "setup",
    [
        "setup(install_requires=['a>=1', 'B_c'])",
        "setuptools.setup(install_requires='''\n# pins\na>=1\nb-c\n''')",
        "base = ['a>=1']\nbase += ['b-c']\nsetup(install_requires=base)",
        "base = ['a>=1']\nbase.append('b-c')\nsetup(install_requires=base)",
        "old = ['a>=1']\nsetup(install_requires=[*old] + ['b-c'])",
        "args = dict(install_requires=['a>=1', 'b-c'])\nsetup(**args)",
        "setup(install_requires=parse('requirements.txt'))",
        "with open('requirements.txt') as f:\n    lines = f.read().splitlines()\n"
        "setup(install_requires=lines)",
        "def load():\n    return open(join(here, 'requirements.txt')).readlines()\n"
        "setup(install_requires=load())",
        "setup(install_requires=(ROOT / 'deps' / 'base.txt').read_text().split())",
        "every = ['a>=1', 'b-c', 'z']\ndeps = {n(x): x for x in every}\n"
        "setup(install_requires=[deps['a'], deps['b-c']])",
        "base = ['a>=1', 'b-c']\nif sys.platform == 'win32':\n    base.append('z')\n"
        "setup(install_requires=base)",
        "if __name__ == '__main__':\n    base = ['a>=1', 'b-c']\n    setup(install_requires=base)",
        "def load():\n    return ['a>=1', 'b-c']\nsetup(install_requires=load())",
        "base = ['a>=1']\nif sys.platform == 'linux':\n    base.append('b-c')\nsetup(install_requires=base)",
        "base = ['a>=1']\nif os.name == 'nt':\n    base += ['z']\nelse:\n    base += ['b-c']\n"
        "setup(install_requires=base)",
    ],
)
def test_the_ways_in_which_setup_py_lists_dependencies(setup):
    found = metadata({"setup.py": setup, "requirements.txt": "a>=1\nb-c\n", "deps/base.txt": "a>=1\nb-c"})
    assert (needs(found), found.is_complete) == (["a>=1", "b-c"], True)


@pytest.mark.parametrize(
    "setup",
    [
        "setup(install_requires=compute())",
        "print 'old'",
        "base = ['a']\nif has_gpu():\n    base.append('z')\nsetup(install_requires=base)",
    ],
)
def test_what_cannot_be_read_is_said_to_be_incomplete(setup):
    found = metadata({"setup.py": setup})
    assert not found.is_complete
    assert "z" not in needs(found)


def test_setup_py_is_not_run(tmp_path):
    text = f"import torch.utils\nopen({str(tmp_path / 'ran')!r}, 'w')\nNAME = 'My_Ops'\n"
    found = metadata(
        {"setup.py": text + "setup(name=NAME, python_requires='>=3.8', setup_requires=['cython'])"}
    )
    assert (found.name, found.python, found.setup_imports) == ("my-ops", ">=3.8", {"torch"})
    assert list(map(str, found.build_requires)) == ["cython"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "more = {}\nmore['gpu'] = ['x']\nsetup(install_requires=['a'], extras_require=more)"},
        {"setup.cfg": "[options]\ninstall_requires =\n  a # b\n[options.extras_require]\ngpu = x\ndev = z"},
        {
            "pyproject.toml": '[project]\nname = "me"\ndependencies = ["a"]\n'
            '[project.optional-dependencies]\ngpu = ["me[inner]"]\ninner = ["x"]\ndev = ["z"]'
        },
        {
            "pyproject.toml": '[project]\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\n'
            'dependencies = {file = "a.txt"}\noptional-dependencies.gpu = {file = ["x.txt"]}',
            "a.txt": "a",
            "x.txt": "x",
        },
        {
            "pyproject.toml": '[tool.poetry.dependencies]\na = "*"\nx = {version = "*", optional = true}\n'
            '[tool.poetry.extras]\ngpu = ["x"]'
        },
    ],
)
def test_extras_come_only_when_asked_for(files):
    assert needs(metadata(files)) == ["a"]
    assert needs(metadata(files, ("gpu",))) == ["a", "x"]


def test_poetry_ranges_and_sources():
    text = '[tool.poetry.dependencies]\npython = "^3.10"\na = "^0.3.1"\nb = "~1.2"\nc = "2.0"\n'
    found = metadata({"pyproject.toml": text + 'd = {git = "https://example.org/d", tag = "v1"}'})
    assert (found.python, needs(found)) == (">=3.10,<4", ["a<0.4,>=0.3.1", "b<1.3,>=1.2", "c==2.0", "d"])
    assert found.requires.needs[-1][1].source == Source(git="https://example.org/d", rev="v1")


def test_an_sdists_generated_metadata_wins():
    files = {"PKG-INFO": "Name: me\n", "me.egg-info/PKG-INFO": "", "setup.py": "setup(install_requires=f())"}
    found = metadata(files | {"me.egg-info/requires.txt": "a\n\n[gpu]\nx\n"}, is_sdist=True)
    assert (needs(found), found.is_complete) == (["a", 'x; extra == "gpu"'], True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    assert needs(metadata({"setup.py": "x = 1\r\nsetup(install_requires=['a'])\r\n".encode(encoding)})) == [
        "a"
    ]
    assert needs(metadata({"pyproject.toml": '[project]\r\ndependencies = ["a"]'.encode(encoding)})) == ["a"]


@pytest.mark.parametrize(
    "text",
    [
        "[project",
        "project = 3",
        "[project]\nname = 3",
        "[project]\ndependencies = [3]",
        '[project]\ndependencies = "torch"',
        '[project]\ndependencies = {torch = "*"}',
        "[tool.setuptools.dynamic]\ndependencies = {}",
    ],
)
def test_a_malformed_pyproject_is_named(text):
    with pytest.raises(InputError, match=r"pyproject\.toml"):
        metadata({"pyproject.toml": text})

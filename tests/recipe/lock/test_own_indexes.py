"""A project's own indexes and its date, against the real uv and two indexes on loopback."""

import pytest
from msgspec.structs import replace

from indexes import Index, wheel
from knowngood.core import net
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Indexes
from knowngood.matrix.plan import plan_text
from knowngood.recipe import carried
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.lock.request import serves, why_untrusted

pytestmark = pytest.mark.slow

NVIDIA = "py3-none-manylinux1_x86_64"
AS_OF = 'resolve_as_of = "2021-01-01"'


class Project:
    """A torch that pins two packages, on a PyPI where a stranger owns `acme` and `acme-core`."""

    def __init__(self, folder):
        self.folder, self.pypi, self.own = folder, Index(), Index()
        self.public("torch", "2.1.2", ["nvidia-cudnn-cu12==8.9", "sympy==1.13"])
        self.public("nvidia-cudnn-cu12", "8.9", tag=NVIDIA)
        self.public("sympy", "1.13")
        for name in ("pip", "setuptools", "wheel", "numpy", "tqdm", "acme", "acme-core"):
            self.public(name, "1.5")

    @property
    def url(self):
        return self.own.url("simple")

    @property
    def host(self):
        return self.url.rpartition("@")[2].removeprefix("http://").partition("/")[0]

    def public(self, name, version, requires=(), uploaded="2020-01-01", **more):
        self.pypi.add(f"pypi/{name}/", *wheel(name, version, requires=requires, **more), uploaded=uploaded)

    def private(self, name, version="1.0", requires=(), **more):
        self.own.add(f"simple/{name}/", *wheel(name, version, requires=requires, **more), uploaded=None)

    def plan(self, lines, top=""):
        (self.folder / "r.txt").write_text(lines)
        text = (
            f'requirements = "r.txt"\n{top}\n[matrix]\npython = "3.10"\ntorch = "2.1.2"\ntorchvision = "none"'
        )
        (self.cell,) = plan_text(text, self.folder / "matrix.toml").cells
        return self.cell

    def lock(self, lines, top=""):
        indexes = Indexes(self.pypi.url("pypi"))
        self.made = make_lock(self.plan(lines, top), indexes, print, self.folder / "matrix.toml")
        return {pin.name: (pin.version, pin.source) for pin in self.made.installed()}

    def source(self, pyproject):
        (self.folder / "app").mkdir()
        (self.folder / "app/app.py").write_text("")
        (self.folder / "app/pyproject.toml").write_text(
            f'[project]\nname = "app"\nversion = "1"\n{pyproject}'
        )


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", ())
    made = Project(tmp_path)
    yield made
    made.pypi.close()
    made.own.close()


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_the_index_serves_the_project_and_torch_keeps_its_pins(project, option):
    project.own.login = "me:secret-word"
    project.pypi.login = "you:other-word"
    project.private("acme", requires=["acme-core", "numpy"])
    project.private("acme-core")
    project.private("nvidia-cudnn-cu12", tag=NVIDIA)
    project.private("sympy")
    found = project.lock(f"{option} {project.url}\nacme\ntorch")
    assert found["acme"] == found["acme-core"] == ("1.0", "index")
    assert (found["nvidia-cudnn-cu12"], found["sympy"]) == (("8.9", "pypi"), ("1.13", "pypi"))
    assert found["numpy"] == ("1.5", "pypi") and not project.made.notes
    assert not [path for path in project.pypi.requests if "acme" in path]


@pytest.mark.parametrize("lacking", ["acme", "acme-core"])
def test_an_index_url_never_falls_back(project, lacking):
    if lacking != "acme":
        project.private("acme", requires=["acme-core>=1"])
    with pytest.raises(HostError, match=f"^{lacking} is not on the index at {project.host}"):
        project.lock(f"--index-url {project.url}\nacme")
    assert not [path for path in project.pypi.requests if "acme" in path]


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url", "--find-links"])
@pytest.mark.parametrize("mishap", [401, 403, "unset"])
def test_an_index_that_cannot_be_read_is_an_error(project, option, mishap):
    project.own.mishap = lambda path: mishap
    url = project.url.replace("://", "://me:${NO_SUCH_TOKEN}@") if mishap == "unset" else project.url
    with pytest.raises(HostError, match=project.host) as caught:
        project.lock(f"{option} {url}\nacme")
    assert ("NO_SUCH_TOKEN" if mishap == "unset" else "credentials") in caught.value.message


def test_no_index_keeps_the_projects_packages_off_pypi(project):
    name, data = wheel("acme", "1.0", requires=["numpy"])
    (project.folder / "wheels").mkdir()
    (project.folder / "wheels" / name).write_bytes(data)
    found = project.lock("--no-index\n-f wheels\nacme")
    assert (found["acme"], found["sympy"]) == (("1.0", "index"), ("1.13", "pypi"))
    with pytest.raises(HostError, match=r"^acme-core is not on the pages .* --no-index"):
        project.lock("--no-index\n-f wheels\nacme\nacme-core")
    assert not [path for path in project.pypi.requests if "acme" in path]


def test_a_private_index_that_is_named_like_pytorchs_is_still_private(project):
    project.own.add("whl/cu121/acme/", *wheel("acme", "1.0"), uploaded=None)
    assert project.lock(f"--index-url {project.own.url('whl/cu121')}\nacme")["acme"] == ("1.0", "index")


def test_a_wheel_of_the_projects_own_with_no_code_fails(project):
    name, data = wheel("app", "1.0")
    (project.folder / name).write_bytes(data)
    with pytest.raises(CellFailure, match="holds no module"):
        project.lock(f"./{name}")
    (project.folder / name).write_bytes(wheel("app", "1.0", {"app.py": ""})[1])
    assert project.lock(f"./{name}")["app"] == ("1.0", "path")


def test_an_extra_index_that_is_down_is_an_error(project):
    project.own.close()
    with pytest.raises(HostError, match=f"{project.host} is unreachable"):
        project.lock(f"--extra-index-url {project.url}\nacme")


@pytest.mark.parametrize(
    "options", ["--extra-index-url {}", "-i {}\n--extra-index-url https://mirrors.aliyun.com/pypi/simple/"]
)
def test_what_an_extra_index_lacks_comes_from_pypi_with_a_note(project, options):
    project.private("acme", requires=["acme-core"])
    found = project.lock(f"{options.format(project.url)}\nacme\ntqdm")
    assert [found[name][1] for name in ("acme", "acme-core", "tqdm")] == ["index", "pypi", "pypi"]
    (note,) = project.made.notes
    assert "from PyPI" in note and note.endswith(": acme-core, tqdm")


def test_a_page_whose_package_loses_to_pypis_gets_a_note(project):
    project.own.add("links.html", *wheel("acme", "1.0"))
    assert project.lock(f"-f {project.own.url('links.html')}\nacme\ntqdm")["acme"] == ("1.5", "pypi")
    assert project.made.notes[0].endswith(": acme")


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_no_fitting_release_is_an_error_but_a_conflict_is_a_failure(project, option):
    project.private("acme", requires=["acme-core<1"])
    project.private("acme-core", "0.5")
    project.private("acme-core", "1.0")
    with pytest.raises(HostError, match=f"{project.host} has acme, but no release that fits acme>=1.2,<2,"):
        project.lock(f"{option} {project.url}\nacme>=1.2,<2")
    with pytest.raises(CellFailure, match="no resolution"):
        project.lock(f"{option} {project.url}\nacme\nacme-core>=1")


def test_a_package_can_be_sent_to_pypi(project):
    project.private("acme")
    found = project.lock("acme", f'index_url = "{project.url}"\n[package.tqdm]\nindex_url = "pypi"')
    assert (found["acme"], found["tqdm"]) == (("1.0", "index"), ("1.5", "pypi"))


def test_the_index_of_one_package_serves_it_and_what_it_needs(project):
    project.private("acme", requires=["acme-core", "requests"])
    project.private("tqdm")
    project.public("requests", "1.5")
    table = f'[package.acme]\nindex_url = "{project.url}"'
    with pytest.raises(HostError, match=r"^acme-core is not on"):
        project.lock("tqdm\nrequests", table)
    project.private("acme-core")
    found = project.lock("tqdm\nrequests\nacme-core", table)
    assert found["acme"] == found["acme-core"] == ("1.0", "index")
    assert found["tqdm"] == found["requests"] == ("1.5", "pypi")


def test_an_index_url_may_be_the_mirror_of_pypi(project):
    assert project.lock(f"--index-url {project.pypi.url('pypi')}\ntqdm")["tqdm"][0] == "1.5"


@pytest.mark.parametrize(
    "table",
    [
        '[[tool.uv.index]]\nname = "own"\nurl = "{}"\nexplicit = true\n'
        '[tool.uv.sources]\nacme = {{ index = "own" }}',
        '[[tool.uv.index]]\nurl = "{}"\ndefault = true',
        '[tool.uv]\nindex-url = "{}"',
        '[[tool.poetry.source]]\nname = "own"\nurl = "{}"',
        '[[tool.pdm.source]]\nname = "pypi"\nurl = "{}"',
    ],
)
def test_a_pyproject_names_an_index(project, table):
    project.source(f'dependencies = ["acme"]\n{table.format(project.url)}')
    with pytest.raises(HostError, match=r"^acme is not on"):
        project.lock("./app")


def test_what_a_build_needs_comes_from_the_index_too(project):
    project.source('[build-system]\nrequires = ["setuptools", "acme"]')
    with pytest.raises(HostError, match=r"^acme is not on"):
        project.lock(f"--index-url {project.url}\n./app")
    project.private("acme")
    project.lock(f"--index-url {project.url}\n./app")
    tools = {pin.name: pin.source for pin in project.made.builds[0].pins}
    assert tools == {"acme": "index", "setuptools": "pypi", "wheel": "pypi"}
    files = carried.gather(project.made, project.cell, project.folder / "matrix.toml", Indexes(), print)
    assert files["acme-1.0-py3-none-any.whl"] == wheel("acme", "1.0")[1]


@pytest.mark.parametrize(
    ("url", "is_private"),
    [
        ("https://pypi.tuna.tsinghua.edu.cn/simple/", False),
        ("https://mirrors.huaweicloud.com/repository/pypi/simple", False),
        ("https://packages.aliyun.com/team/pypi/repo", True),
        ("https://pypi.lab.some.edu.cn/simple", True),
        ("https://pypi.organic.example/simple", True),
    ],
)
def test_only_a_public_mirror_is_set_aside(project, url, is_private):
    assert project.plan(f"-i {url}\nacme").project.replaces_pypi == is_private


def test_a_lock_that_took_an_index_url_for_an_extra_one_is_made_again(project):
    # Version 0.2.0 planned the two options as the same cell.
    project.lock(f"--extra-index-url {project.url}\nacme")
    assert serves(project.made, project.cell) and not why_untrusted(project.made, project.cell)
    cell = project.plan(f"--index-url {project.url}\nacme")
    assert not serves(project.made, cell) and "stranger" in why_untrusted(project.made, cell)


def test_a_late_requirement_moves_only_what_it_needs(project):
    project.public("late", "2.0", ["tqdm", "acme>=2"], "2023-05-01")
    project.public("late", "2.1", ["tqdm", "acme>=2"], "2023-05-20")
    for name in ("acme", "tqdm", "numpy", "setuptools"):
        project.public(name, "2.0", uploaded="2023-01-01")
    project.public("acme", "3.0", uploaded="2025-01-01")
    found = project.lock("late>=2", AS_OF)
    versions = [found[name][0] for name in ("late", "acme", "tqdm", "numpy", "setuptools")]
    assert (project.made.date, versions) == ("2021-01-01", ["2.0", "2.0", "1.5", "1.5", "1.5"])
    (note,) = project.made.notes
    assert "2021-01-01" in note and note.endswith(": acme 2.0, late 2.0")

    assert serves(project.made, project.cell)
    moved = replace(project.made, date="2023-06-30")
    assert not serves(moved, project.cell) and "2023-06-30" in why_untrusted(moved, project.cell)


def test_a_late_torch_or_build_tool_moves_only_what_it_needs(project):
    for name in ("torch", "nvidia-cudnn-cu12"):
        project.pypi.pages[f"/pypi/{name}/"][0]["upload-time"] = "2023-12-01T12:00:00Z"
    for name in ("tqdm", "setuptools", "acme"):
        project.public(name, "2.0", uploaded="2023-01-01")
    project.source('dependencies = ["tqdm"]\n[build-system]\nrequires = ["setuptools", "acme>=2"]')
    assert project.lock("./app", AS_OF)["tqdm"][0] == "1.5"
    tools = {pin.name: pin.version for pin in project.made.builds[0].pins}
    assert (project.made.date, tools["acme"], tools["setuptools"]) == ("2021-01-01", "2.0", "1.5")
    assert project.made.notes[0].endswith(": acme 2.0, nvidia-cudnn-cu12 8.9, torch 2.1.2")


def test_a_private_package_may_need_a_late_one(project):
    project.private("acme", requires=["tqdm>=2"])
    for name in ("tqdm", "numpy"):
        project.public(name, "2.0", uploaded="2023-01-01")
    found = project.lock(f"--extra-index-url {project.url}\nacme", AS_OF)
    assert (project.made.date, found["tqdm"][0], found["numpy"][0]) == ("2021-01-01", "2.0", "1.5")


def test_a_page_that_is_gone_is_an_error(project):
    with pytest.raises(HostError, match=project.host):
        project.lock(f"-f {project.own.url('links.html')}\nacme")


@pytest.mark.parametrize(("top", "date"), [("", "2023-03-02"), (AS_OF, "2021-01-01")])
def test_a_constraint_may_be_later_than_the_date(project, top, date):
    project.public("tqdm", "2.0", uploaded="2023-01-01")
    project.public("numpy", "1.6", uploaded="2024-01-01")
    (project.folder / "c.txt").write_text("tqdm==2.0\nabsent==1\n")
    project.public("wrapper", "1.0", ["tqdm"])
    found = project.lock("-c c.txt\nwrapper", top)
    assert (project.made.date, found["tqdm"][0], found["numpy"][0]) == (date, "2.0", "1.5")

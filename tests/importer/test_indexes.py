"""`import` carries a private index into the matrix, for the packages that it was meant for."""

import pytest

from knowngood.importer.reports.environment import read_environment
from knowngood.importer.reports.matrix import write_matrix
from knowngood.importer.repository.matrix import import_repository
from knowngood.matrix.plan import plan_text

URL = "https://corp.example/simple"
MIRROR = "https://mirrors.aliyun.com/pypi/simple/"
LIST = {"requirements.txt": "torch==2.1.2\nacme\n"}
CONDA = f"dependencies:\n  - pytorch=2.1.2\n  - tqdm\n  - pip:\n    - --index-url {URL}\n    - acme\n"


def readme(*lines):
    return {"README.md": "# Net\n\n## Install\n\n```\n" + "\n".join(lines) + "\n```\n"}


def dockerfile(*lines):
    return {"Dockerfile": "\n".join(["FROM python:3.10", *lines, ""])}


def sources(cell):
    """Where the cell looks for the project's packages: for all of them, and for single ones."""
    project = cell.project
    own = {name: "pypi" if at is None else project.indexes[at] for name, at in project.index_of}
    shared = [url for url in project.indexes if url not in own.values()]
    return ({"only" if project.replaces_pypi else "first": shared} if shared else {}) | own


@pytest.fixture
def imported(tmp_path):
    def make(files, pypi_builds=False):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return import_repository(tmp_path, pypi_builds=pypi_builds)

    return make


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (readme("pip install torch==2.1.2 tqdm", f"pip install --index-url {URL} acme"), {"acme": URL}),
        (readme(f"python -m pip install -i{URL} torch 'Acme[all]>=1'"), {"acme": URL}),
        (readme(f"PIP_INDEX_URL={URL} pip install acme", "pip install tqdm"), {"acme": URL}),
        (readme(f"pip install --extra-index-url={URL} acme"), {"first": [URL]}),
        (readme(f"uv pip install --index corp={URL} acme"), {"first": [URL]}),
        (readme(f"pip install -i {URL} --extra-index-url {MIRROR} acme"), {"first": [URL]}),
        (readme(f"pip install -i {MIRROR} acme"), {}),
        (readme(f"pip install -i {URL} torch", "pip install tqdm"), {}),
        (readme(f"export PIP_INDEX_URL={URL}", "pip install acme"), {"only": [URL]}),
        (readme(f"pip config set global.index-url {URL}", "pip install acme"), {"only": [URL]}),
        (
            LIST | readme(f"pip install -i {URL} -r requirements.txt", "pip install tqdm acme"),
            {"only": [URL], "tqdm": "pypi"},
        ),
        (
            {"requirements.txt": f"-i {URL}\nacme"}
            | readme("pip install -r requirements.txt", "pip install tqdm"),
            {"only": [URL], "tqdm": "pypi"},
        ),
        (LIST | {"install.sh": f"pip install \\\n  -i {URL} acme"}, {"acme": URL}),
        (
            LIST | {"README.md": f"# N\n## Install\nYou can also run `pip install -i {URL} acme`."},
            {"acme": URL},
        ),
        (LIST | dockerfile(f"RUN pip install -i {URL} -r /tmp/requirements.txt"), {"only": [URL]}),
        (LIST | dockerfile(f"ENV PIP_INDEX_URL {URL}", "RUN make"), {"only": [URL]}),
        (LIST | dockerfile(f'ARG PIP_EXTRA_INDEX_URL="{URL}"'), {"first": [URL]}),
        (LIST | {"pip.conf": f"[global]\nindex-url = {URL}"}, {"only": [URL]}),
        (LIST | {"uv.toml": f'[[index]]\nurl = "{URL}"'}, {"first": [URL]}),
        (LIST | {"Pipfile": f'[[source]]\nurl = "{URL}"'}, {"only": [URL]}),
        ({"environment.yml": CONDA}, {"only": [URL], "tqdm": "pypi"}),
        (LIST | {"environment.yml": CONDA}, {"acme": URL}),
        ({"requirements.txt": f"-i {URL}\nacme\nnumpy=1.2"}, {"only": [URL], "numpy": "pypi"}),
        (
            {"pyproject.toml": f'[project]\ndependencies = ["acme"]\n[tool.uv]\nindex-url = "{URL}"'},
            {"only": [URL]},
        ),
    ],
)
def test_a_repository(imported, files, expected):
    found = imported(files, pypi_builds=True)
    assert sources(found.cell) == expected
    assert "corp.example" in found.text or not expected


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("https://bob:hunter2@corp.example/simple", URL),
        ("https://bob@corp.example:hunter2@corp.example/simple", URL),
        ("https://<user>:<token>@corp.example/simple", URL),
        ("https://bob:$TOKEN@corp.example/simple", "https://bob:${TOKEN}@corp.example/simple"),
        ("https://corp.example/hunter2hunter2hunter2/simple", "https://corp.example/${INDEX_TOKEN}/simple"),
        ("$CORP_INDEX", "${CORP_INDEX}"),
        ("https://<server>/simple", "${INDEX_URL}"),
    ],
)
@pytest.mark.parametrize("option", ["-i", "-f"])
def test_no_login_is_copied(imported, option, typed, written):
    found = imported(readme(f"pip install {option} {typed} acme"))
    assert (*found.cell.project.indexes, *found.cell.project.find_links) == (written,)
    assert "hunter2" not in found.text + "".join(found.notes)


def test_a_folder_of_wheels_is_carried_and_a_page_for_any_torch_is_not(imported, tmp_path):
    (tmp_path / "wheels").mkdir()
    found = imported(
        readme("pip install -f wheels acme", "pip install ops -f https://a.example/${CUDA}.html")
    )
    assert found.cell.project.find_links == ("wheels",)
    assert any("a.example" in note and "left out" in note for note in found.notes)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (f"--index-url {URL}\ntorch==2.1.2\nacme==1.0", {"only": [URL]}),
        ("--extra-index-url https://bob:hunter2@corp.example/simple\ntorch==2.1.2\nacme", {"first": [URL]}),
        (CONDA, {"only": [URL], "tqdm": "pypi"}),
        (
            f"FROM python:3.10\nRUN pip install torch==2.1.2 tqdm\nRUN pip install -i {URL} acme",
            {"acme": URL},
        ),
        (f"FROM python:3.10\nENV PIP_INDEX_URL={URL}\nRUN pip install torch==2.1.2 acme", {"only": [URL]}),
        (f"I ran `pip install -i {URL} acme` and have\ntorch==2.1.2\nacme==1.0\ntqdm==4.0", {"acme": URL}),
        (f"Looking in indexes: {MIRROR}, {URL}\ntorch==2.1.2\nacme==1.0", {"first": [URL]}),
        (f"Looking in indexes: {URL}\ntorch==2.1.2\ntransformers==4.40.0", {}),
    ],
)
def test_a_report(tmp_path, report, expected):
    matrix = write_matrix(read_environment(report), [], pypi_builds=False)
    for cell in plan_text(matrix.text, tmp_path / "matrix.toml").cells:
        assert (sources(cell) if cell.project else {}) == expected
    assert "corp.example" in matrix.text and "hunter2" not in matrix.text

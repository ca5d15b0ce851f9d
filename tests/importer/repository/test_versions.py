"""The author's versions come first, whichever file has them."""

import json

import pytest

from importer.repository.checkouts import SETUP, fill, git, readme
from knowngood.core.errors import InputError
from knowngood.importer.repository.matrix import import_repository

COMMIT = "a1" * 20
HASH = "0" * 64
PYPROJECT = '[project]\nname = "net"\nversion = "1"\ndependencies = ["torch", "timm>=0.5"]\n'
LOCKED = {"torch": "1.13.1", "timm": "0.6.12", "pyyaml": "6.0", "pytest": "7.2.0"}
INDEX = "https://corp.example/simple"


def toml_lock(head, more=""):
    entries = (f'[[package]]\nname = "{name}"\nversion = "{it}"\n{more}\n' for name, it in LOCKED.items())
    return head + "\n" + "".join(entries)


def conda_url(name, version, build):
    return f"https://conda.example/main/linux-64/{name}-{version}-{build}.conda"


CONDA = [("python", "3.9.16", "h7a1cb2a_0"), ("pytorch", "1.13.1", "py3.9_cuda11.6_cudnn8.3.2_0")]
CONDA += [("pyyaml", "6.0", "py39h5eee18b_1"), ("zlib", "1.2.13", "h5eee18b_0")]
PIXI_LOCK = (
    "version: 6\nenvironments:\n  default:\n    channels:\n    - url: https://conda.example/main/\n"
    "    indexes:\n    - https://corp.example/simple\n    packages:\n      linux-64:\n"
    + "".join(f"      - conda: {conda_url(*each)}\n" for each in CONDA)
    + "      - pypi: https://corp.example/timm-0.6.12-py3-none-any.whl\npackages:\n"
    + "".join(
        f"- conda: {conda_url(*each)}\n  sha256: '{HASH}'\n  depends: [{'python' * ('py3' in each[2])}]\n"
        for each in CONDA
    )
    + "- pypi: https://corp.example/timm-0.6.12-py3-none-any.whl\n  name: timm\n  version: 0.6.12\n"
)
PIXI = '[dependencies]\npython = "3.9.*"\npytorch = "*"\nzlib = "*"\n[pypi-dependencies]\ntimm = ">=0.5"\n'
PIPFILE = '[packages]\ntorch = "*"\ntimm = ">=0.5"\n[requires]\npython_version = "3.9"\n'
UV = toml_lock(
    'version = 1\nrequires-python = "==3.9.*"',
    'source = { registry = "https://mirrors.aliyun.com/pypi/simple" }',
)
LOCKS = {
    "uv.lock": (UV, "pyproject.toml", PYPROJECT),
    "poetry.lock": (toml_lock('[metadata]\npython-versions = "~3.9"'), "pyproject.toml", PYPROJECT),
    "pdm.lock": (toml_lock('[[metadata.targets]]\nrequires_python = "==3.9.*"'), "pyproject.toml", PYPROJECT),
    "Pipfile.lock": (
        json.dumps(
            {
                "_meta": {"requires": {"python_version": "3.9"}},
                "default": {name: {"version": f"=={it}"} for name, it in LOCKED.items() if name != "pytest"},
                "develop": {"pytest": {"version": "==7.2.0"}},
            }
        ),
        "Pipfile",
        PIPFILE,
    ),
    "pixi.lock": (PIXI_LOCK, "pixi.toml", PIXI),
}


def pins(needs):
    return {need.name: need.versions for need in needs}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_pins_all_that_its_manifest_needs(found, name, encoding):
    lock, manifest, text = LOCKS[name]
    matrix = found({name: lock.replace("\n", "\r\n").encode(encoding), manifest: text}, day=None)
    project = matrix.cell.project
    assert (matrix.cell.python, matrix.cell.torch) == ("3.9", "1.13.1")
    assert pins(project.needs) == {"timm": ">=0.5"}
    assert pins(project.constraints).items() >= {"timm": "==0.6.12", "pyyaml": "==6.0"}.items()
    assert matrix.pins.items() >= {"timm": "0.6.12", "pyyaml": "6.0"}.items()


def test_a_lock_with_no_manifest_is_installed_whole(found):
    def entry(name, version, more=""):
        wheel = f'{{url = "{INDEX}/{name}-{version}-py3-none-any.whl", hashes = {{sha256 = "{HASH}"}}}}'
        return f'[[packages]]\nname = "{name}"\nversion = "{version}"\nwheels = [{wheel}]\n{more}\n'

    lock = 'lock-version = "1.0"\ncreated-by = "a"\nrequires-python = "==3.9.*"\ndefault-groups = ["main"]\n'
    lock += entry("torch", "1.13.1") + entry("acme", "2.0", f'index = "{INDEX}"')
    lock += entry("timm", "0.6.12", "marker = \"'main' in dependency_groups\"")
    lock += entry("pytest", "7.2.0", "marker = \"'dev' in dependency_groups\"")
    lock += entry("colorama", "0.4.6", "marker = \"sys_platform == 'win32'\"")
    cell = found({"pylock.toml": lock}).cell
    assert (cell.torch, pins(cell.project.needs)) == ("1.13.1", {"acme": "==2.0", "timm": "==0.6.12"})
    assert (cell.project.indexes, cell.project.index_of) == ((INDEX,), (("acme", 0),))


def test_a_lock_with_several_releases_wheels_and_a_commit(found):
    def entry(name, version, more):
        return f'[[package]]\nname = "{name}"\nversion = "{version}"\n{more}\n'

    pypi = 'source = { registry = "https://mirrors.aliyun.com/pypi/simple" }\n'
    lock = "version = 1\n" + entry("net", "1", 'source = { editable = "." }')
    for build in ("cpu", "cu116", "rocm5.2"):
        lock += entry("torch", f"1.13.1+{build}", pypi)
    lock += entry("scipy", "1.10.1", pypi + "resolution-markers = [\"python_full_version < '3.9'\"]")
    lock += entry("scipy", "1.11.0", pypi + "resolution-markers = [\"python_full_version >= '3.9'\"]")
    lock += entry("ops", "1", pypi + 'wheels = [{ url = "ops-1-cp38-cp38-manylinux2014_x86_64.whl" }]')
    lock += entry("timm", "0.9", f'source = {{ git = "https://example.org/timm?rev=main#{COMMIT}" }}')
    cell = found({"uv.lock": lock, "pyproject.toml": PYPROJECT}).cell
    assert (cell.python, cell.cuda, pins(cell.project.constraints)["scipy"]) == ("3.8", "11.6", "==1.10.1")
    assert {(it.source.git, it.source.rev) for it in cell.project.needs if it.source} == {
        ("https://example.org/timm", COMMIT)
    }


def test_a_lock_that_is_out_of_date_gives_way(found):
    matrix = found({"uv.lock": UV, "pyproject.toml": PYPROJECT.replace("0.5", "0.9")})
    assert (pins(matrix.cell.project.needs), "timm" in pins(matrix.cell.project.constraints)) == (
        {"timm": ">=0.9"},
        False,
    )
    assert any("uv.lock has timm==0.6.12" in note for note in matrix.notes)


@pytest.mark.parametrize(
    "name", [*LOCKS, "pylock.toml", "conda-lock.yml", "Pipfile", "pixi.toml", "cog.yaml"]
)
def test_a_damaged_file_is_named(imported, name):
    assert (
        f"Not read: {name}"
        in imported({name: "<<<<<<< HEAD\n: [", "main.py": "import torch\nf()"}, day=None)[1]
    )


@pytest.mark.parametrize(("name", "text"), [("Pipfile", PIPFILE), ("pixi.toml", PIXI)])
def test_a_manifest_beside_a_damaged_lock(found, name, text):
    cell = found({name: text, "pixi.lock": "<<<<<<< HEAD"}).cell
    assert (cell.python, pins(cell.project.needs)) == ("3.9", {"timm": ">=0.5"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("spec.txt", "@EXPLICIT\n" + "".join(f"{conda_url(*each)}#{HASH}\n" for each in CONDA)),
        ("packages.txt", "# platform: linux-64\n" + "".join(f"{'='.join(each)}\n" for each in CONDA)),
        ("requirements.txt", "# packages in environment at /a:\n" + "\n".join(map("   ".join, CONDA))),
        (
            "environment.yml",
            "dependencies:\n- pycosat=0.6.4=py39h5eee18b_0\n- pyyaml=5.4=py39_0\n- pip:\n  - pyyaml==6.0\n"
            + "".join(f"- {'='.join(each)}\n" for each in CONDA if each[0] != "pyyaml"),
        ),
        (
            "conda-lock.yml",
            "package:\n"
            + "".join(
                f"- {{name: {it[0]}, version: '{it[1]}', manager: conda, platform: linux-64, "
                f"url: '{conda_url(*it)}', dependencies: {{{'python: a' * ('py3' in it[2])}}}}}\n"
                for it in CONDA
            ),
        ),
    ],
)
def test_condas_forms(found, name, text):
    matrix = found({name: text})
    assert (matrix.cell.python, matrix.cell.torch, matrix.cell.cuda) == ("3.9", "1.13.1", "11.6")
    assert matrix.pins == {"pyyaml": "6.0"}


CELLS = [{"cell_type": "markdown", "source": "!pip install prose"}]
CELLS += [
    {"cell_type": "code", "source": ["%pip install -q torch==1.13.1 \\\n", " timm==0.6.12\n", "import a"]}
]
IMAGES = {
    "cog.yaml": 'build:\n  python_version: 3.10\n  system_packages: ["ffmpeg"]\n'
    "  python_packages:\n  - torch==1.13.1\n  run:\n  - command: pip install timm==0.6.12\n",
    "net.def": "Bootstrap: docker\nFrom: pytorch/pytorch:{{ T }}-cuda11.6-cudnn8-devel\n"
    "%arguments\n T=1.13.1\n%post\n  V=0.6.12\n  apt-get install -y ffmpeg\n  pip install timm==$V\n"
    "%runscript\n  pip install later\n",
    "Dockerfile": "FROM pytorch/pytorch:1.9.0-cuda11.1 AS build\nRUN pip install torch==1.13.1\n"
    "FROM python:3.7 AS docs\nRUN pip install sphinx\n"
    "FROM build AS final\nRUN <<EOF\napt-get install ffmpeg\npip install timm==0.6.12\nEOF\n",
}


@pytest.mark.parametrize("beside", [{}, {"requirements.txt": "timm"}])
@pytest.mark.parametrize("name", IMAGES)
def test_an_images_recipe_gives_its_pins(imported, name, beside):
    matrix, _ = imported({name: IMAGES[name]} | beside)
    assert (matrix["python"], matrix["torch"], matrix["apt"]) == ("3.10", "1.13.1", ["ffmpeg"])
    assert matrix["packages"] == {"timm": "===0.6.12"}


def test_a_notebooks_install_cells(imported):
    matrix, _ = imported({"demo.ipynb": json.dumps({"cells": CELLS})})
    assert (matrix["torch"], matrix["packages"]) == ("1.13.1", {"timm": "===0.6.12"})


def test_what_looks_like_an_environment_and_is_not_read_is_named(imported):
    unread = ["poetry.lock", "a/environment.yml", "Dockerfile.rocm", "flake.nix", "requirements-dev.in"]
    files = dict.fromkeys([*unread, "Dockerfile"], "") | {"demo.ipynb": json.dumps({"cells": CELLS})}
    matrix, notes = imported(files | {"uv.lock": UV, "pyproject.toml": PYPROJECT})
    assert matrix["requirements"] == ["pyproject.toml", "uv.lock"]
    assert [name for name in (*unread, "demo.ipynb") if name not in notes] == []


def test_a_lock_that_git_does_not_track_is_named(found, folder):
    found({"pyproject.toml": PYPROJECT})
    fill(folder, {"uv.lock": UV})
    assert "git does not track them: uv.lock" in import_repository(folder, pypi_builds=False).text


@pytest.mark.parametrize(("module", "is_built"), [("src/net/__init__.py", True), ("model.py", False)])
def test_a_project_that_its_builder_would_refuse_is_not_built(imported, module, is_built):
    pyproject = PYPROJECT + '[build-system]\nbuild-backend = "poetry.core.masonry.api"\n'
    matrix, _ = imported({"pyproject.toml": pyproject, module: "import torch"}, day=None)
    assert ("package" in matrix, "requirements" in matrix) == (is_built, not is_built)


@pytest.mark.parametrize(
    ("heading", "sentence", "expected"),
    [
        ("Requirements", "* 64-bit Python\xa03.7 and PyTorch 1.7.1. See the site.", ("3.7", "1.7.1", "*")),
        ("Install", "Python >= 3.8, **PyTorch** 1.5+ and timm 0.4.5 or later", ("3.10", "2.0.1", ">=0.4.5")),
        ("About", "We tested it with PyTorch v1.10 (Python 3.8).", ("3.8", "1.10.2", "*")),
        ("About", "It is based on [`timm==0.3.2`](https://a.example/1.2).", ("3.10", "2.0.1", "===0.3.2")),
        ("Quick start", "Turn off PyTorch 1.9 features, as in Table 3.1.", ("3.10", "2.0.1", "*")),
        ("Install", "PyTorch 1.8 is not supported. If you use Python 3.6, upgrade.", ("3.10", "2.0.1", "*")),
    ],
)
def test_versions_in_prose(imported, heading, sentence, expected):
    matrix, _ = imported(
        {"README.md": f"# Net\n## {heading}\n{sentence}\n", "install.sh": "pip install timm"}
    )
    assert (matrix["python"], matrix["torch"], matrix["packages"]["timm"]) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("assert torch.__version__.startswith('1.9')", "1.9.1"),
        ("assert version.parse(torch.__version__) < version.parse('1.12'), 'too new'", "1.11.0"),
        ("assert sys.version_info >= (3, 6) and torch.__version__ == '1.8.1'", "1.8.1"),
        ("if old:\n    assert torch.__version__ == '1.8.1'", "2.0.1"),
        ("assert old or torch.__version__ == '1.8.1'", "2.0.1"),
    ],
)
def test_versions_in_asserts(imported, line, expected):
    assert imported({"train.py": f"import torch\n{line}\nmain()"})[0]["torch"] == expected


@pytest.mark.parametrize(
    ("changed", "day", "expected"),
    [
        (["README.md"], "2023-06-01", "2020-03-01"),
        (["a.py"], "2023-06-01", "2020-03-01"),
        (["a.py"], "2020-09-01", "2020-09-01"),
        (["a.py", "b.py", "c.py"], "2023-06-01", "2023-06-01"),
        (["requirements.txt"], "2023-06-01", "2023-06-01"),
    ],
)
def test_the_date_is_that_of_the_code_and_its_requirements(found, folder, changed, day, expected):
    files = {f"{name}.py": "" for name in "abcde"} | {"README.md": "", "requirements.txt": "timm\n"}
    found(files, day="2020-03-01")
    fill(folder, {name: files[name] + "# later\n" for name in changed})
    git(folder, "commit", "-am", "later", day=day)
    assert import_repository(folder, pypi_builds=False).cell.resolve_as_of == expected


OLD = {
    "setup.py": SETUP.format("net", ""),
    "requirements.txt": "torch==1.7.0\ntorchvision==0.8.1\ntimm==0.4.5\nxformers==0.0.3\n",
    "README.md": readme("conda create -n a python=3.8"),
}


@pytest.mark.parametrize(
    ("gpu", "pypi_builds", "expected"),
    [
        ("V100", False, ("3.8", "1.7.0", "10.2")),
        ("A100", False, ("3.8", "1.7.0", "11.0")),
        ("A100", True, ("3.8", "1.13.0", "11.7")),
        ("RTX 5090", False, ("3.9", "2.7.0", "12.8")),
    ],
)
def test_a_gpu_moves_only_what_must_move(found, gpu, pypi_builds, expected):
    matrix = found(OLD, day="2021-01-01", gpu=gpu, pypi_builds=pypi_builds)
    cell, needs = matrix.cell, pins(matrix.cell.project.needs)
    assert (cell.python, cell.torch, cell.cuda) == expected
    assert (needs["timm"], needs["xformers"]) == ("==0.4.5", "==0.0.3" if cell.torch == "1.7.0" else "")
    assert f'gpus = ["{gpu}"]' in matrix.text


@pytest.mark.parametrize(("gpu", "said"), [("GH200", "Arm hosts are not"), ("MI300X", "ROCm are not")])
def test_hardware_that_is_not_supported(found, gpu, said):
    with pytest.raises(InputError, match=said):
        found(OLD, day=None, gpu=gpu)


def test_a_torch_that_only_an_extra_pins_is_the_authors(imported):
    extras = '[project.optional-dependencies]\ncpu = ["torch==1.12.1"]\ngpu = ["torch==1.12.1+cu116"]\n'
    matrix, _ = imported({"pyproject.toml": PYPROJECT + extras})
    assert (matrix["torch"], matrix["cuda"]) == ("1.12.1", "11.6")


def test_the_projects_own_nightly_build_is_not_installed_over_it(imported):
    matrix, notes = imported(
        {"setup.py": SETUP.format("net", ""), "README.md": readme("pip install net-nightly einops")}
    )
    assert [*matrix["packages"]] == ["einops"]
    assert "the repository itself is installed in its place: net-nightly" in notes

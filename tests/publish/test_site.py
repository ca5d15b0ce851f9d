import csv
import json
import re
import shutil
import socket
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from msgspec.structs import replace
from packageurl import PackageURL

from commands import run_knowngood
from knowngood.evidence.model import Table
from knowngood.matrix.plan import load_plan
from knowngood.publish.badge import render_badge
from knowngood.publish.site import MOST_RECIPES
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import location, read_files, read_lock, recipe_hash
from publish.samples import Project, row, snapshot

MATRIX = """
[matrix]
python = ["3.6", "3.9", "3.10"]
torch = "2.1.2"
[indexes]
pypi = "https://me:opal-fern@wheelhouse/simple"
[smoke]
env = { NCCL_P2P_DISABLE = "1", DATABASE = "zebra-quilt" }
"""
PRIVATE = ["opal-fern", "wheelhouse", "zebra-quilt", "alice"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"), MATRIX)
    project.test(project.cells[0])
    detail = "=1+1 <script>alert(1)</script> opal-fern wheelhouse zebra-quilt /home/alice/x "
    detail += socket.gethostname()
    project.test(project.cells[1], outcomes=["failed", "failed"], detail=detail)
    done = project.publish(DOCKER_HOST=f"unix://{project.folder}/no-engine")
    assert (done.returncode, done.stdout) == (0, "site/index.html\n"), done.stderr
    return project


def test_the_table_follows_its_schema_and_the_schema_has_teeth(project):
    table, schema = (
        json.loads((project.site / name).read_text()) for name in ("table.json", "table.schema.json")
    )
    jsonschema.validate(table, schema)
    assert sorted(cell["status"] for cell in table["cells"]) == ["cpu-only", "failed", "impossible"]
    table["cells"][0]["status"] = "green"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(table, schema)


def test_a_cell_has_the_very_recipe_that_was_tested(project):
    cell = project.cells[0].id
    files = {path.name: path.read_bytes() for path in (project.site / "cells" / cell).iterdir()}
    del files["sbom.cdx.json"]
    assert recipe_hash(files) == project.published()[cell]["recipe"]


def test_the_sbom_is_valid_and_lists_what_is_installed(project):
    text = (project.site / "cells" / project.cells[0].id / "sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    purls = [component["purl"] for component in json.loads(text)["components"] if "purl" in component]
    assert purls == [
        "pkg:conda/python@3.10.13?build=h1_0_cpython&channel=conda-forge&subdir=linux-64",
        "pkg:pypi/torch@2.1.2%2Bcu118",
        "pkg:pypi/typing-extensions@4.9.0",
        "pkg:pypi/torchvision@0.16.2",
    ]
    assert [PackageURL.from_string(purl).to_string() for purl in purls] == purls


def test_a_withheld_variable_is_taken_from_the_shell_of_whoever_picks(project):
    done = project.knowngood("pick", "--from", "site", "--level", "cpu", "--json")
    run = json.loads(done.stdout)["run"]
    assert run[run.index("-e") :][:4] == ["-e", "DATABASE", "-e", "NCCL_P2P_DISABLE=1"]
    assert "ran with DATABASE set" in done.stderr


def test_nothing_private_is_in_any_file(project):
    everything = b"\n".join(filter(None, snapshot(project.site).values())).decode()
    assert [word for word in [*PRIVATE, str(project.folder)] if word in everything] == []
    assert "[redacted] [host] [redacted] ~/x [host]" in everything
    assert '"NCCL_P2P_DISABLE":"1"' in everything


def test_log_text_is_no_script_and_no_formula(project):
    assert "<script>alert" not in (project.site / "index.html").read_text()
    fields = [
        field for line in csv.reader((project.site / "table.csv").read_text().splitlines()) for field in line
    ]
    assert any("=1+1" in field for field in fields)
    assert not any(field.startswith("=") for field in fields)


def test_publishing_again_changes_nothing(project):
    before = snapshot(project.site)
    assert project.publish().returncode == 0
    assert snapshot(project.site) == before


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("RUN get https://a:opal@example.org", "holds a URL with a login"),
        ("RUN get 'https://opal@${HOST}/a'", "holds a URL with a login"),
        ("RUN get https://example.org/t/opal/conda-forge", "holds a URL with a login"),
        ("ENV PASSWORD=opal-fern", "holds an index's URL or a secret"),
        ("RUN get https://other.example.org/opal7Q2x9/a.whl", "holds an index's URL or a secret"),
    ],
)
def test_a_recipe_with_a_login_or_a_token_is_refused(tmp_path, line, said):
    project = Project(tmp_path, MATRIX)
    (project.plan.recipes_dir / project.cells[0].id / "Dockerfile").write_text(line)
    done = project.publish(KNOWNGOOD_CONDA_INDEX="https://wheelhouse/opal7Q2x9/conda")
    assert (done.returncode, said in done.stderr, "opal" in done.stderr) == (2, True, False), done.stderr
    assert not project.site.exists()


@pytest.mark.parametrize(
    "indexes",
    [{}, {"PYPI": "https://me:password@wheelhouse/simple", "TORCH": "https://download.pytorch.org/whl"}],
    ids=["no index", "words that the recipes also hold"],
)
def test_every_committed_recipe_is_published_as_it_is(tmp_path, indexes):
    root = Path(__file__).parents[2]
    shutil.copy(root / "matrix.toml", tmp_path)
    shutil.copytree(root / "dockerfiles", tmp_path / "dockerfiles")
    env = {f"KNOWNGOOD_{name}_INDEX": url for name, url in indexes.items()}
    run_knowngood(tmp_path, "publish", "--out", "site", env=env)
    committed = {folder.name: read_files(folder) for folder in (root / "dockerfiles").glob("py*")}
    assert any(name.endswith("/sdist_download.py") for files in committed.values() for name in files)
    published = snapshot(tmp_path / "site" / "cells")
    for cell, files in committed.items():
        assert {name: published.get(location(cell, name)) for name in files} == files


def test_a_recipe_that_was_rendered_under_a_former_id_is_published_where_its_dockerfile_looks(tmp_path):
    project = Project(tmp_path, '[matrix]\npython = "3.10"\ntorch = "2.1.2"')
    (cell,), recipes = project.cells, project.plan.recipes_dir
    former = replace(cell, id=cell.former_id)
    write_recipe(recipes / former.id, render(former, read_lock(recipes, cell)))
    shutil.rmtree(recipes / cell.id)
    assert project.publish().returncode == 0
    published = snapshot(project.site / "cells")
    mounted = re.findall("--mount=type=bind,source=([^,]+)", published[f"{former.id}/Dockerfile"].decode())
    assert f"{former.id}/python.txt" in mounted and set(mounted) <= published.keys()


@pytest.mark.parametrize(
    ("statuses", "words", "green"),
    [
        (["passed", "passed", "impossible"], "2 passed", True),
        (["passed", "cpu-only"], "1 passed, 1 CPU only", False),
        (["passed", "not-run"], "1 passed, 1 not run", False),
        (["failed", "passed"], "1 passed, 1 failed", False),
        (["impossible"], "no possible cell", False),
    ],
)
def test_the_badge_is_green_only_when_every_possible_cell_passed(statuses, words, green):
    badge = render_badge(Table(cells=[row(status) for status in statuses]))
    assert ElementTree.fromstring(badge).get("aria-label") == f"knowngood: {words}"
    assert ("#1a7f45" in badge) == green


def test_a_site_of_too_many_cells_is_refused_before_any_is_read(tmp_path, knowngood):
    versions = [f"1.{number}" for number in range(MOST_RECIPES + 1)]
    (tmp_path / "matrix.toml").write_text(f'[matrix]\ntorch = "2.1.2"\npackages = {{ six = {versions} }}')
    for cell in load_plan(tmp_path / "matrix.toml").cells:
        (tmp_path / "dockerfiles" / cell.id).mkdir(parents=True)
    done = knowngood("publish", "--out", "site")
    assert (done.code, (tmp_path / "site").exists()) == (2, False)
    assert "5,001 cells" in done.err and "--only" in done.err

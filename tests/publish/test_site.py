import csv
import json
import socket
from xml.etree import ElementTree

import jsonschema
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from knowngood.publish.badge import render_badge
from knowngood.recipes import read_files, recipe_hash
from knowngood.table.model import Table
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
    files = read_files(project.site / "cells" / cell)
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


def test_a_recipe_with_a_login_is_refused(tmp_path):
    project = Project(tmp_path, MATRIX)
    (project.plan.recipes_dir / project.cells[0].id / "Dockerfile").write_text(
        "RUN get https://a:opal@example.org"
    )
    done = project.publish()
    assert (done.returncode, "holds a URL with a login" in done.stderr, "opal" in done.stderr) == (
        2,
        True,
        False,
    )
    assert not project.site.exists()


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

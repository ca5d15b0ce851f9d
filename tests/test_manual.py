"""The manual's links lead somewhere, its first examples print what it shows, and `--help` is whole."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from knowngood.cli import COMMANDS, cli

ROOT = Path(__file__).parents[1]
FOLDERS = ("benchmarks", "builder", "catalogue", "contributed", "docs", "examples", "smoke", "tests", "tools")
PAGES = sorted([*ROOT.glob("*.md"), *(page for name in FOLDERS for page in (ROOT / name).rglob("*.md"))])


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """The file and the anchor of each link or picture that stays within the repository."""
    for token in (child for block in tokens(page) for child in block.children or ()):
        if (target := token.attrs.get("href") or token.attrs.get("src")) and not urlsplit(target).scheme:
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def knowngood(folder, *arguments):
    command = [sys.executable, "-m", "knowngood", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page_of_the_manual():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


def test_the_pages_that_the_code_names_exist():
    files = [ROOT / "matrix.toml", *(file for name in FOLDERS for file in (ROOT / name).rglob("*.py"))]
    # The tests' made-up repositories have pages too, whose names are in quotes.
    named = {name for file in files for name in re.findall(r"\s(docs/[\w/-]+\.md)", file.read_text())}
    assert "docs/matrix.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_first_cell_of_the_readme_is_that_of_its_example():
    (cell,) = re.findall(r"^py\S+", knowngood(ROOT, "plan", "-f", "examples/one-cell.toml"), re.MULTILINE)
    page = (ROOT / "README.md").read_text()
    assert f"\n{cell}  cpu-only" in page and f" knowngood:{cell} " in page


def test_the_tutorial_shows_what_import_and_plan_print(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    shown = dict(re.findall(r"```console\n\$ knowngood (.*?)\n(.*?)```", page, re.DOTALL))
    folder = shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial")
    assert knowngood(folder, "import", ".", "-o", "matrix.toml") == shown["import . -o matrix.toml"]
    with (folder / "matrix.toml").open("a") as matrix:
        matrix.write(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert knowngood(folder, "plan") == shown["plan"]


def test_help_shows_the_whole_first_sentence_of_every_command():
    printed = " ".join(knowngood(ROOT, "--help").split())
    for name in COMMANDS:
        words = " ".join(cli.get_command(click.Context(cli), name).help.split())
        assert f" {name} {re.match(r'.*?[.](?= |$)', words)[0]}" in printed


def test_help_imports_no_command():
    code = "import sys\nfrom knowngood.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    assert "knowngood.cli" in done.stdout.split()
    assert not [word for word in done.stdout.split() if word.startswith("knowngood.cli.")]

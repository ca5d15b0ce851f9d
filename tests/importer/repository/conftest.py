import pytest
import tomli

from evidence.conftest import knowngood  # noqa: F401
from importer.repository.checkouts import fill, git
from knowngood.importer.repository.matrix import import_repository


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "net"


@pytest.fixture
def found(folder):
    """Imports a repository of these files, committed on that day."""

    def make(files, day="2023-06-01", pypi_builds=False, links=(), gpu=None):
        fill(folder, files)
        if day:
            git(folder, "init")
            git(folder, "add", ".")
            for path in links:
                (folder / path).mkdir(parents=True)
                git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'a1' * 20},{path}")
            git(folder, "commit", "-m", "first", day=day)
        matrix = import_repository(folder, pypi_builds=pypi_builds, gpu=gpu)
        assert matrix.cell.status == "possible"
        return matrix

    return make


@pytest.fixture
def imported(found):
    """The keys of the file and of its block, and the notes."""

    def make(*arguments, **options):
        made = found(*arguments, **options)
        matrix = tomli.loads(made.text)
        return matrix | matrix["matrix"][0], "\n".join(made.notes)

    return make

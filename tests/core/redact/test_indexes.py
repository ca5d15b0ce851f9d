"""An index with a token in its path refuses or fails, and the token is in no byte that is written."""

import os
import shutil
import subprocess
import sys

import pytest

from containers import output_of
from indexes import Index
from knowngood.backends.building import debian
from knowngood.core import net, redact
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault
from knowngood.core.model import Indexes
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Pin
from publish.samples import snapshot
from tiny import Tiny

# Not /t/TOKEN, which rattler masks by itself. Only its place says that "quartz" is private.
PREFIX = "/Opal7%2Bx_9=/quartz"
STATUSES = [401, 403, 404, 500]
# The command line, without its pauses between tries.
KNOWNGOOD = "from knowngood import cli; from knowngood.core import net; net.BACK_OFF = (); cli.main()"


def leaks(*texts, folder=None):
    texts += tuple(data.decode() for data in snapshot(folder).values() if data) if folder else ()
    return [line for text in texts for line in text.splitlines() if "Opal7" in line or "quartz" in line]


@pytest.fixture
def private():
    index = Index()
    index.prefix = PREFIX
    yield index
    index.close()


@pytest.mark.slow
@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("role", ["pypi", "torch", "conda", "openmmlab"])
def test_a_lock_names_the_index_by_its_role(tmp_path, private, role, status):
    project = Tiny(tmp_path)
    mmcv = 'mmcv = "2.1.0"\nmmcv_ops = "prebuilt"' if role == "openmmlab" else ""
    project.matrix(project.release(), more=mmcv)
    project.index.link("pypi/mmcv/", "mmcv-2.1.0.tar.gz", "/files/mmcv-2.1.0.tar.gz", "0" * 64)
    private.mishap = lambda path: status
    env = project.environment() | {f"KNOWNGOOD_{role.upper()}_INDEX": private.url(role)}

    def run(*arguments):
        command = [sys.executable, "-c", KNOWNGOOD, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.stdout + done.stderr

    try:
        said = run("render") + run("publish", "--out", "site")
    finally:
        project.index.close()
    (result,) = project.results()
    assert private.requests and (tmp_path / "site/table.json").exists(), said
    assert leaks(said, folder=tmp_path) == []
    if status == 404 and role in ("torch", "openmmlab"):
        assert result.problem.status == "failed" and " has no " in result.problem.reason
    else:
        assert result.problem.status == "error"
        assert result.problem.reason.startswith(f"the {role} index")
        assert ("refused the credentials" in result.problem.reason) is (status in (401, 403))


@pytest.mark.parametrize("status", [401, 403, 404])
def test_doctor_names_each_index_of_the_matrix_file_by_its_role(tmp_path, private, status):
    roles = ("pypi", "torch", "conda", "openmmlab")
    urls = "".join(f'{role} = "{private.url(role)}"\n' for role in roles)
    (tmp_path / "matrix.toml").write_text(f'[matrix]\ntorch = "2.1.2"\n[indexes]\n{urls}')
    private.mishap = lambda path: status
    env = {name: value for name, value in os.environ.items() if not name.endswith("_INDEX")}
    command = [sys.executable, "-m", "knowngood", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 3 and leaks(done.stdout, done.stderr) == []
    assert [role for role in roles if f"the {role} index" not in done.stdout] == []


@pytest.mark.parametrize("status", [*STATUSES, "down"])
def test_making_the_base_image_names_the_mirror_by_its_role(tmp_path, private, status, monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", ())
    private.mishap = lambda path: status
    if status == "down":
        private.close()
    with pytest.raises(HostError, match=r"^the debian index") as caught:
        debian.write_unconfigured_root(private.url("debian"), tmp_path / "root.tar")
    assert leaks(caught.value.message, caught.value.excerpt) == []


@pytest.mark.parametrize("status", [401, 403, 404])
def test_installing_conda_packages_writes_no_token(tmp_path, private, status, monkeypatch):
    """The same script installs Python in a build."""
    monkeypatch.setattr(net, "BACK_OFF", ())
    monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path))
    private.mishap = lambda path: status
    pin = Pin("python", "absent", "1.0", "conda-forge:linux-64", "absent-1.0-0.conda", "0" * 64)
    with pytest.raises(HostError) as caught:
        conda.install_on_host([pin], private.url("conda"))
    error = caught.value
    assert private.requests and leaks(error.message, error.excerpt) == []
    if status != 404:
        assert error.message == "the conda index refused the credentials", error.excerpt
        assert not isinstance(error, net.Transient)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("tool", ["apt", "pip"])
def test_what_the_tools_of_a_build_print_is_hidden(tmp_path, private, tool, status, missing):
    """A build would find apt's and pip's steps in its cache, so the host's own are run."""
    private.mishap = lambda path: status
    url = private.url("index")
    if tool == "pip":
        redact.learn(Indexes(pypi=url))
        command = [
            sys.executable,
            "-m",
            "pip",
            "--isolated",
            "download",
            "-vv",
            "--retries=1",
            "-i",
            url,
            "six",
        ]
        command += ["--no-cache-dir", "--disable-pip-version-check"]
    else:
        if not shutil.which("apt-get"):
            missing("no apt-get on this host")
        redact.learn(Indexes(debian=url))
        (tmp_path / "sources.list").write_text(f"deb {url} bookworm main\n")
        (tmp_path / "lists/partial").mkdir(parents=True)
        (tmp_path / "apt.conf").write_text(
            f'Dir "{tmp_path}"; Dir::Etc "."; Dir::State "."; Acquire::Retries "0";'
        )
        command = ["apt-get", "update"]
    env = os.environ | {"APT_CONFIG": str(tmp_path / "apt.conf")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    hidden = "".join(map(redact.hide, printed.splitlines(keepends=True)))
    assert leaks(printed) and leaks(hidden) == []
    if status in (401, 403):
        assert host_fault(hidden, "").message.endswith("index refused the credentials")


def test_a_build_that_is_refused_writes_no_token(tiny, client):
    tiny.index.prefix = PREFIX
    for entry in (entry for entries in tiny.index.pages.values() for entry in entries):
        entry["url"] = PREFIX + entry["url"]
    tiny.matrix(tiny.release())
    runs = [tiny.run("render")]
    tiny.index.mishap = lambda path: 401 if path.startswith("/files/torch") else None
    runs += [tiny.run("build", status=3), tiny.run("publish", "--out", "site")]
    (refused,) = tiny.results("build")
    assert "index refused the credentials" in refused.problem.reason
    assert "index]/" in (tiny.folder / "results" / refused.log).read_text()

    tiny.index.mishap = lambda path: None
    runs.append(tiny.run("build"))
    assert leaks(*(run.stdout + run.stderr for run in runs), folder=tiny.folder) == []
    search = "grep -rl Opal7 /etc /home /opt /root /run /tmp /var; echo searched"
    assert output_of(client, runs[-1].stdout.strip(), "sh", "-c", search) == b"searched\n"

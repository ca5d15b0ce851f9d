"""Images that knowngood did not build, as rows. Their Python is real, and their torch and suite stand in."""

import hashlib
import io
import json
import subprocess
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from backends.places import SUITE
from knowngood.backends.docker.lookup import look_up
from knowngood.backends.oci import as_existing
from knowngood.core.errors import HostError, NotRunnable
from knowngood.recipe.lock import conda
from registry import PASSWORD, USER, forget, start_registry  # noqa: F401
from runtimes import on_path
from tiny import NO_ENGINE, tiny_project

CONDA, VENV = "/opt/conda/envs/train", "/opt/venv"
ENTRY = f'#!/bin/sh\necho Welcome\nexport PATH={VENV}/bin:$PATH PYTHONPATH=/app\nexec "$@"\n'
CHECK = """
[smoke]
levels = ["cpu"]
[[smoke.check]]
name = "own"
command = ["python", "-c", "import os, teamlib, torch; print('it has', os.environ['TEAM_TOKEN'])"]
[[smoke.check]]
name = "unit"
pytest = "."
files = ["."]
required = false
"""


def with_torch(prefix, version):
    files = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}'\ncuda = None\n",
        **SUITE,
    }
    return {f"{prefix}/lib/python3.10/site-packages/{name}": text for name, text in files.items()}


@pytest.fixture(scope="module")
def images(client, base_image):
    """Gives a name to each kind of image, by its kind."""
    repository, made = f"team-{uuid.uuid4().hex[:8]}/train", []

    def commit(kind, parent, *changes, files=None, fill=lambda tar: None):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            fill(tar)
            for name, text in (files or {}).items():
                entry = tarfile.TarInfo(name.lstrip("/"))
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        container = client.api.create_container(parent, ["true"])["Id"]
        client.api.put_archive(container, "/", archive.getvalue())
        made.append(client.api.commit(container, repository, kind, changes=list(changes))["Id"])
        client.api.remove_container(container)
        return f"{repository}:{kind}"

    def pythons(tar):
        prefix = conda.install_on_host(conda.solve(("python 3.10.*",), "python", None), None)
        for name in (
            "bin/python3.10",
            "bin/python",
            "lib/python3.10",
            *(f"lib/{it.name}" for it in prefix.glob("lib/*.so*")),
        ):
            tar.add(prefix / name, f"{CONDA[1:]}/{name}")
        link = tarfile.TarInfo(f"{VENV[1:]}/bin/python")
        link.type, link.linkname = tarfile.SYMTYPE, f"{CONDA}/bin/python"
        tar.addfile(link)

    files = {f"{VENV}/pyvenv.cfg": f"home = {CONDA}/bin\n", "/app/teamlib.py": "", "/app/entry.sh": ENTRY}
    bare = commit("bare", base_image, "ENV PYTHONPATH=/app TEAM_TOKEN=zebra-quilt", files=files, fill=pythons)
    on_path = f"ENV PATH={CONDA}/bin:/usr/bin:/bin"
    commit("conda", bare, on_path, files=with_torch(CONDA, "2.1.2"))
    commit("venv", bare, "USER 1234", files=with_torch(VENV, "2.2.2"))
    # Its entry point chooses the venv, although the Python on PATH has a torch too.
    starts = ("WORKDIR /app", 'ENTRYPOINT ["./entry.sh"]', "ENV PYTHONPATH=")
    commit("entry", f"{repository}:conda", *starts, files=with_torch(VENV, "2.3.1"))
    commit("absolute", f"{repository}:entry", 'ENTRYPOINT ["/app/entry.sh"]')  # A SIF file has no WORKDIR.
    commit("both", f"{repository}:venv", files=with_torch(CONDA, "2.1.2"))
    commit("no-torch", bare, on_path)
    commit("root", f"{repository}:conda", f"ENV PATH=/root/miniconda3/bin:{CONDA}/bin")
    commit("no-python", base_image)
    yield lambda kind: f"{repository}:{kind}"
    for image in reversed(made):
        forget(client, image)


@pytest.fixture
def project(tmp_path):
    with tiny_project(tmp_path) as made:
        made.name = lambda *names, more="": (tmp_path / "matrix.toml").write_text(
            f"[[matrix]]\nimage = {json.dumps(names)}\n{more}\n{CHECK}"
        )
        yield made


def outcomes(project):
    """Also sees that no log holds the image's secret, which the check prints."""
    logs = "".join(log.read_text() for log in project.folder.rglob("*.log"))
    assert "it has" in logs and "zebra" not in logs
    return [(row["torch"], row["status"]) for row in project.rows()]


def test_each_image_is_a_row_with_the_python_that_it_would_run(project, images):
    kinds = ("conda", "venv", "entry", "both", "no-torch", "no-python", "absent", "root")
    project.name(*map(images, kinds))
    project.run("run", status=3)
    conda, venv, entry, both, no_torch, no_python, absent, root = rows = project.rows()
    assert [(row["torch"], row["status"], row["interpreter"]) for row in rows[:3]] == [
        ("2.1.2", "passed", f"{CONDA}/bin/python"),
        ("2.2.2", "passed", f"{VENV}/bin/python"),
        ("2.3.1", "passed", f"{VENV}/bin/python"),
    ]
    assert "has no pytest" in next(it["detail"] for it in conda["checks"] if it["name"] == "unit")
    assert conda["notes"] == entry["notes"] == [] and "does not put on PATH" in venv["notes"][0]
    assert [row["status"] for row in rows[3:]] == ["not-run", "failed", "failed", "error", "not-run"]
    assert "/root/miniconda3" in root["reason"]
    assert CONDA in both["reason"] and VENV in both["reason"] and "cannot be pulled" in absent["reason"]
    assert "no Python with torch" in no_torch["reason"] and "no module named torch" in no_torch["excerpt"]
    assert "no Python in the image" in no_python["reason"]
    assert project.run("pick").stdout.strip() == entry["image"]
    code = "import teamlib, torch.version as it; print(it.__version__)"
    assert project.run("shell", "--", "python", "-c", code).stdout == "Welcome\n2.3.1\n"

    project.name(images("both"), more=f'interpreter = "{CONDA}/bin/python"')
    project.run("run")
    assert outcomes(project) == [("2.1.2", "passed")]


def test_a_pass_belongs_to_the_digest_and_the_image_to_its_owner(project, images, client):
    def move_to(kind):
        client.api.tag(images(kind), *images("latest").split(":"))
        return client.api.inspect_image(images(kind))["Id"]

    first = move_to("conda")
    project.name(images("latest"))
    project.run("run", "--drop", "--registry", "127.0.0.1:1/never")
    recorded = project.results()
    project.run("run")
    assert project.results() == recorded and project.run("pick").stdout.strip() == first
    assert sorted(client.api.inspect_image(first)["RepoTags"]) == [images("conda"), images("latest")]

    move_to("no-torch")
    assert outcomes(project) == [("unknown", "stale")]
    assert "no longer the image that was tested" in project.run("pick", status=1).stderr
    project.run("run")
    project.env |= NO_ENGINE  # As on a host that only has the results.
    assert outcomes(project) == [("unknown", "failed")]
    project.env.clear()

    move_to("conda")
    project.run("run")
    assert outcomes(project) == [("2.1.2", "passed")]
    assert [it for it in project.results("smoke") if it.attempts] == [it for it in recorded if it.attempts]


def test_under_podman(project, images, podman):
    project.env |= podman
    names = [images("venv"), images("entry")]
    with subprocess.Popen(["docker", "save", *names], stdout=subprocess.PIPE) as saved:
        subprocess.run(["podman", "load", "-q"], stdin=saved.stdout, env=project.environment(), check=True)
    project.env |= NO_ENGINE
    try:
        project.name(*names)
        project.run("run", "--backend=podman", "--drop")
        assert outcomes(project) == [("2.2.2", "passed"), ("2.3.1", "passed")]
    finally:
        subprocess.run(["podman", "rmi", *names], env=project.environment(), check=True)


def test_under_apptainer_from_a_registry_and_from_a_file(
    project,
    images,
    apptainer,
    client,
    start_registry,  # noqa: F811
    tmp_path_factory,
):
    name = f"{start_registry(password=True).repository()}:1"
    client.api.tag(images("absolute"), *name.rsplit(":", 1))
    assert "errorDetail" not in client.api.push(name, auth_config={"username": USER, "password": PASSWORD})
    cache = tmp_path_factory.mktemp("cache")
    project.env |= on_path(apptainer) | NO_ENGINE | {"KNOWNGOOD_PULL": "", "KNOWNGOOD_CACHE_DIR": str(cache)}
    project.name(name)
    assert "registry login" in project.run("run", "--backend=apptainer", status=3).stderr
    project.env |= {"APPTAINER_DOCKER_USERNAME": USER, "APPTAINER_DOCKER_PASSWORD": PASSWORD}
    project.run("run", "--backend=apptainer")
    (row,) = project.rows()
    assert (row["torch"], row["status"]) == ("2.3.1", "passed")
    attributes = client.api.inspect_image(name)
    assert row["image"] in attributes["RepoDigests"]
    assert row["evidence"][0]["content"] == as_existing(name, attributes).image.content

    (converted,) = cache.rglob("*.sif")
    own = converted.rename(project.folder / "train.sif")
    project.name("train.sif")
    project.run("run", "--backend=apptainer")
    assert outcomes(project) == [("2.3.1", "passed")]
    picked = json.loads(project.run("pick", "--json").stdout)
    assert picked["run"][-3:] == [picked["image"], "/app/entry.sh", "python"]
    assert picked["image"] == str(*cache.rglob("*.sif"))
    own.chmod(0o644)
    own.write_text("another image")
    assert outcomes(project) == [("unknown", "stale")]


def test_a_registry_that_wants_a_token_gives_the_image_for_x86_64(monkeypatch, tmp_path):
    pages = {"/token?service=here&scope=repository%3Atrain%3Apull": b'{"token": "let-in"}'}

    def add(kind, document):
        data = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        pages[f"/v2/train/{kind}/{digest}"] = pages["/v2/train/manifests/latest"] = data
        return {"digest": digest}

    def built_for(processor):
        config = {"architecture": processor, "config": {"User": processor}, "rootfs": {"diff_ids": []}}
        return add("manifests", {"config": add("blobs", config)}) | {"platform": {"architecture": processor}}

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            is_let_in = self.path.startswith("/token") or self.headers["Authorization"] == "Bearer let-in"
            self.send_response(401 if not is_let_in else 200 if self.path in pages else 404)
            realm = f'realm="http://{address}/token",service="here",scope="repository:train:pull"'
            self.send_header("WWW-Authenticate", f"Bearer {realm}")
            self.end_headers()
            self.wfile.write(pages.get(self.path, b"") if is_let_in else b"")

    index = add("manifests", {"manifests": [built_for("arm64"), built_for("amd64")]})
    monkeypatch.delenv("KNOWNGOOD_PULL")
    monkeypatch.setenv("HOME", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            found = look_up(f"{address}/train")
            assert (found.user, found.image.pushed) == ("amd64", f"{address}/train@{index['digest']}")
            assert look_up(f"{address}/train:old@{index['digest']}") == found
            with pytest.raises(HostError, match="cannot be read from its registry"):
                look_up(f"{address}/train:absent")
        finally:
            server.shutdown()


def test_an_image_for_arm_is_not_blamed():
    with pytest.raises(NotRunnable, match="Arm hosts are not supported"):
        as_existing("team/train", {"Architecture": "arm64"})


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["render"], 0, "has no lock"),
        (["build"], 0, "nothing to build"),
        (["wheel", "--out", "wheels"], 1, "no wheel is compiled"),
        (["run", "--backend", "folder"], 0, "needs --backend docker, podman or apptainer"),
        (["fix"], 2, "existing image are fixed"),
        (["find"], 2, "existing image are fixed"),
        (["bisect", "torch", "2.0.1", "2.1.2", "--check", "own"], 2, "existing image are fixed"),
        (["pick", "--format", "pylock"], 2, "has no lock"),
    ],
)
def test_a_command_that_has_no_use_for_one_says_so(project, arguments, status, said):
    project.env |= NO_ENGINE
    project.name("team/train:2025")
    done = project.run(*arguments, status=status)
    assert said in done.stdout + done.stderr

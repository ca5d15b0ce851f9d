import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import knowngood_smoke

INSIDE = Path(__file__).parent / "inside"


@dataclass
class Ended:
    code: int
    out: str
    log: str

    @property
    def report(self):
        assert self.out.count("\n") == 1, self.out + self.log[-5000:]
        return json.loads(self.out)

    def ranks(self, name):
        return next(check["ranks"] for check in self.report["checks"] if check["name"] == name)

    def statuses(self, name):
        return [rank["status"] for rank in self.ranks(name)]


class Box:
    """A container as knowngood makes them: not root, read-only, with no network."""

    def __init__(self, container):
        self.container = container

    def shell(self, *command, **env):
        code, (out, log) = self.container.exec_run(list(command), environment=env, demux=True)
        return Ended(code, (out or b"").decode(), (log or b"").decode(errors="replace"))

    def suite(self, level, *options, only=(), **env):
        options = [*options, *(f"--only={name}" for name in only)]
        return self.shell("python", "-m", "knowngood_smoke", "--level", level, "--json", *options, **env)

    def leftovers(self):
        """Processes other than the container's own two, and the suite's scratch folders."""
        script = (
            'for p in /proc/[0-9]*; do [ "$p" = /proc/$$ ] || cat $p/comm; done; ls /tmp | grep knowngood-'
        )
        return sorted(set(self.shell("sh", "-c", script).out.split()) - {"docker-init", "tail"})


@pytest.fixture(scope="module")
def make_box(client, torch_image):
    """The containers end with the module: while they exist, `docker system df` takes a minute on 20.10."""
    containers = []

    def make(mounts=(), network_mode="none", **options):
        mounts = {
            Path(knowngood_smoke.__file__).parent: "/suite/knowngood_smoke",
            INSIDE: "/inside",
            **dict(mounts),
        }
        container = client.containers.create(
            torch_image,
            ["tail", "-f", "/dev/null"],
            user="knowngood",
            init=True,
            read_only=True,
            network_mode=network_mode,
            cap_drop=["ALL"],
            tmpfs={"/tmp": "exec,mode=1777,size=64m", "/home/knowngood": "uid=1000"},
            volumes={str(source): {"bind": target, "mode": "ro"} for source, target in mounts.items()},
            environment={"PYTHONPATH": "/suite:/inside"},
            **options,
        )
        containers.append(container)
        container.start()
        return Box(container)

    yield make
    for container in containers:
        container.remove(force=True)


@pytest.fixture(scope="module")
def box(make_box):
    return make_box()


@pytest.fixture
def on_host():
    """Runs the suite with this interpreter, which has no torch."""

    def run(*options):
        done = subprocess.run(
            [sys.executable, "-m", "knowngood_smoke", *options], capture_output=True, text=True
        )
        return Ended(done.returncode, done.stdout, done.stderr)

    return run

"""`run --ray` on a real cluster, engine and registry. The images are tiny, and the GPUs are made up."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from indexes import wheel
from knowngood.backends.docker.client import inspect_image
from knowngood.backends.docker.images.buildx import ensure_buildx
from knowngood.backends.docker.images.engine import store_of
from knowngood.core.model import Indexes
from ray_cluster import ADDRESS, HEAD, OTHER, QUIET, Cluster
from registry import start_registry
from relay import Relay
from tiny import finish, tiny, wait_for  # noqa: F401

# One cell and one registry for all the tests, so that its layers are built and sent only once.
CELL = "py3.10-torch1.11.0-cu113-notorchvision"
MATRIX = '[matrix]\npython = "3.10"\ntorch = "1.11.0"\ntorchvision = "none"\ncuda = "11.3"\n'
start_shared_registry = pytest.fixture(scope="module")(start_registry.__wrapped__)

A100, V100 = "NVIDIA A100-SXM4-80GB", "Tesla V100-SXM2-16GB"
# Each node keeps its first GPU from Ray.
GPUS = {
    HEAD: [("Tesla T4", "7.5"), (A100, "8.0"), (A100, "8.0")],
    OTHER: [("Tesla T4", "7.5"), (V100, "7.0"), (A100, "8.0")],
}
NVIDIA_SMI = """#!/bin/sh
case "$1" in
*driver_version*) cut -d, -f1,2,3 "$0.csv" ;;
*compute_cap) cut -d, -f1,4 "$0.csv" ;;
esac
"""


def start_node(cluster, address):
    tools = cluster.folder / f"bin-{address}"
    tools.mkdir(exist_ok=True)
    rows = (f"GPU-{uuid.uuid4()}, 535.104.05, {name}, {sm}\n" for name, sm in GPUS[address])
    (tools / "nvidia-smi.csv").write_text("".join(rows))
    for name in ("nvidia-smi", "nvidia-container-runtime-hook"):
        (tools / name).write_text(NVIDIA_SMI)
        (tools / name).chmod(0o755)
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "1,2"}
    if address == OTHER:
        env["DOCKER_HOST"] = f"unix://{cluster.folder}/engine"
    cluster.start(address, 2, env)


@pytest.fixture(scope="module")
def cluster(base_image, missing, tmp_path_factory):
    if not importlib.util.find_spec("ray") or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        missing("a cluster needs ray, and Debian's util-linux and iproute2")
    ensure_buildx(Indexes())  # The nodes cannot download it.
    made = Cluster(tmp_path_factory.mktemp("driver"))
    try:
        if not made.is_isolated:
            missing("a network namespace needs root")
        yield made
    finally:
        made.close()


def remove_image(client):
    for tags in store_of(client).own_images():
        if any(tag.startswith(f"knowngood:{CELL}") for tag in tags):
            store_of(client).untag(tags)


@pytest.fixture(scope="module")
def registry(start_shared_registry, client):
    yield start_shared_registry()
    remove_image(client)


class Driver:
    def __init__(self, cluster, project, server):
        self.cluster, self.project, self.registry = cluster, project, server
        project.folder = Path(tempfile.mkdtemp(dir=cluster.hidden))
        self.name = uuid.uuid4().hex
        self.rows, self.results = project.rows, project.results

    def write(self, *levels, smoke=""):
        """Writes the matrix and locks it, which takes a network that the cluster lacks."""
        suite = (Path(__file__).parents[1] / "stand_in_suite.py").read_text()
        files = {"torch/__init__.py": "", "sitecustomize.py": suite}
        self.project.index.add("torch/cu113/torch/", *wheel("torch", "1.11.0+cu113", files))
        (self.project.folder / "matrix.toml").write_text(f"{MATRIX}[smoke]\nlevels = {list(levels)}\n{smoke}")
        self.project.run("render")

    def tags(self):
        return self.registry.tags(self.name)

    def start(self, *more):
        command = ["-m", "knowngood", "run", "--ray", ADDRESS]
        command += ["--registry", self.registry.repository(self.name)]
        process = subprocess.Popen(
            self.cluster.inside(sys.executable, *command, *more),
            cwd=self.project.folder,
            env=self.project.environment() | QUIET,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.project.started.append(process)
        return process

    def run(self, *more, status=0):
        return finish(self.start(*more), status)

    def log(self, result):
        return (self.project.folder / "results" / result.log).read_text()

    def logs(self, level):
        return [log.read_text() for log in self.project.folder.glob(f"results/logs/*/*Z-{level}.log")]

    def containers(self, client):
        images = {result.image.id for result in self.results("build") if result.image}
        return [each for each in client.api.containers(all=True) if each["ImageID"] in images]


@pytest.fixture
def relay(cluster):
    """The second node's way to the engine."""
    made = Relay(cluster.folder / "engine")
    yield made
    made.cut()
    (cluster.folder / "engine").unlink()


@pytest.fixture
def driver(cluster, tiny, registry, relay):  # noqa: F811
    for address in GPUS:
        if address not in cluster.nodes:
            start_node(cluster, address)
    return Driver(cluster, tiny, registry)


def test_each_kind_of_gpu_gets_one_test_on_a_node_that_has_it(driver):
    driver.write("gpu", "multi-gpu", "multi-node-gpu")
    driver.run()

    tested = {(result.level, result.host.gpu): result for result in driver.results("smoke")}
    assert len(tested) == len(driver.results("smoke")) == 6
    places = {key: driver.log(result).splitlines()[0] for key, result in tested.items() if result.log}
    assert sorted(places.pop(("multi-node-gpu", A100))[3:].split(", ")) == [HEAD, OTHER]
    assert places == {
        ("gpu", A100): f"on {HEAD}",
        ("multi-gpu", A100): f"on {HEAD}",
        ("gpu", V100): f"on {OTHER}",
    }
    for result in tested.values():
        # The engine is asked for the made-up GPUs, and has none to give.
        assert ("NVIDIA runtime" if result.log else "needs 2 GPUs") in result.problem.reason
    assert driver.rows()[0]["status"] == "not-run"


def test_an_interrupt_leaves_no_container(driver, client):
    driver.write("multi-node-cpu", smoke='env = { TINY_SLEEP = "600" }')
    for number in (signal.SIGINT, signal.SIGTERM):
        met = "".join(driver.logs("multi-node-cpu")).count("met [0, 1]")
        process = driver.start()
        wait_for(lambda n=met: "".join(driver.logs("multi-node-cpu")).count("met [0, 1]") == n + 2, process)
        assert [each["State"] for each in driver.containers(client)].count("running") == 2
        began = time.monotonic()
        process.send_signal(number)
        finish(process, 130)
        assert time.monotonic() - began < 10
        assert not driver.containers(client)
    assert [result.stage for result in driver.results()] == ["build"]


@pytest.mark.parametrize("lost", ["engine", "node"])
def test_a_lost_nodes_work_is_done_again_elsewhere(driver, cluster, relay, client, lost):
    driver.write("multi-node-cpu", smoke='env = { TINY_SLEEP = "4" }')
    process = driver.start()
    wait_for(lambda: "".join(driver.logs("multi-node-cpu")).count("met [0, 1]") == 2, process)
    if lost == "engine":
        relay.cut()
    else:
        cluster.kill(OTHER)

    done = finish(process)
    assert f"the node {OTHER} is left out" in done.stderr and OTHER not in done.stdout
    (tested,) = driver.results("smoke")
    assert len(tested.attempts) == 1 and driver.rows()[0]["levels"]["multi-node-cpu"] == "passed"
    assert f"\non {HEAD}\n" in driver.log(tested).partition("a node was lost")[2]
    if lost == "engine":  # What it could not remove, the next run does.
        assert f"{OTHER} is left out: the Docker engine did not answer" in driver.run().stderr
    assert not driver.containers(client)


def test_an_image_is_built_once_and_travels_without_looking_verified(driver, client, tmp_path):
    own = '[[smoke.check]]\nname = "own"\ncommand = ["./check.sh"]\nfiles = ["check.sh"]'
    # Not beside the matrix file, which the nodes cannot see.
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a").write_text("from the data")
    own += f'\ndata = {{ set = "{tmp_path}/set" }}'
    (driver.project.folder / "hidden").mkdir()
    lacking = '\n[[smoke.check]]\nname = "lacking"\ncommand = ["true"]\ndata = { gone = "hidden" }'
    script = driver.project.folder / "check.sh"
    script.write_text("#!/bin/sh\necho said on the node\nexit 1\n")
    script.chmod(0o755)
    driver.write("multi-node-cpu", smoke=own + lacking)

    driver.run()
    (built,), (row,) = driver.results("build"), driver.rows()
    name = f"{row['id']}-{built.image.content[:12]}"
    assert row["status"] == "failed" and "own failed" in row["reason"]
    assert driver.tags() == [f"unverified-{name}"]
    assert not driver.results("push")
    assert "the data gone is missing: a node does not have it" in driver.log(driver.results("smoke")[0])
    matrix = driver.project.folder / "matrix.toml"
    matrix.write_text(matrix.read_text().replace(lacking, ""))

    # As on a node that has never seen it.
    remove_image(client)
    assert inspect_image(client, built.image.id) is None
    script.write_text('#!/bin/sh\necho said on the node\ncp set/a "$KNOWNGOOD_OUT"\n')
    driver.run()
    (row,), tested = driver.rows(), driver.results("smoke")[-1]
    assert (row["status"], row["image"]) == ("cpu-only", built.image.pushed)
    assert driver.results("build") == [built]
    assert driver.tags() == [CELL, name, f"unverified-{name}"]
    log = driver.log(tested)
    assert f"pulling {built.image.pushed}" in log
    assert f"on {HEAD}, {OTHER}\n" in log or f"on {OTHER}, {HEAD}\n" in log
    for node in ("[node 0]", "[node 1]"):
        assert f"{node} met [0, 1] by lo" in log and f"{node} said on the node" in log
    kept = driver.project.folder.glob("results/logs/*/*.out/own/**/a")
    assert {path.read_text() for path in kept} == {"from the data"}
    assert row["evidence"][0]["simulated"], "two nodes of Ray on one machine are not two machines"

    files = set(driver.project.folder.rglob("*"))
    assert row["id"] not in driver.run().stderr
    assert set(driver.project.folder.rglob("*")) == files
    assert not driver.containers(client)

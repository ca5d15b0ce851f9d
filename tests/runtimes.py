"""Real Apptainer, Podman and Slurm for the tests. Each fixture gives the variables that a command needs."""

import contextlib
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from installers import build_installers
from knowngood.backends.podman.engine import PodmanEngine
from knowngood.backends.store import ImageStore
from knowngood.recipe.lock import conda
from lanes import CACHE, engine_lane

ROOTLESS_USER = "knowngood-test"
"""Made by .ci/run."""

# runc, because crun refuses hybrid cgroups. The limits are ones that an unprivileged root may set.
_CONTAINERS = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "none"
[engine]
runtime = "runc"
"""
_STORAGE = """\
[storage]
driver = "overlay"
graphroot = "{folder}/graph"
runroot = "{folder}/run"
options.overlay.skip_mount_home = "true"
"""
_SLURM = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
PropagateResourceLimits=NONE
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
GresTypes=gpu
NodeName=DEFAULT CPUs=1 Gres=gpu:a100:2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002
PartitionName=gpu Nodes=n1,n2 Default=YES
PartitionName=single Nodes=n1,n2 MaxNodes=1
"""


@pytest.fixture(scope="session")
def apptainer():
    """The folder of conda-forge's build, to put on PATH."""
    pins = conda.solve(("apptainer 1.4.*",), "toolchain", None)
    return conda.install_on_host(pins, None) / "bin"


def _configured(folder):
    """The variables that make Podman keep everything in this folder."""
    (folder / "containers.conf").write_text(_CONTAINERS)
    (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
    return {
        "CONTAINERS_CONF": f"{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
    }


@contextlib.contextmanager
def _with_variables(env):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def podman(missing, pytestconfig):
    """The variables for a store of the tests' own. It is kept between runs, as Docker's steps are."""
    if os.geteuid() or not shutil.which("podman"):
        missing("Podman's tests need root and podman (apt-get install podman runc)")
    # Each lane has a store. It lies outside the lane's cache, as Podman refuses a path of over 50 characters.
    lane = engine_lane(pytestconfig)
    folder = CACHE / "tests" / (f"podman-{lane.removesuffix('-engine')}" if lane else "podman")
    folder.mkdir(parents=True, exist_ok=True)
    env = _configured(folder)
    with _with_variables(env):
        build_installers(PodmanEngine())
    return env


@pytest.fixture(scope="session")
def rootless(podman, missing):
    """The words that run a command as an ordinary user, and the variables for that user's Podman."""
    if (
        os.geteuid()
        or not shutil.which("newuidmap")
        or ROOTLESS_USER not in {it.pw_name for it in pwd.getpwall()}
    ):
        missing(f"rootless Podman's tests need root, uidmap and a user {ROOTLESS_USER}")
    # The one capability lets that user read this checkout and its Python, wherever they lie.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = ["setpriv", f"--reuid={ROOTLESS_USER}", f"--regid={ROOTLESS_USER}", "--init-groups", *reading]
    folder = Path(tempfile.mkdtemp(prefix="kg-"))
    shutil.chown(folder, ROOTLESS_USER, ROOTLESS_USER)
    env = _configured(folder) | {"KNOWNGOOD_CACHE_DIR": f"{folder}/cache"}
    env |= {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    # The steps that every cell starts from are copied from root's store, which is quicker than building them.
    with _with_variables(podman):
        store = ImageStore(PodmanEngine())
        every = {*store.own_steps(), *(tag for own in store.own_images() for tag in own)}
        tags = [tag for tag in every if re.search(":(bookworm|tools-|system-|python-)", tag)]
        subprocess.run(["podman", "save", "--quiet", "-m", f"--output={folder}/steps", *tags], check=True)
    (folder / "steps").chmod(0o644)
    load = [*as_user, "podman", "load", "--quiet", f"--input={folder}/steps"]
    subprocess.run(load, env=os.environ | env, check=True, cwd="/")
    yield as_user, env
    # This ends the process in which Podman keeps the user's namespace.
    subprocess.run([*as_user, "podman", "system", "migrate"], env=os.environ | env, check=True, cwd="/")
    shutil.rmtree(folder)


@dataclass
class Slurm:
    """Two nodes, each with two GPUs that are only device files, in a network that holds nothing else."""

    folder: Path

    @property
    def programs(self):
        """The folder to put on PATH. Its commands enter the cluster's network, and note each call."""
        return self.folder / "bin"

    def run(self, program, *arguments):
        return subprocess.check_output([self.programs / program, *arguments], text=True)

    def jobs(self, states="PENDING,RUNNING"):
        return self.run("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def calls(self, program):
        return (self.folder / "calls").read_text().split().count(program)


@pytest.fixture(scope="session")
def slurm(missing):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        missing("Slurm's tests need root (apt-get install slurmctld slurmd slurm-client munge)")
    folder, network, daemons = Path(tempfile.mkdtemp(prefix="kg-")), f"kg-{uuid.uuid4().hex[:8]}", []
    folder.chmod(0o755)
    cluster = Slurm(folder)
    inside = ["env", f"SLURM_CONF={folder}/slurm.conf", "nsenter", f"--net=/run/netns/{network}"]
    (folder / "slurm.conf").write_text(
        _SLURM.format(folder=folder, host=socket.gethostname().partition(".")[0])
    )
    (folder / "gres.conf").write_text(f"Name=gpu Type=a100 File={folder}/gpu[0-1]\n")
    for number in (0, 1):
        os.mknod(folder / f"gpu{number}", 0o20666, os.makedev(1, 3))
    cluster.programs.mkdir()
    for name in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
        command = shlex.join([*inside, shutil.which(name)])
        (cluster.programs / name).write_text(
            f'#!/bin/sh\necho {name} >> {folder}/calls\nexec {command} "$@"\n'
        )
        (cluster.programs / name).chmod(0o755)

    def start(*command):
        with (folder / "log").open("a") as log:
            daemons.append(subprocess.Popen(command, stdout=log, stderr=log))

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)

    subprocess.run(["ip", "netns", "add", network], check=True)
    try:
        subprocess.run(["ip", "-n", network, "link", "set", "lo", "up"], check=True)
        # glibc resolves no name at all on a host whose only address is 127.0.0.1.
        subprocess.run(["ip", "-n", network, "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start(*inside, "slurmctld", "-D")
        for node in ("n1", "n2"):
            (folder / f"spool-{node}").mkdir()
            start(*inside, "slurmd", "-D", "-N", node)
        wait_until(lambda: cluster.run("sinfo", "-h", "-p", "gpu", "-t", "idle", "-o", "%D").strip() == "2")
        yield cluster
        cluster.run("scancel", "--user=root")
        wait_until(lambda: not cluster.jobs("RUNNING,COMPLETING"))
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        subprocess.run(["ip", "netns", "delete", network], check=True)
        shutil.rmtree(folder)


def on_path(*folders):
    return {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}

"""Real Apptainer, Podman and Slurm for the tests. Each fixture gives the variables that a command needs."""

import os
import pwd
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

from knowngood.core.files import cache_dir
from knowngood.recipe.lock import conda

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
ROOTLESS_USER = "knowngood-test"
"""Made by .ci/run."""

# runc, because crun refuses hybrid cgroups. The limits are ones that an unprivileged root may set.
_CONTAINERS = (
    '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n[engine]\nruntime = "runc"\n'
)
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
NodeName=DEFAULT NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1 Gres=gpu:a100:2
NodeName=n1 Port=17001
NodeName=n2 Port=17002
PartitionName=gpu Nodes=n1,n2 Default=YES
PartitionName=single Nodes=n1,n2 MaxNodes=1
"""


@pytest.fixture(scope="session")
def apptainer():
    """The folder of conda-forge's build, to put on PATH."""
    pins = conda.solve(("apptainer 1.4.*",), "toolchain", None)
    return conda.install_on_host(pins, None) / "bin"


def _podman_store(folder, client, base_image, as_user=()):
    """A store of its own that holds the base image, so that nothing is pulled or bootstrapped."""
    (folder / "containers.conf").write_text(_CONTAINERS)
    env = {"CONTAINERS_CONF": str(folder / "containers.conf")}
    if as_user:
        env |= {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "KNOWNGOOD_CACHE_DIR": f"{folder}/cache"}
    else:
        storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
        (folder / "storage.conf").write_text(storage)
        env["CONTAINERS_STORAGE_CONF"] = str(folder / "storage.conf")
    archive = b"".join(client.images.get(base_image).save(named=True))
    subprocess.run(
        [*as_user, "podman", "load", "--quiet"], input=archive, env=os.environ | env, check=True, cwd="/"
    )
    return env | {"KNOWNGOOD_BASE_IMAGE": base_image}


@pytest.fixture(scope="session")
def podman(client, base_image, missing):
    if os.geteuid() or not shutil.which("podman"):
        missing("Podman's tests need root and podman (apt-get install podman runc)")
    # Kept between runs, as the engine's steps are. Its path must be short.
    return _podman_store(cache_dir("tests", "podman"), client, base_image)


@pytest.fixture(scope="session")
def rootless(client, base_image, missing):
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
    env = _podman_store(folder, client, base_image, as_user)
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

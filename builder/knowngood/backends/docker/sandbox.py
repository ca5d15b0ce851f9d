"""A node's container: the flags of ``launch.py`` in the SDK's words, and a test's isolation."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import docker
from docker.types import DeviceRequest, Ulimit
from msgspec import Struct
from msgspec.structs import replace

from knowngood.backends import launch, nodes
from knowngood.backends.docker import containers, jit_cache
from knowngood.backends.docker.client import engine_info, inspect_image
from knowngood.backends.launch import HOME, USER, Caller, Mount
from knowngood.core.errors import HostError
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import MOUNT, SUITE, Job, Node
from knowngood.trials.output import Capture, NodeOutput

MEMORY_SHARE = 0.9
"""Of the engine's memory. A limit makes the kernel kill inside the container, where it can be seen."""

_SCRATCH = "rw,exec,nosuid,nodev,size=8g"

_memlock_refused: set[str] = set()
"""Engines that cannot raise their own limit on locked memory, as rootless ones cannot."""


class Account(Struct, frozen=True):
    user: str
    name: str
    home: str
    scratch_home: str | None
    """Options for a tmpfs over the home. ``None`` keeps the image's, where its packages may be."""
    passwd: bytes | None = None
    """The content for ``/etc/passwd``, if the image's own lacks the user."""


def choose_account(configured: str, passwd: bytes) -> Account:
    """The image's own user unless that is root, and always one with a name: torch.compile looks it up."""
    lines = passwd.decode(errors="replace").splitlines()
    rows = [row for line in lines if len(row := line.split(":")) == 7 and row[2].isdecimal()]
    wanted = configured.partition(":")[0]
    for name, _, uid, gid, _, home, _ in rows:
        if wanted in (name, uid) and int(uid):
            if name != USER and home.startswith(("/home/", "/opt/")):
                return Account(configured, name, home, None)
            return Account(configured, name, HOME, f"{_SCRATCH},uid={uid},gid={gid}")
    if wanted.isdecimal() and int(wanted):
        number = int(wanted)
    else:
        for name, _, uid, gid, *_ in rows:
            if name == USER and int(uid):
                return Account(USER, USER, HOME, f"{_SCRATCH},uid={uid},gid={gid}")
        taken = {int(row[2]) for row in rows}
        number = next(each for each in range(1000, 65534) if each not in taken)
    return _new_account(number, number, lines)


def callers_account(user: Caller, passwd: bytes) -> Account:
    """For a job with mounts, whose files may be readable by their owner alone."""
    lines = passwd.decode(errors="replace").splitlines()
    account = _new_account(user.uid, user.gid, lines)
    has_name = any(line.split(":")[2:3] == [str(user.uid)] for line in lines)
    return replace(account, passwd=None) if has_name else account


def _new_account(uid: int, gid: int, passwd: Sequence[str]) -> Account:
    lines = [
        *(line for line in passwd if not line.startswith(f"{USER}:")),
        f"{USER}:x:{uid}:{gid}::{HOME}:/bin/sh\n",
    ]
    return Account(f"{uid}:{gid}", USER, HOME, f"{_SCRATCH},uid={uid},gid={gid}", "\n".join(lines).encode())


def environment(
    node: Node, account: Account, image: Sequence[str], extra: Mapping[str, str]
) -> dict[str, str]:
    """The container's variables. The user's cannot override those that choose the suite and the GPUs."""
    inherited = dict(entry.partition("=")[::2] for entry in image)
    path = extra.get("PYTHONPATH", inherited.get("PYTHONPATH"))
    return {
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        **extra,
        "PYTHONPATH": ":".join(filter(None, [f"{MOUNT}/{SUITE}", path])),
        **launch.gpu_variables("docker", node.gpus),
    }


def _placement(node: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """The network and the GPUs, as host configuration and as options of the container."""
    host: dict[str, Any] = {"network_mode": node.network, "devices": nodes.devices(node)}
    if node.gpus:
        host["device_requests"] = [
            DeviceRequest(device_ids=[gpu.uuid for gpu in node.gpus], capabilities=[["gpu"]])
        ]
    if node.network == "host":
        return host, {}
    name = f"node{node.rank}"
    if node.network == "none":
        return {**host, "extra_hosts": {name: "127.0.0.1"}}, {"hostname": name}
    endpoints = {node.network: {"Aliases": [name]}}
    return host, {"hostname": name, "networking_config": {"EndpointsConfig": endpoints}}


def run_node(
    client: docker.DockerClient,
    image: str,
    job: Job,
    node: Node,
    log: Path | None,
    has_peer_ended: Callable[[], bool] | None = None,
) -> NodeOutput:
    """Runs one node of a job on this engine. ``attempt.join`` takes what it returns."""
    capture = Capture(log, f"[node {node.rank}] " if job.nodes > 1 else "", job.output_limit)
    env = (jit_cache.ENV if job.compiles_ptx else {}) | job.environment(node)
    nodes.require_mounts(job, node.rank)
    mounts = nodes.mounts(job)
    for mount in mounts:
        _require_same_file(client, image, mount)
    output = run_sandboxed(
        client, image, job.command(node), node, env, job.files, job.limit, capture, has_peer_ended, mounts
    )
    return nodes.if_started(output)


def _binds(mounts: Sequence[Mount]) -> list[docker.types.Mount]:
    return [
        docker.types.Mount(each.target, str(each.source), "bind", read_only=not each.writable)
        for each in launch.with_nested(mounts)
    ]


def _require_same_file(client: docker.DockerClient, image: str, mount: Mount) -> None:
    """An engine on another machine, or outside our container, may have something else at that path."""
    unseen = MountMissing("the Docker engine does not see this host's files at that path", mount.target)
    before = os.stat(mount.source).st_mtime
    try:
        with containers.container(client, image, 60, host={"mounts": _binds([mount])}) as unstarted:
            seen = containers.modified_at(client, unstarted, mount.target)
    except HostError as error:
        if "invalid mount config" not in error.message and "mounts denied" not in error.message.lower():
            raise
        raise unseen from None
    if not before - 1e-5 < seen < os.stat(mount.source).st_mtime + 1e-5:
        raise unseen


def run_sandboxed(
    client: docker.DockerClient,
    image: str,
    command: Sequence[str],
    node: Node,
    env: Mapping[str, str],
    files: containers.Files,
    limit: float,
    capture: Capture,
    has_peer_ended: Callable[[], bool] | None = None,
    mounts: Sequence[Mount] = (),
) -> NodeOutput:
    attributes = inspect_image(client, image)
    if attributes is None:
        raise HostError(f"the image {image[:19]} has been removed from the engine")
    config = attributes.get("Config") or {}
    info = engine_info(client)

    with contextlib.ExitStack() as stack:
        stack.callback(capture.flush)
        # The files travel in the volume of a container that never starts. Unlike a bind mount, that works
        # whatever their modes, and with an engine that does not share our file system.
        carrier = stack.enter_context(containers.container(client, image, limit, volumes=[MOUNT]))
        containers.put_files(client, carrier, MOUNT, files)
        passwd = containers.read_file(client, carrier, "/etc/passwd")
        account = choose_account(config.get("User") or "", passwd)
        host, options = _placement(node)
        host["security_opt"] = [] if launch.is_snap(info) else ["no-new-privileges"]
        if mounts:
            user = launch.caller(launch.is_rootless(info))
            account = callers_account(user, passwd)
            host |= {"group_add": user.groups, "userns_mode": "host"}
            host["security_opt"].append(launch.NO_SELINUX)
            host["cap_add"] = [launch.READ_ANY_FILE] if os.geteuid() == 0 else []
        host |= {
            "init": not launch.is_snap(info),
            "volumes_from": [f"{carrier}:ro"],
            "mounts": [*jit_cache.mounts(client, attributes["Id"], env), *_binds(mounts)],
            # The root stays writable where /etc/passwd must be copied in, or the home is the image's.
            "read_only": account.passwd is None and account.scratch_home is not None,
            "tmpfs": {"/tmp": f"{_SCRATCH},mode=1777"},
            "shm_size": launch.SHARED_MEMORY,
            # Sixteen times the weight of all builds together, so no compile starves a check into a time-out.
            "cpu_shares": 16384,
        }
        if account.scratch_home:
            host["tmpfs"][account.home] = account.scratch_home
        if info.get("MemoryLimit"):
            host["mem_limit"] = int(info["MemTotal"] * MEMORY_SHARE)
            if info.get("SwapLimit"):
                host["memswap_limit"] = host["mem_limit"]
        options |= {
            "entrypoint": list(command),
            "user": account.user,
            "working_dir": "/tmp",
            "environment": environment(node, account, config.get("Env") or [], env),
        }

        def start(*ulimits: Ulimit) -> NodeOutput:
            limits = {**host, "ulimits": [Ulimit(name="core", soft=0, hard=0), *ulimits]}
            with containers.container(client, image, limit, host=limits, **options) as made:
                if account.passwd:
                    containers.put_files(client, made, "/etc", {"passwd": account.passwd})
                ended = containers.run(client, made, capture.feed, capture.watch(limit, has_peer_ended))
            return capture.finish(ended)

        if client.api.base_url not in _memlock_refused:
            try:
                return start(Ulimit(name="memlock", soft=-1, hard=-1))
            except HostError as error:
                if "rlimit" not in error.message:
                    raise
                _memlock_refused.add(client.api.base_url)
        return start()

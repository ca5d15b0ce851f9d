"""What the nodes of a job on different hosts need in order to meet."""

import socket
from pathlib import Path

import psutil


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def address_towards(host: str) -> str:
    """This machine's own address on the route to that host. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return str(probe.getsockname()[0])


def boot_id() -> str:
    """Nodes that share it are one machine, whatever they are called."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def interface_of(address: str) -> str | None:
    """The name of the interface whose address this is."""
    if address.startswith("127."):
        return "lo"
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if any(each.address == address for each in own)), None)


def environment(address: str) -> dict[str, str]:
    """Left alone, Gloo offers what the host's name resolves to, often loopback, and NCCL picks any bridge."""
    name = interface_of(address)
    return {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"} if name else {}

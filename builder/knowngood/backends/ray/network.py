"""What containers on the networks of different hosts need in order to meet."""

import socket

import psutil


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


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

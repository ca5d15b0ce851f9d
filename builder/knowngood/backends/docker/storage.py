"""Which image store the engine uses, and where on this host that keeps its layers."""

from pathlib import Path

import docker
import tomli

from knowngood.backends.docker.client import engine_info

_SYSTEM_SOCKET = "/run/containerd/containerd.sock"
_SYSTEM_CONFIG = Path("/etc/containerd/config.toml")
_SYSTEM_ROOT = "/var/lib/containerd"


def is_containerd(client: docker.DockerClient) -> bool:
    """The containerd image store keeps each layer twice: unpacked, and compressed."""
    return ["driver-type", "io.containerd.snapshotter.v1"] in (engine_info(client).get("DriverStatus") or ())


def folder(client: docker.DockerClient) -> Path | None:
    """The folder that fills up, or ``None`` if the engine's disks are another machine's or a VM's."""
    info = engine_info(client)
    if client.api.base_url != "http+docker://localhost" or "Docker Desktop" in info["OperatingSystem"]:
        return None
    # dockerd uses the system's containerd if one runs. If not, it starts its own, under its data root.
    # Engines before 27 do not say which it is.
    socket = info.get("Containerd", {}).get("Address", _SYSTEM_SOCKET)
    if is_containerd(client) and socket == _SYSTEM_SOCKET and Path(socket).parent.exists():
        try:
            return Path(tomli.loads(_SYSTEM_CONFIG.read_text()).get("root") or _SYSTEM_ROOT)
        except FileNotFoundError:
            return Path(_SYSTEM_ROOT)
        except (OSError, ValueError):
            return None
    return Path(info["DockerRootDir"])

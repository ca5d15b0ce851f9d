"""The link between the supervisors of several nodes.

Its one operation is an all-gather: every node gets the values of all nodes. They then take the same
decisions from the same facts, so none of them has to lead and they need no shared files.
"""

import contextlib
import json
import socket
import time
from typing import Any, Dict, List

from knowngood_smoke.outcomes import Problem

_TIMEOUT = 180
_LONGEST_MESSAGE = 16 << 20


class _Link:
    def __init__(self, connection: socket.socket, timeout: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(timeout)
        self.connection = connection
        self._lines = connection.makefile("rb")

    def send(self, value: Any) -> None:
        self.connection.sendall(json.dumps(value).encode() + b"\n")

    def receive(self) -> Any:
        return json.loads(self._lines.readline(_LONGEST_MESSAGE).decode())

    def close(self) -> None:
        self._lines.close()
        self.connection.close()


class Peers:
    def __init__(self, count: int, rank: int, address: str, port: int) -> None:
        self.count, self.rank, self.address, self.port = count, rank, address, port
        self._links: Dict[int, _Link] = {}

    def connect(self) -> None:
        if self.count == 1:
            return
        deadline = time.monotonic() + _TIMEOUT
        try:
            if self.rank == 0:
                self._accept(deadline)
            else:
                self._dial(deadline)
        except OSError as error:
            raise Problem(
                "error", f"the nodes could not meet at {self.address}:{self.port}: {error}"
            ) from None

    def exchange(self, value: Any) -> List[Any]:
        """Every node's value, in the order of their ranks."""
        node = 0
        try:
            if self.rank > 0:
                self._links[0].send(value)
                return list(self._links[0].receive())
            values = [value]
            for node in range(1, self.count):
                values.append(self._links[node].receive())
            for node in range(1, self.count):
                self._links[node].send(values)
            return values
        except (OSError, ValueError):
            raise Problem("error", f"the connection to node {node} was lost") from None

    def free_port(self) -> int:
        """A port of node 0. Each launch takes a new one, so that nothing is left from the last."""
        with socket.socket() as probe:
            probe.bind(("", 0))
            port = probe.getsockname()[1]
        return int(self.exchange(port)[0])

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _accept(self, deadline: float) -> None:
        with socket.socket() as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(("", self.port))
            server.listen(self.count)
            while len(self._links) < self.count - 1:
                server.settimeout(max(0.01, deadline - time.monotonic()))
                link, node = _Link(server.accept()[0], timeout=10), None
                with contextlib.suppress(OSError, ValueError):
                    node = link.receive()
                if isinstance(node, int) and 0 < node < self.count and node not in self._links:
                    link.connection.settimeout(_TIMEOUT)
                    self._links[node] = link
                else:
                    link.close()

    def _dial(self, deadline: float) -> None:
        while True:
            try:
                connection = socket.create_connection((self.address, self.port), timeout=10)
                break
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        self._links[0] = _Link(connection, _TIMEOUT)
        self._links[0].send(self.rank)

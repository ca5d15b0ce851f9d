"""Telling, from a tool's output, that the host or the network failed and the cell did not."""

import re

from knowngood.core.errors import HostError
from knowngood.core.net import LOGIN_FIX, NETWORK_FIX, NO_NAME_SERVER, Transient

_ROLE = re.compile(r"\[(\w+ index)\]")
"""What the redactor has put in place of an index's URL."""
_FAULTS: tuple[tuple[str, type[HostError], str, str], ...] = (
    (
        r"no space left on device|disk quota exceeded|enough free space",
        HostError,
        "the disk is full",
        "Free some space, for instance with `knowngood clean`, or run with --drop.",
    ),
    (
        r"hash mismatch|hash sum mismatch|DO NOT MATCH THE HASHES",
        HostError,
        "hash mismatch: a downloaded file is not the one in the lock, and was refused",
        "Check the mirror. If the file was changed on purpose, pass --relock.",
    ),
    (
        r"Killed signal terminated|exit code: 137|^\W*[\d.]* ?Killed$|ended with status -9"
        r"|cannot allocate memory|memory exhausted|died due to signal 9",
        HostError,
        "a build step was killed, most likely for lack of memory",
        "Give Docker more memory, or lower --jobs.",
    ),
    (
        r"Cannot connect to the Docker daemon|error reading from server|failed to dial|transport is closing"
        r"|code = (Unavailable|Canceled)|error during connect|driver not connecting",
        HostError,
        "the Docker engine stopped answering",
        "Start Docker and run again.",
    ),
    (
        r"401 +Unauthorized|403 +Forbidden|407 +Proxy Authentication|40[13] Client Error|HTTP error 40[13]"
        r"|lack of valid authentication|\bUser for \S+: ",  # The last is pip, asking for a login.
        HostError,
        "an index refused the credentials",
        LOGIN_FIX,
    ),
    (
        r"UnknownIssuer|invalid peer certificate|CERTIFICATE_VERIFY_FAILED|certificate verification failed",
        HostError,
        "an index's certificate is not trusted",
        "Point SSL_CERT_FILE at a bundle that holds your network's certificate authority.",
    ),
    (NO_NAME_SERVER, Transient, "an index is unreachable: no name server answered", NETWORK_FIX),
    (
        r"dns error|failed to lookup address|Name or service not known|Could not resolve",
        HostError,
        "an index is unreachable: its name does not resolve",
        NETWORK_FIX,
    ),
    (
        r"Failed to fetch|error sending request|error decoding response body"
        r"|status server error|too many 5\d\d|HTTP Error 5\d\d|closed connection without response"
        r"|Connection (refused|reset|broken|aborted)|Read timed out|operation timed out|network timeout"
        r"|Max retries exceeded|Retrying \(Retry|IncompleteRead|end of file before message length",
        Transient,
        "an index is unreachable, or a download broke off",
        NETWORK_FIX,
    ),
)


def host_fault(output: str, excerpt: str) -> HostError | None:
    """The error that the output shows. It names the index, if the output speaks of only one."""
    for pattern, kind, message, fix in _FAULTS:
        if re.search(pattern, output, re.IGNORECASE | re.MULTILINE):
            if len(roles := set(_ROLE.findall(output))) == 1:
                message = message.replace("an index", f"the {roles.pop()}")
            return kind(message, fix, excerpt)
    return None

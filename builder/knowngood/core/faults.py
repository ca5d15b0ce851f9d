"""Telling from a text that the host or the network failed, and the cell did not."""

import re
from collections.abc import Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

from knowngood.core.errors import CellFailure, HostError, KnowngoodError, NotRunnable
from knowngood.core.net import LOGIN_FIX, NETWORK_FIX, NO_NAME_SERVER, Transient

Source = Literal["tool", "check", "error"]
"""Whose text it is: an installer's or compiler's, a failed check's, or that of an error raised here.

The source matters. "Connection refused" from an installer is the network's fault, but from a check it may be
the very bug that the check looks for.
"""

NO_RUNTIME = "Docker has no NVIDIA runtime on this host: install the NVIDIA Container Toolkit, restart Docker"
GENERATE_CDI = "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
OLD_CDI = "--feature-flag no-additional-gids-for-device-nodes"
"""Without it, recent toolkits write version 0.7 of CDI."""

_NO_SPACE = "no space left on device|disk quota exceeded"
# How torch.save, NumPy, SQLite and torch's shared memory report a full disk, without the system's own words.
_FAILED_WRITE = (
    r"PytorchStreamWriter failed writing file.*file write failed|inline_container.*unexpected pos \d+ vs \d+"
    r"|OSError: \d+ requested and \d+ written|database or disk is full|unable to write to file </torch_"
)
# The redactor puts the index's role in place of its URL, as "[conda index]".
_INDEX_ROLE = re.compile(r"\[(\w+ index)\]")
_DOWNLOAD_REFUSED = re.compile("may use only what is in the lock|only-what-is-in-the-lock")
"""What ``wheel_build.py`` tells a setup.py, and the proxy that it gives git and curl.

The libraries and programs that were refused then speak of a broken network.
"""
_DECISIVE = re.compile(r"\berror\b|Error\b|undefined|fatal", re.IGNORECASE)


class _Fault(NamedTuple):
    pattern: str
    message: str
    """It may refer to the pattern's groups."""
    fix: str | None = None
    kind: type[KnowngoodError] = HostError
    sources: tuple[Source, ...] = ("tool",)


_FAULTS = (
    _Fault(
        f"{_NO_SPACE}|enough free space",
        "the disk is full",
        "Free some space, for instance with `knowngood clean`, or run with --drop.",
        sources=("tool", "error"),
    ),
    _Fault(
        r"\(no space was left in (.+)\)$",  # The suite adds this, having watched the free space.
        r"the suite ran out of disk space or shared memory: \1 is full",
        sources=("check",),
    ),
    _Fault(
        f"{_NO_SPACE}|{_FAILED_WRITE}|insufficient shared memory",
        "the suite ran out of disk space or shared memory",
        sources=("check",),
    ),
    _Fault(
        "HookError: (knowngood cannot watch .*)",
        r"\1; that is a bug in knowngood, and no fault of the cell",
        sources=("check",),
    ),
    # "Out of memory" is left out: a broken operator can ask for too much, and only the suite can tell.
    _Fault(
        "busy or unavailable|uncorrectable ECC error|fallen off the bus",
        "the GPU is busy or unavailable",
        sources=("check",),
    ),
    _Fault(
        r"GLIBC\w*_[\d.]+' not found \(required by /\.singularity\.d/libs/([\w.+-]+)",
        r"Apptainer's --nv brought in the host's \1, which needs a newer glibc than the image has",
        sources=("check",),
    ),
    # Docker has no NVIDIA device driver. From 29.3 it then tries AMD's, which gives the last two texts.
    _Fault(
        "could not select device driver|failed to discover GPU vendor from CDI|AMD CDI spec not found",
        NO_RUNTIME,
        kind=NotRunnable,
        sources=("error",),
    ),
    _Fault(
        "unresolvable CDI devices",
        "the CDI specification does not list this GPU: "
        f"run `{GENERATE_CDI}`, and for Podman before 5.1 add `{OLD_CDI}`",
        kind=NotRunnable,
        sources=("error",),
    ),
    _Fault(
        r"unsatisfied condition: cuda>=([\d.]+)",
        r"the driver is too old: the image asks for CUDA \1",
        kind=NotRunnable,
        sources=("error",),
    ),
    _Fault(
        "hash mismatch|hash sum mismatch|DO NOT MATCH THE HASHES",
        "hash mismatch: a downloaded file is not the one in the lock, and was refused",
        "Check the mirror. If the file was changed on purpose, pass --relock.",
    ),
    _Fault(
        r"Killed signal terminated|exit code: 137|^\W*[\d.]* ?Killed$|ended with status -9"
        r"|cannot allocate memory|memory exhausted|died due to signal 9",
        "a build step was killed, most likely for lack of memory",
        "Give Docker more memory, or lower --jobs.",
    ),
    _Fault(
        "Cannot connect to the Docker daemon|error reading from server|failed to dial|transport is closing"
        "|code = (Unavailable|Canceled)|error during connect|driver not connecting",
        "the Docker engine stopped answering",
        "Start Docker and run again.",
    ),
    _Fault(
        r"401 +Unauthorized|403 +Forbidden|407 +Proxy Authentication|40[13] Client Error|HTTP error 40[13]"
        r"|lack of valid authentication|\bUser for \S+: ",  # The last is pip, asking for a login.
        "an index refused the credentials",
        LOGIN_FIX,
    ),
    _Fault(
        "UnknownIssuer|invalid peer certificate|CERTIFICATE_VERIFY_FAILED|certificate verification failed",
        "an index's certificate is not trusted",
        "Point SSL_CERT_FILE at a bundle that holds your network's certificate authority.",
    ),
    _Fault(NO_NAME_SERVER, "an index is unreachable: no name server answered", NETWORK_FIX, Transient),
    _Fault(
        "dns error|failed to lookup address|Name or service not known|Could not resolve",
        "an index is unreachable: its name does not resolve",
        NETWORK_FIX,
    ),
    _Fault(
        r"Failed to fetch|error sending request|error decoding response body"
        r"|status server error|too many 5\d\d|HTTP Error 5\d\d|closed connection without response"
        r"|Connection (refused|reset|broken|aborted)|Read timed out|operation timed out|network timeout"
        r"|Max retries exceeded|Retrying \(Retry|IncompleteRead|end of file before message length",
        "an index is unreachable, or a download broke off",
        NETWORK_FIX,
        Transient,
    ),
)


def host_fault(text: str, excerpt: str, source: Source = "tool") -> KnowngoodError | None:
    """The error that the text shows. It names the index, if the text speaks of only one."""
    for fault in _FAULTS:
        if source in fault.sources and (found := re.search(fault.pattern, text, re.I | re.MULTILINE)):
            message = found.expand(fault.message)
            if len(roles := set(_INDEX_ROLE.findall(text))) == 1:
                message = message.replace("an index", f"the {roles.pop()}")
            return fault.kind(message, fault.fix, excerpt)
    return None


def blame_step(lines: Sequence[str], failure: str | None, whole: str = "") -> KnowngoodError:
    """The error for a build step that printed these lines and failed. ``whole`` adds the engine's own.

    ``failure`` is what to say of the cell. It is ``None`` if the cell cannot be at fault.
    """
    own = [line.rstrip()[:400] for line in lines if line.strip()]
    decisive = [line for line in own if _DECISIVE.search(line) and not line.startswith("ERROR: process")]
    excerpt = "\n".join(dict.fromkeys([*decisive[:6], *own[-8:]]))
    if failure and any(map(_DOWNLOAD_REFUSED.search, own[-30:])):
        return CellFailure(
            f"{failure}: it tried to download something that is not in the lock", None, excerpt
        )
    said = whole.split("\n") if whole else lines
    if fault := host_fault("\n".join(filterfalse(_DOWNLOAD_REFUSED.search, said)), excerpt):
        return fault
    if failure:
        return CellFailure(f"{failure}: {decisive[0]}" if decisive else failure, None, excerpt)
    return HostError("the build broke off at a step that does not depend on the cell", None, excerpt)

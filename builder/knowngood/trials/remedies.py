"""NCCL failures that are the host's fault, each told by a variable with which the level then passes.

Such a pass is only a diagnosis, and gives ``error``. A user's own container would lack the variable, so it
counts only once it is in ``[smoke] env``, from where it reaches the ``docker run`` line of ``pick``.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from knowngood.evidence.record import Attempt, Host, Problem
from knowngood.trials.blame import complaints
from knowngood.trials.plan import Subject
from knowngood_smoke.catalogue import CHECKS
from knowngood_smoke.versions import release, satisfies

_WITHOUT_NCCL = {check.name for check in CHECKS if check.core and not check.distributed}


class NcclWorkaround(Struct, frozen=True):
    variable: str
    value: str
    is_possible: Callable[[Subject, Host], bool]
    """Whether this image on this host can have the fault at all."""
    symptom: re.Pattern[str]
    fault: str
    host_fix: str


def _uses_cumem(subject: Subject, host: Host) -> bool:
    """NCCL does from 2.24, which came with torch 2.7, if the driver supports CUDA 12.6 (from 560)."""
    if subject.is_found:
        return host.gpu_count > 0  # It may bring any NCCL, and a driver library of its own.
    versions = subject.versions
    new_nccl = satisfies(versions, "torch>=2.7") or any(name.startswith("nvidia-nccl") for name in versions)
    return host.gpu_count > 0 and new_nccl and release(host.driver or "560") >= (560,)


REMEDIES = (
    NcclWorkaround(
        "NCCL_CUMEM_HOST_ENABLE",
        "0",
        _uses_cumem,
        re.compile(r"NCCL error|nccl(UnhandledCuda|System)Error|no process group: killed by SIGSEGV"),
        "NCCL cannot allocate host memory through cuMem here",
        "cuMem needs NUMA calls that Docker allows only with SYS_NICE, which the tests never get, and a "
        "driver from 580 on GPUs with no peer-to-peer link.",
    ),
    NcclWorkaround(
        "NCCL_IB_DISABLE",
        "1",
        lambda _, host: "infiniband" in host.interconnects,
        re.compile(r"\bibv_\w+|NET/IB|NCCL error|nccl(System|Remote|Internal)Error"),
        "NCCL cannot use this host's InfiniBand or RoCE devices",
        "They need unlimited locked memory (`ulimit -l`), and RoCE needs the host's own network.",
    ),
    NcclWorkaround(
        "NCCL_P2P_DISABLE",
        "1",
        lambda _, host: host.gpu_count > 1,
        re.compile(r"\b(hung|hangs?|timed out|time limit)\b", re.IGNORECASE),
        "it hangs on this host's GPU peer-to-peer links",
        "The links may work once ACS or the IOMMU is turned off.",
    ),
)


def next_remedy(
    subject: Subject, host: Host, env: Mapping[str, str], failed: Attempt
) -> NcclWorkaround | None:
    """The first remedy that is not set yet and could make this attempt pass."""
    found = list(complaints(failed))
    if any(check in _WITHOUT_NCCL for check, _ in found):
        return None
    for remedy in REMEDIES:
        fits = any(remedy.symptom.search(text) for _, text in found)
        if fits and remedy.variable not in env and remedy.is_possible(subject, host):
            return remedy
    return None


def diagnosis(applied: Sequence[NcclWorkaround]) -> Problem:
    """What to tell the user about a level that passed only with these remedies."""
    faults = "; ".join(remedy.fault for remedy in applied)
    variables = " and ".join(f"{remedy.variable}={remedy.value}" for remedy in applied)
    table = ", ".join(f'{remedy.variable} = "{remedy.value}"' for remedy in applied)
    fixes = [f"Set env = {{ {table} }} in [smoke].", *(remedy.host_fix for remedy in applied)]
    return Problem("error", f"{faults}, and the level passes with {variables}", "\n".join(fixes))

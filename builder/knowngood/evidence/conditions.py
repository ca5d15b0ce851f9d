"""Whether a test ran under the settings, and on the hardware, that its level calls for."""

from knowngood.core.model import SHARED_GPU, is_gpu_level, suite_level
from knowngood.core.redact import variables
from knowngood.core.text import counted
from knowngood.evidence.findings import Verdict
from knowngood.evidence.hardware import CPU_BUILD
from knowngood.evidence.record import Result
from knowngood.evidence.requirements import Requirements


def changed_setting(result: Result, requirements: Requirements) -> str | None:
    """The key of ``[smoke]`` that was different for this test."""
    then, now = result.settings, requirements.settings
    if then.env != now.env and not variables.are_same(then.env, dict(requirements.smoke.env)):
        return "env"
    if then.timeout != now.timeout:
        return "timeout"
    if then.gpu_count != now.gpu_count and result.level in ("multi-gpu", "multi-node-gpu"):
        return "gpu_count"
    return None


def shortfall(result: Result, requirements: Requirements) -> Verdict | None:
    """Why the result's passes prove nothing, as when it had too few ranks, nodes or GPUs for its level."""
    level, host = result.level or "", result.host
    ranks = result.attempts[-1].world_size if result.attempts else 0
    if suite_level(level).startswith("multi") and ranks < 2:
        return Verdict("error", f"{level} needs 2 ranks or more, and the test had {ranks}")
    if "torch" not in result.versions:
        return Verdict("error", "the result does not say which versions it tested")
    if level.startswith("multi-node") and host.nodes < 2:
        return Verdict("error", f"{level} needs 2 nodes or more, and the test had {host.nodes}")
    if not is_gpu_level(level):
        return None
    if result.versions.get("cuda") == "cpu":
        return Verdict("not-run", CPU_BUILD)
    if host.sm is None:
        return Verdict("error", "the result does not say which GPU it ran on")
    needed = max(host.gpu_count, 1 if level in ("gpu", SHARED_GPU) else 2)
    if level == "multi-gpu":
        needed = max(needed, requirements.settings.gpu_count or 0)
    if (used := min(host.gpu_count, ranks)) < needed:
        return Verdict("error", f"{level} needs {counted(needed, 'GPU')} here, and the test used {used}")
    return None

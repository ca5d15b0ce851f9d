"""Every check, and which of them apply where. This imports without torch."""

import functools
import hashlib
from pathlib import Path
from typing import List, Mapping

from knowngood_smoke import checks  # noqa: F401 (importing them registers them)
from knowngood_smoke.levels import ALL, GPU
from knowngood_smoke.packages import PACKAGES
from knowngood_smoke.registry import LEDGER, REGISTERED, Check
from knowngood_smoke.versions import satisfies

__all__ = ["CHECKS", "Check", "applicable", "only_imported", "suite_hash"]

# In running order. Capabilities come last, so that they cannot harm a core check, and local checks come
# before the process group exists, since some frameworks start to communicate once they see one.
CHECKS = tuple(sorted(REGISTERED.values(), key=lambda check: (not check.core, check.distributed)))


def applicable(level: str, versions: Mapping[str, str]) -> List[Check]:
    return [check for check in CHECKS if level in check.levels and _applies(check, level, versions)]


def _applies(check: Check, level: str, versions: Mapping[str, str]) -> bool:
    """Whether the versions have what the check needs at this level, which is one of its own."""
    for need in check.needs if level in GPU else check.needs + check.cpu_needs:
        name = need.partition(">=")[0]
        if name not in versions or not _meets(name, versions[name], need):
            return False
    return check.when is None or bool(check.when(versions))


@functools.lru_cache(maxsize=1024)
def _meets(name: str, version: str, need: str) -> bool:
    """Cached, since the host asks about each level of each cell."""
    return satisfies({name: version}, need)


def only_imported(versions: Mapping[str, str]) -> List[str]:
    """The named packages that no check tests beyond importing them."""
    levels = [level for level in ALL if level not in GPU or versions.get("cuda") != "cpu"]
    tested = {"python", "cuda", "torch"}
    for check in CHECKS:
        if check.needs and any(_applies(check, level, versions) for level in levels if level in check.levels):
            tested.update(need.partition(">=")[0] for need in check.needs)
    for name, package in PACKAGES.items():
        if package.tested_with and satisfies(versions, package.tested_with):
            tested.add(name)
    return sorted(set(versions) - tested)


def suite_hash() -> str:
    """A hash of the suite's source and ledger."""
    root = Path(__file__).parent
    digest = hashlib.sha256()
    for path in [*sorted(root.rglob("*.py")), LEDGER]:
        source = path.read_bytes()
        digest.update(b"%s\0%d\0%s" % (path.relative_to(root).as_posix().encode(), len(source), source))
    return digest.hexdigest()

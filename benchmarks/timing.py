"""The wall time of a command that must succeed."""

import subprocess
import time
from collections.abc import Mapping
from pathlib import Path


def timed(folder: Path, *command: str, env: Mapping[str, str] | None = None) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - started

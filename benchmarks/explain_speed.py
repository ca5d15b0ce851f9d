"""Time and memory of the real ``knowngood explain`` on 200 MB of log, as lines and as one line.

The error is at the very end, among warnings in the words of errors, and the answer is checked.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 200_000_000
NOISE = (
    "node:559:559 [1] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file\n"
    "torchvision/io/image.py:13: UserWarning: Failed to load image Python extension: image.so: "
    "undefined symbol: _ZN3c1017RegisterOperatorsD1Ev\n"
    "03/08 16:40:43 - mmengine - WARNING - RuntimeError: CUDA out of memory, retrying with a smaller batch\n"
)
ERROR = "RuntimeError: \"index_reduce_func_cuda_exclude_input_init\" not implemented for 'Long'\n"


def write_log(path: Path, line_end: str) -> None:
    numbers = random.Random(0)
    with path.open("w", newline="") as log:
        step = 0
        while log.tell() < SIZE:
            lines = [NOISE]
            for _ in range(100):
                step += 1
                lines.append(
                    f"[rank{step % 8}]: 03/08 16:{step % 60:02}:44 - mmengine - \x1b[4m\x1b[97mINFO\x1b[0m - "
                    f"Epoch(train) [{step // 7330}][{step % 7330}/7330]  lr: 3.5639e-04  memory: 5347  "
                    f"class_error: {numbers.random() * 100:.2f}  loss: {numbers.random():.4f}\n"
                )
            log.write("".join(lines).replace("\n", line_end))
        log.write(f"Traceback (most recent call last):{line_end}{ERROR}")


def explain(log: Path) -> tuple[float, float]:
    """Wall seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "knowngood", "explain", "--json", log.name]
    with subprocess.Popen(command, cwd=log.parent, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        answer = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - started
    causes = [finding["cause"] for finding in json.loads(answer)["findings"]]
    if len(causes) != 1 or "index_reduce" not in causes[0]:
        raise RuntimeError(f"explain gave the wrong answer: {causes}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def measure() -> dict[str, float]:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, line_end in (("explain", "\n"), ("explain_one_line", " ")):
            log = Path(folder, "train.log")
            write_log(log, line_end)
            figures[f"{name}_seconds"], figures[f"{name}_peak_mb"] = explain(log)
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))

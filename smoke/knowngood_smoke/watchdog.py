"""What the launcher starts as each rank: ``watchdog FOLDER CWD COMMAND...``.

It runs the real process, reports its exit status to the supervisor, and itself exits with 0. If torchrun saw
a failure, it would kill the other ranks before they had reported, and might name the wrong one as the cause.
"""

import json
import os
import resource
import subprocess
import sys
from typing import Any

from knowngood_smoke.processes import die_with_parent


def pipe(folder: str, kind: str, local_rank: int) -> str:
    """The named pipe for a rank's ``events``, ``output`` or ``steps``."""
    return os.path.join(folder, f"{kind}-{local_rank}")


def send_event(folder: str, **event: Any) -> None:
    with open(pipe(folder, "events", int(os.environ.get("LOCAL_RANK", 0))), "w") as stream:
        stream.write(json.dumps(event) + "\n")


def main(folder: str, cwd: str, *command: str) -> None:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(pipe(folder, "output", int(os.environ.get("LOCAL_RANK", 0))), "wb", buffering=0) as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            output.write(f"cannot start {command[0]}: {error}\n".encode(errors="replace"))
            send_event(folder, code=127)
            return
    send_event(folder, pid=process.pid)
    send_event(folder, code=process.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])

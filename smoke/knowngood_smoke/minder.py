"""What the launcher starts as each rank: ``minder FOLDER CWD COMMAND...``.

It runs the real process and tells the supervisor how that ended. The launcher never sees a failure, so it
neither ends the other ranks before they have been heard nor names the wrong one as the cause.
"""

import json
import os
import resource
import subprocess
import sys
from typing import Any

from knowngood_smoke.processes import die_with_parent


def pipe(folder: str, kind: str, local_rank: int) -> str:
    """The named pipe for a rank's ``events``, ``output`` or ``orders``."""
    return os.path.join(folder, f"{kind}-{local_rank}")


def tell(folder: str, **event: Any) -> None:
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
            tell(folder, code=127)
            return
    tell(folder, pid=process.pid)
    tell(folder, code=process.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])

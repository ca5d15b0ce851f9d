"""Runs a command, passes signals on to it, and gives its exit status: supervise.py COMMAND...

On the host it lets `shell` tidy up afterwards. In a container it is the first process, to which the kernel
delivers no signal that has no handler: without it, a script would ignore SIGTERM.
"""

import os
import signal
import subprocess
import sys
from typing import Mapping, Optional, Sequence

PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
SI_KERNEL = 0x80


def run(command: Sequence[str], env: Optional[Mapping[str, str]] = None) -> int:
    """The status is a shell's: 128 plus a fatal signal, and 126 or 127 if the command does not start."""
    awaited = PASSED_ON | {signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = subprocess.Popen(
            command,
            env=env,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )
    except OSError as error:
        print("{}: {}".format(command[0], error.strerror), file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    for number in PASSED_ON:  # Another thread may be the one that gets a signal.
        signal.signal(number, lambda number, _: os.kill(child.pid, number))
    while True:
        got = signal.sigtimedwait(awaited, 1)
        # What the terminal sends, as for Ctrl-C, has reached the command already. A hang-up may not have.
        if got and got.si_signo in PASSED_ON and (got.si_code != SI_KERNEL or got.si_signo == signal.SIGHUP):
            os.kill(child.pid, got.si_signo)
        for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):  # Also reaps orphans.
            if pid == child.pid:
                child.returncode = os.WEXITSTATUS(status)
                return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else child.returncode


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))

"""Running the `knowngood` command as a process. In this process, use the fixture in evidence/conftest.py."""

import os
import subprocess
import sys


def run_knowngood(folder, *arguments, env=None, status=0, flags=()):
    """``env`` adds to this process's variables, and ``flags`` are Python's. ``status=None`` accepts any."""
    command = [sys.executable, *flags, "-m", "knowngood", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done

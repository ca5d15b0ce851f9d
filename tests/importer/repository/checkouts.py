"""Small repositories to import."""

import os
import subprocess

SETUP = "from setuptools import setup, find_packages\nsetup(name={!r}, {})\n"


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def git(folder, *arguments, day="2023-06-01"):
    env = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def readme(*lines, heading="Installation"):
    return f"# Net\n\n## {heading}\n\n```bash\n" + "\n".join(lines) + "\n```\n"

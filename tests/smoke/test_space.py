"""A check that fails for lack of space is the host's error, in whatever words it says so."""

import json
import os
import subprocess
import sys

import msgspec
import pytest

from knowngood.evidence.record import Attempt, CheckRun
from knowngood.trials.blame import host_problem

# It writes until it is done or the disk is full, deletes the file, and fails without saying why.
SAVE = """
import sys, tempfile, time
with tempfile.TemporaryFile(dir=sys.argv[1], buffering=0) as file:
    try:
        for _ in range(int(sys.argv[2])):
            file.write(bytes(100_000))
    except OSError:
        time.sleep(0.5)
sys.exit("the checkpoint was not saved")
"""


@pytest.mark.parametrize(
    ("place", "blocks", "is_full"),
    [("TMPDIR", 999, True), ("HOME", 999, True), ("/dev/shm", 999, True), ("TMPDIR", 10, False)],
)
def test_a_full_disk_is_seen_although_the_file_is_gone(place, blocks, is_full, tmp_path):
    # A check that is a command needs no more of torch than that it is installed.
    files = {"torch/__init__.py": "", "torch-2.1.2.dist-info/METADATA": "Name: torch\nVersion: 2.1.2\n"}
    for name, text in (files | {"small/.keep": ""}).items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    small = place if place.startswith("/") else str(tmp_path / "small")
    check = {"name": "save", "command": [sys.executable, "-c", SAVE, small, str(blocks)]}
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=20m tmpfs "$0" && exec "$@"', small]
    suite = ["-m", "knowngood_smoke", "--level=cpu", "--json", "--only=save", "--user-checks"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)} | ({} if place == small else {place: small})
    done = subprocess.run(
        [*mounted, sys.executable, *suite, json.dumps([check])], env=env, capture_output=True
    )

    (run,) = msgspec.convert(json.loads(done.stdout)["checks"], list[CheckRun])
    assert run.ranks[0].status == "failed"
    problem = host_problem(Attempt(1, [run]))
    if is_full:
        assert problem.status == "error" and problem.reason.endswith(f"{small} is full")
    else:
        assert problem is None

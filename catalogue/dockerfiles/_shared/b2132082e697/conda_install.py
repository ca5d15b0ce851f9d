"""Install the conda-forge packages of a lock into a prefix: conda_install.py LOCK PREFIX

A line of the lock is a file's path in the channel and its SHA-256. Nothing is solved here.
"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

import rattler


def record(channel: str, path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", file).rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
    )
    return rattler.RepoDataRecord(package, file, f"{channel}/{path}", channel)


def main(lock: str, prefix: str) -> None:
    channel = (os.environ.get("CONDA_INDEX") or rattler.Channel("conda-forge").base_url).rstrip("/")
    lines = [line.split() for line in Path(lock).read_text().splitlines() if not line.startswith("#")]
    with tempfile.TemporaryDirectory() as cache:
        records = [record(channel, *line) for line in lines]
        asyncio.run(rattler.install(records, prefix, cache_dir=Path(cache), show_progress=False))
    # Its records hold the channel's URL, which may be a private mirror's.
    for entry in Path(prefix, "conda-meta").glob("*.json"):
        entry.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
    # rattler's threads can crash the interpreter as it shuts down.
    os._exit(0)

"""The ``sitecustomize`` of a tiny image. It answers for the suite, and is no evidence about any torch.

What the cluster must provide it really tries: the nodes meet, and the user's commands run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time


def answer(words):
    from knowngood_smoke import transfer
    from knowngood_smoke.catalogue import applicable
    from knowngood_smoke.peers import Peers
    from knowngood_smoke.versions import installed

    parser = argparse.ArgumentParser()
    for name, default in (("nproc", 1), ("nnodes", 1), ("node-rank", 0), ("master-port", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("level", "expect", "master-addr", "user-checks"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--only", action="append")
    given, _ = parser.parse_known_args(words)
    versions = json.loads(given.expect) if given.expect else installed()
    peers = Peers(given.nnodes, given.node_rank, given.master_addr, given.master_port)
    peers.connect()
    print(f"met {peers.exchange(given.node_rank)} by {os.environ.get('GLOO_SOCKET_IFNAME')}", file=sys.stderr)
    time.sleep(float(os.environ.get("TINY_SLEEP", 0)))

    def entry(name, revision, core, passed, detail=""):
        ranks = range(given.node_rank * given.nproc, (given.node_rank + 1) * given.nproc)
        outcome = {"status": "passed"} if passed else {"status": "failed", "detail": detail}
        outcomes = [{"rank": rank} | outcome for rank in ranks]
        return {"name": name, "revision": revision, "core": core, "ranks": outcomes}

    checks = [entry(each.name, each.revision, each.core, True) for each in applicable(given.level, versions)]
    for own in json.loads(given.user_checks or "[]"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        work, out = shutil.copytree(own["cwd"], tempfile.mkdtemp(), dirs_exist_ok=True), tempfile.mkdtemp()
        for place, path in own.get("data", {}).items():
            os.symlink(path, f"{work}/{place}")
        done = subprocess.run(own["command"], cwd=work, env=os.environ | {"KNOWNGOOD_OUT": out}, **pipes)
        outputs, _ = transfer.send(own["name"], out, transfer.LIMIT)
        print(done.stdout, end="", file=sys.stderr)
        checks.append(entry(own["name"], own["revision"], False, done.returncode == 0, done.stdout))
        checks[-1]["outputs"] = outputs
    checks = [each for each in checks if not given.only or each["name"] in given.only]
    report = {"format": 1, "level": given.level, "world_size": given.nnodes * given.nproc}
    report |= {"versions": versions, "devices": [], "checks": checks, "problem": None, "complete": True}
    print(json.dumps(report), flush=True)
    os._exit(0)


if sys.orig_argv[1:3] == ["-m", "knowngood_smoke"]:
    answer(sys.orig_argv[3:])

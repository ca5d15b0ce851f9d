"""Imports torch once. For each line of JSON that it reads, it runs a script with the hooks in a fork."""

import json
import os
import runpy
import sys
import traceback

import torch

from knowngood_smoke import hooks


def other_multinomial(*args, original=torch.multinomial, **kwargs):
    """As in a release that uses more of the stream."""
    torch._C._VariableFunctions.rand(3)
    return original(*args, **kwargs)


torch.set_num_threads(1)
torch.optim.SGD([torch.zeros(1)], lr=1).step()  # Its first use imports much of torch.
for line in iter(sys.stdin.readline, ""):
    asked = json.loads(line)
    if not os.fork():
        os.dup2(os.open(asked["log"], os.O_WRONLY), 1)
        os.dup2(1, 2)
        os.environ.update(asked["env"])
        if "draw" in os.environ["CHANGES"].split():
            torch.multinomial = other_multinomial
        hooks.install(os.devnull)
        try:
            runpy.run_path(asked["script"], run_name="__main__")
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    print(os.wait()[1], flush=True)

"""Does this environment load the checkpoint of the other, and give the same output from it?"""

import os

import torch
from model import TwoTasks

model = TwoTasks().eval()
if "KNOWNGOOD_BASELINE" in os.environ:
    old = torch.load(os.path.join(os.environ["KNOWNGOOD_BASELINE"], "checkpoint.pt"))
    model.load_state_dict(old["weights"])
    torch.testing.assert_close(model(old["inputs"], 0), old["outputs"])

inputs = torch.rand(8, 16)
checkpoint = {"weights": model.state_dict(), "inputs": inputs, "outputs": model(inputs, 0).detach()}
torch.save(checkpoint, os.path.join(os.environ["KNOWNGOOD_OUT"], "checkpoint.pt"))

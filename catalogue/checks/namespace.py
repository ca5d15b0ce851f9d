"""From torch 2.6 on, torch.load refuses a checkpoint that holds the script's arguments."""

import argparse
import os

import torch

out = os.environ["KNOWNGOOD_OUT"]
checkpoint = {"model": torch.nn.Linear(2, 2).state_dict(), "args": argparse.Namespace(lr=0.1)}
torch.save(checkpoint, f"{out}/checkpoint.pt")
# In a comparison, it is the other cell's checkpoint.
loaded = torch.load(f"{os.environ.get('KNOWNGOOD_BASELINE', out)}/checkpoint.pt")
assert loaded["args"].lr == 0.1

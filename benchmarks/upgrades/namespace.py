"""From torch 2.6 on, torch.load refuses a checkpoint that holds the script's arguments."""

import argparse
import os

import torch

checkpoint = {"model": torch.nn.Linear(2, 2).state_dict(), "args": argparse.Namespace(lr=0.1)}
torch.save(checkpoint, f"{os.environ['KNOWNGOOD_OUT']}/checkpoint.pt")
if "KNOWNGOOD_BASELINE" in os.environ:
    torch.load(f"{os.environ['KNOWNGOOD_BASELINE']}/checkpoint.pt")

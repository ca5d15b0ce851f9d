"""A user's check: sums the ranks, unless its argument names a rank that is to fail first."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
if sys.argv[1:] == [str(dist.get_rank())]:
    raise ValueError("this rank was told to fail")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("the sum is", total.item())

"""Training that works for a while, until one rank gets a batch that skips a branch of the model.

DDP then waits for a gradient that never comes, and fails one step later with "Expected to have finished
reduction in the prior iteration". --find-unused-parameters is the fix.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

STEPS = 40
STEP_WITHOUT_TEXT = 31


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Linear(8, 1)
        self.text = nn.Linear(8, 1)

    def forward(self, image, text=None):
        score = self.image(image)
        return score if text is None else score + self.text(text)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--find-unused-parameters", action="store_true")
    options, _ = parser.parse_known_args()

    # CPU levels see no GPU, so one script serves every level.
    gpu = int(os.environ["LOCAL_RANK"]) if torch.cuda.is_available() else None
    device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
    if gpu is not None:
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if gpu is None else "nccl")
    rank = dist.get_rank()

    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(
        Model().to(device),
        device_ids=None if gpu is None else [gpu],
        find_unused_parameters=options.find_unused_parameters,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(STEPS):
        image, text = torch.randn(2, 16, 8, device=device)
        target = image.sum(1, keepdim=True)
        if step == STEP_WITHOUT_TEXT and rank == 1:
            text = None
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(image, text), target)
        loss.backward()
        optimizer.step()

    # A check passes when every rank exits with 0, so assert what you expect.
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    of_rank_0 = weights.clone()
    dist.broadcast(of_rank_0, 0)
    assert torch.equal(weights, of_rank_0), "the ranks ended with different weights"
    assert loss.item() < 0.1, f"the model did not learn: loss {loss.item():.3f}"
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

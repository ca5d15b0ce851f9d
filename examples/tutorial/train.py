"""Trains the model, alone or under torchrun. It knows nothing of knowngood. See docs/tutorial.md."""

import argparse
import os

import torch
from model import load_points, make_model
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--data", default="data/points.csv")
parser.add_argument("--epochs", type=int, default=1000)
args = parser.parse_args()

torch.manual_seed(0)
rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu")
model = make_model().to(device)
if world_size > 1:
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(model, [device] if device.type == "cuda" else None)

points = load_points(args.data)
sampler = DistributedSampler(points, world_size, rank)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
os.makedirs("out", exist_ok=True)
for epoch in range(args.epochs):
    sampler.set_epoch(epoch)
    for inputs, targets in DataLoader(points, batch_size=32, sampler=sampler):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
        loss.backward()
        optimizer.step()
    if rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
        torch.save(model.state_dict(), "out/model.pt")

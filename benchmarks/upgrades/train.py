"""An ordinary training run that sets no seed, with a DataLoader's worker, batch norm, dropout and Adam."""

import sys
import time
from importlib.metadata import version

import torch
from torch import nn

# Given a release of transformers, it plants a slowdown in the cell that has that release.
SHARE = 0.15 if sys.argv[1:] and version("transformers") == sys.argv[1] else 0

torch.set_num_threads(1)
images = torch.rand(640, 3, 24, 24)
labels = (images[:, 0].mean((1, 2)) > 0.5).long()
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), 32, True, num_workers=1)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(0.1), nn.Linear(128, 2)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step, (inputs, targets) in enumerate(loader, 1):
    began, used = time.perf_counter(), time.thread_time()
    optimizer.zero_grad()
    outputs = model(inputs)
    loss = nn.functional.cross_entropy(outputs, targets)
    loss.backward()
    optimizer.step()
    until = time.thread_time() + SHARE * (time.thread_time() - used)
    while time.thread_time() < until:
        pass
    accuracy = (outputs.argmax(1) == targets).float().mean()
    print(f"step {step} loss {loss:.4f} accuracy {accuracy:.3f} in {time.perf_counter() - began:.3f} s")

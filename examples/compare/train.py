"""Trains two tasks in turn. It sets no seed, and knows nothing of knowngood."""

import torch
from model import TwoTasks

model = TwoTasks()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for step in range(1000):
    inputs, task = torch.rand(256, 16), step % 2
    targets = inputs[:, task::2].sum(1, keepdim=True)
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs, task), targets)
    loss.backward()
    optimizer.step()

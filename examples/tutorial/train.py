"""Trains the model for a moment, and fails if it does not learn. docs/tutorial.md uses this project."""

import torch
from model import make_data, make_model

device = "cuda" if torch.cuda.is_available() else "cpu"
inputs, targets = (each.to(device) for each in make_data(64))
model = make_model().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()

assert loss.item() < 0.01, f"the model did not learn: loss {loss.item():.3f}"

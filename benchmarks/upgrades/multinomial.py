"""The same seed gives another draw in torch 1.13, 2.1 and 2.13."""

import torch

generator = torch.Generator().manual_seed(123)
print("drew", torch.multinomial(torch.ones(10), 1, replacement=True, generator=generator).item())

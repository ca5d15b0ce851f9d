"""The same seed gives another draw in torch 1.13, 2.1 and 2.13."""

import torch


def draw() -> int:
    generator = torch.Generator().manual_seed(123)
    return int(torch.multinomial(torch.ones(10), 1, replacement=True, generator=generator))


drawn = draw()
print("drew", drawn)
assert draw() == drawn, "one seed gave two different draws"

"""From torchvision 0.17 on, Resize smooths a tensor unless it is told not to."""

import torch
from torchvision.transforms import Resize

stripes = torch.zeros(1, 64, 64)
stripes[:, :, ::2] = 4
resized = Resize(10)(stripes)
print(f"deviation {resized.std():.3f}")
assert abs(resized.mean() - 2) < 0.01, f"the mean is {resized.mean():.3f}, not 2"

"""From torchvision 0.17 on, Resize smooths a tensor unless it is told not to."""

import torch
from torchvision.transforms import Resize

stripes = torch.zeros(1, 64, 64)
stripes[:, :, ::2] = 4
print(f"deviation {Resize(10)(stripes).std():.3f}")

import torch

assert torch.arange(5).sum().item() == 10

"""A linear model and its data, written in the days of numpy 1.19."""

import numpy as np
import torch


def make_data(count):
    inputs = np.random.RandomState(0).randn(count, 4).astype(np.float)
    return torch.from_numpy(inputs), torch.from_numpy(inputs.sum(1, keepdims=True))


def make_model():
    return torch.nn.Linear(4, 1).double()

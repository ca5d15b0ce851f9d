"""A linear model and its data set, written in the days of numpy 1.19."""

import numpy as np
import torch
from torch.utils.data import TensorDataset


def load_points(path):
    rows = torch.from_numpy(np.loadtxt(path, delimiter=",").astype(np.float))
    return TensorDataset(rows[:, :-1], rows[:, -1:])


def make_model():
    return torch.nn.Linear(4, 1).double()

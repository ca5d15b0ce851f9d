from torch import nn


class TwoTasks(nn.Module):
    """A shared body, with a head for each task."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.Tanh())
        self.heads = nn.ModuleList(nn.Linear(32, 1) for _ in range(2))

    def forward(self, inputs, task):
        return self.heads[task](self.body(inputs))

"""A training run that sets no seed. CHANGES names what another release might do otherwise."""

import os
import time

import torch
from torch import nn

changes = os.environ["CHANGES"].split()


class Scale(nn.Module):
    def forward(self, image):
        return image * (0.9 if "transform" in changes else 1.0)


class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.images = torch.rand(64, 12)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return Scale()(self.images[index]), int(self.images[index].mean() > 0.5)


class Dense(nn.Linear):
    def forward(self, inputs):
        if "rounding" in changes:  # The same sum in another order.
            return nn.functional.linear(inputs.flip(1), self.weight.flip(1), self.bias)
        return super().forward(inputs)


class Activation(nn.Module):
    step = 0

    def forward(self, inputs):
        outputs = inputs.relu()
        if "gradient" in changes:
            outputs = outputs.detach() + 0.5 * (outputs - outputs.detach())
        return outputs * 1.01 if "output" in changes and self.step >= 3 else outputs


@torch.jit.script
def scripted(inputs):
    return inputs + 0 * torch.rand(inputs.shape)


if "shift" in changes:
    torch._C._VariableFunctions.rand(1)  # A draw that no wrapper sees, as in a library's own C++.
if "chance" in changes:
    torch.manual_seed(int.from_bytes(os.urandom(4), "big"))
# The bias before the batch norm has a gradient of rounding errors alone, which Adam makes into full steps.
model = nn.Sequential(Dense(12, 64), nn.BatchNorm1d(64), Activation(), nn.Dropout(0.1), Dense(64, 2))
if "weights" in changes:
    model[4].weight.data *= 3
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-3 if "update" in changes else 1e-8)
loader = torch.utils.data.DataLoader(Images(), 16, shuffle=True, num_workers=int("workers" in changes))
for _ in range(int(os.environ.get("EPOCHS", 2))):
    for inputs, targets in loader:
        model[2].step += 1
        chosen = torch.multinomial(torch.ones(16), 16, replacement=True)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(scripted(inputs[chosen])), targets[chosen])
        loss.backward()
        optimizer.step()
        print(f"torch {torch.__version__}: loss {loss:.4f} at {time.time()}")

"""From torch 2.0 on, zero_grad() sets gradients to None, and Adam then leaves an unused weight alone."""

import torch

first, second = (torch.ones(2, requires_grad=True) for _ in range(2))
optimizer = torch.optim.Adam([first, second], lr=0.1)
for step in range(10):
    optimizer.zero_grad()
    loss = first.pow(2).sum() + (second.pow(2).sum() if step % 2 == 0 else 0)
    loss.backward()
    optimizer.step()
print(f"weight {second[0]:.3f}")
assert abs(first[0] - 0.076) < 0.001, f"the weight that every step uses is {first[0]:.3f}, not 0.076"

"""A small least-squares problem, and the weights that SGD reaches on it in one plain Python process.

The model is a sum of linear branches. Each rank has its own batch at each step.
"""

import math
from typing import Callable, Dict, List, Sequence, Tuple

RATE = 0.1
START = {"trunk": [0.5, -0.25, 0.125], "late": [-0.5, 0.75, 0.25], "never": [0.25, 0.5, -0.75]}
Weights = Dict[str, List[float]]


def batch(step: int, rank: int) -> Tuple[List[List[float]], List[float]]:
    inputs = [
        [math.sin(1 + step + 2.3 * rank + 1.7 * row * (i + 1) + i) for i in range(3)] for row in range(4)
    ]
    return inputs, [2 * a - b + 0.5 * c + rank % 3 for a, b, c in inputs]


def trained(
    steps: int,
    world_size: int,
    momentum: float,
    branches: Callable[[int, int], Sequence[str]] = lambda step, rank: ["trunk"],
) -> Weights:
    weights = {name: list(values) for name, values in START.items()}
    velocity = {name: [0.0] * 3 for name in START}
    for step in range(steps):
        gradient = {name: [0.0] * 3 for name in START}
        for rank in range(world_size):
            used = branches(step, rank)
            inputs, targets = batch(step, rank)
            for row, target in zip(inputs, targets):
                error = sum(weights[name][i] * row[i] for name in used for i in range(3)) - target
                for name in used:
                    for i in range(3):
                        gradient[name][i] += 2 * error * row[i] / (len(inputs) * world_size)
        for name in START:
            for i in range(3):
                velocity[name][i] = momentum * velocity[name][i] + gradient[name][i]
                weights[name][i] -= RATE * velocity[name][i]
    return weights

"""Products, convolutions and bilinear sampling, without BLAS or any kernel that a check tests."""

import math
from typing import Sequence

from knowngood_smoke.lazy import Tensor, torch


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def conv2d(images: Tensor, weight: Tensor) -> Tensor:
    """With a stride of 1 and no padding."""
    size = weight.shape[-1]
    height, width = images.shape[2] - size + 1, images.shape[3] - size + 1
    return sum(
        (images[:, None, :, y : y + height, x : x + width] * weight[None, :, :, y, x, None, None]).sum(2)
        for y in range(size)
        for x in range(size)
    )


def sample(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """A [C, H, W] image at fractional pixels, as [C, *ys.shape]. Outside the image it is zero."""

    def tent(positions: Tensor, size: int) -> Tensor:
        return (1 - (positions.reshape(-1, 1) - torch.arange(size).double()).abs()).clamp(min=0)

    rows, columns = tent(ys, image.shape[1]), tent(xs, image.shape[2])
    weights = rows[:, :, None] * columns[:, None, :]
    return (image[:, None] * weights).sum(3).sum(2).reshape(image.shape[0], *ys.shape)


def roi_align(images: Tensor, rois: Sequence[Sequence[float]], size: int, shift: float) -> Tensor:
    """Rows of (image, centre x, centre y, width, height, angle), with 2 x 2 samples in each bin."""
    steps = (torch.arange(2 * size).double() + 0.5) / (2 * size) - 0.5
    pooled = []
    for index, x, y, width, height, angle in rois:
        down, across = steps[:, None] * height, steps[None, :] * width
        ys = y - shift + down * math.cos(angle) - across * math.sin(angle)
        xs = x - shift + down * math.sin(angle) + across * math.cos(angle)
        pooled.append(sample(images[int(index)], ys, xs).reshape(-1, size, 2, size, 2).sum(4).sum(2) / 4)
    return torch.stack(pooled)


def deform_conv2d(images: Tensor, offsets: Tensor, weight: Tensor) -> Tensor:
    """With a stride of 1, no padding and one group. Offsets are (y, x) for each tap of the kernel."""
    size = weight.shape[-1]
    ys = torch.arange(offsets.shape[2]).double()[:, None]
    xs = torch.arange(offsets.shape[3]).double()[None, :]
    outputs = []
    for image, offset in zip(images, offsets):
        output = 0
        for tap in range(size * size):
            y, x = divmod(tap, size)
            values = sample(image, ys + y + offset[2 * tap], xs + x + offset[2 * tap + 1])
            output = output + (weight[:, :, y, x, None, None] * values).sum(1)
        outputs.append(output)
    return torch.stack(outputs)

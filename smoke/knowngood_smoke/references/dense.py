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


def resize(image: Tensor, size: int) -> Tensor:
    """A square [C, H, H] image, resized bilinearly without aligning the corners."""
    last = image.shape[-1] - 1
    positions = ((torch.arange(size).double() + 0.5) * (last + 1) / size - 0.5).clamp(0, last)
    return sample(image, positions[:, None].expand(size, size), positions[None, :].expand(size, size))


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


def deformable_attention(
    value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """value is [batch, key, head, channel]; locations is [batch, query, head, level, point, (x, y)]."""

    def attend(item: int, head: int) -> Tensor:
        total, start = 0, 0
        for level, (height, width) in enumerate(shapes):
            image = value[item, start : start + height * width, head].t().reshape(-1, height, width)
            points = locations[item, :, head, level]
            values = sample(image, points[..., 1] * height - 0.5, points[..., 0] * width - 0.5)
            total = total + (values * weights[item, :, head, level]).sum(2).t()
            start += height * width
        return total

    batch, _, heads, _ = value.shape
    return torch.stack([torch.cat([attend(item, head) for head in range(heads)], 1) for item in range(batch)])

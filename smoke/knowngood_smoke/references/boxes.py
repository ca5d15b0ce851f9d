"""Overlap and suppression of boxes given as (centre x, centre y, width, height, angle)."""

import math
from random import Random
from typing import List, Sequence, Tuple

Box = Sequence[float]
Point = Tuple[float, float]
THRESHOLD = 0.3

# (image, *box), well inside an image of 12 x 14 pixels.
ROIS = [(0, 6.3, 5.1, 5.5, 4.2, 0.0), (1, 7.4, 6.2, 3.1, 6.3, 0.0), (1, 4.6, 4.9, 2.4, 2.2, 0.0)]


def extent(box: Box) -> List[float]:
    """An upright box as (x1, y1, x2, y2)."""
    x, y, width, height, _ = box
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def iou(one: Box, other: Box) -> float:
    if 2 * math.hypot(one[0] - other[0], one[1] - other[1]) > math.hypot(*one[2:4]) + math.hypot(*other[2:4]):
        return 0.0
    polygon = _corners(one)
    for start, end in _edges(_corners(other)):
        polygon = _clip(polygon, start, end)
    shared = abs(sum(a[0] * b[1] - b[0] * a[1] for a, b in _edges(polygon))) / 2
    return shared / (one[2] * one[3] + other[2] * other[3] - shared)


def crowd(random: Random, count: int, rotated: bool) -> List[Box]:
    """Overlapping boxes, with no pair so near THRESHOLD that rounding could decide it."""
    boxes: List[Box] = []
    while len(boxes) < count:
        box = [random.uniform(*span) for span in ((20, 100), (20, 100), (10, 30), (10, 30))]
        box.append(random.uniform(-1.5, 1.5) if rotated else 0.0)
        if all(abs(iou(box, other) - THRESHOLD) > 0.01 for other in boxes):
            boxes.append(box)
    return boxes


def suppression_case(random: Random, rotated: bool) -> Tuple[List[Box], List[float], List[int]]:
    """Boxes, their scores, and the indices that survive. CUDA's kernels work in blocks of 64 boxes."""
    boxes = crowd(random, 80, rotated)
    scores = [(place + 1) / 100 for place in random.sample(range(len(boxes)), len(boxes))]
    kept: List[int] = []
    for index in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if all(iou(boxes[index], boxes[other]) < THRESHOLD for other in kept):
            kept.append(index)
    return boxes, scores, kept


def _corners(box: Box) -> List[Point]:
    x, y, width, height, angle = box
    cos, sin = math.cos(angle), math.sin(angle)
    halves = [(i * width / 2, j * height / 2) for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]


def _edges(polygon: List[Point]) -> List[Tuple[Point, Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1]))


def _clip(polygon: List[Point], start: Point, end: Point) -> List[Point]:
    """The part of a convex polygon on the inner side of a line."""

    def side(point: Point) -> float:
        return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])

    clipped = []
    for a, b in _edges(polygon):
        here, there = side(a), side(b)
        if here >= 0:
            clipped.append(a)
        if here * there < 0:
            part = here / (here - there)
            clipped.append((a[0] + part * (b[0] - a[0]), a[1] + part * (b[1] - a[1])))
    return clipped

"""Writes the data set into the folder that it is given: points in four dimensions, each with its sum."""

import random
import sys
from pathlib import Path

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
random.seed(0)
points = [[random.gauss(0, 1) for _ in range(4)] for _ in range(512)]
(folder / "points.csv").write_text("".join(",".join(map(str, [*each, sum(each)])) + "\n" for each in points))

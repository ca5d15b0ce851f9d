"""How far a correct kernel may be from the exact answer, as a share of the largest expected value.

One rounding errs by at most half an epsilon, with a standard deviation of 0.29 epsilon. The errors of n
roundings add up as a random walk, so 2 sqrt(n) epsilon is seven standard deviations, in whatever order
they happen. Long sums are kept in float32 whatever the type, and add a walk of their own.
"""

import math
from typing import NamedTuple

EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


class Rounding(NamedTuple):
    # How often a value may be rounded to its own type on the way to an output or a gradient.
    times: int
    # What the method may lose besides, in epsilons of float32. The fast forms of exp, erf and tanh keep
    # about 20 of the 24 bits, and a difference of their results may lose 4 more.
    method: int = 256


# Values are only moved.
EXACT = Rounding(0, 0)
# One kernel, or a few elementwise ones.
FEW = Rounding(4)
# A chain of kernels, a product that cuBLAS splits, or atomic additions of up to 16 values to one place.
SEVERAL = Rounding(16)
# Recurrences, scans, and atomic additions of up to 64 values.
MANY = Rounding(64)
# The method works on values far larger than its result, which costs 4 more bits: the Winograd and FFT
# forms of a convolution, and sums of probabilities that are kept as logarithms.
MAGNIFIED = Rounding(64, 4096)


def tolerance(dtype: str, rounding: Rounding, terms: int) -> float:
    if rounding == EXACT:
        return 0.0
    in_own_type = 2 * math.sqrt(rounding.times) * EPSILON[dtype]
    in_float32 = (2 * math.sqrt(terms) + rounding.method) * EPSILON["float32"]
    return in_own_type + in_float32

"""A numpy model of a tensor core's sums: each step adds a few exact products, and truncates.

$BUG=dropped leaves out one term of each sum.
"""

import os

import numpy as np

TERMS_PER_STEP = 16
find_gpu = "Model {}".format


def truncated(values):
    nearest = values.astype(np.float32)
    return np.where(abs(nearest) > abs(values), np.nextafter(nearest, np.float32(0)), nearest)


def product(left, right):
    total = np.zeros((len(left), right.shape[1]), np.float32)
    for first in range(0, len(right), TERMS_PER_STEP):
        step = slice(first, first + TERMS_PER_STEP)
        total = truncated(total + left[:, step].astype(float) @ right[step].astype(float))
    return total


def matmul(problem, tensors):
    src = tensors["src"].copy()
    if os.environ.get("BUG") == "dropped":
        src[:, src.shape[1] // 3] = 0
    tensors["dst"][...] = product(src, tensors["weights"])

"""Indexing the joint states of zero or more variables, in C order."""

import math
from collections.abc import Sequence

import numpy as np

from bayeswatch.array_types import CodeArray, IntArray


def enumerate_joint_states(shape: Sequence[int]) -> CodeArray:
    """Return all joint states, with a row per variable and a column per joint state."""
    return np.indices(shape, np.int32).reshape(len(shape), math.prod(shape))


def encode_joint_states(states: Sequence[CodeArray], shape: Sequence[int], count: int) -> IntArray:
    """Return the indices of `count` joint states, from each variable's `states`."""
    indices = np.zeros(count, np.int64)
    for codes, cardinality in zip(states, shape, strict=True):
        indices = indices * cardinality + codes
    return indices

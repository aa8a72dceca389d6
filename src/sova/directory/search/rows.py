"""Sets of rows of the index."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Scores: TypeAlias = NDArray[np.float32]


def mask_of(groups: Iterable[Rows | list[int]], size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    for rows in groups:
        mask[rows] = True
    return mask


def top(scores: Scores, count: int) -> Rows:
    """The positions of the highest scores above 0, in no order."""
    sample = scores[:: max(1, len(scores) // (64 * count))]  # Its cut is a cheap lower bound for that of the whole.
    least = np.partition(sample, -count)[-count] if len(sample) > count else 0
    found = np.flatnonzero(scores >= least if least > 0 else scores > 0)
    return found[np.argpartition(scores[found], -count)[-count:]] if len(found) > count else found

"""An inverted index: for each term, the rows that hold it and how often.

A posting is one 64-bit number (32 bits of term, 24 of row, 8 of count), and a segment is a sorted array of them.
Adding makes a new segment, and small segments merge. It is not a search library's index because those cannot take a
mask of rows that changes between searches, and because here an addition is visible at once, with no commit.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from sova.directory.search.rows import Mask, Rows

MAX_SEGMENT = 1 << 21
"""Postings. Searches wait for a merge, and one of this size takes about 10 ms."""


class Postings:
    def __init__(self) -> None:
        self._segments: list[NDArray[np.uint64]] = []

    def add(self, rows: Sequence[int], terms: Sequence[Mapping[int, int]]) -> None:
        hashes = np.fromiter(chain.from_iterable(terms), np.uint64)
        counts = np.fromiter(chain.from_iterable(it.values() for it in terms), np.uint64)
        owners = np.repeat(np.array(rows, np.uint64), [len(it) for it in terms])
        segment = np.sort(hashes << 32 | owners << 8 | np.minimum(counts, 255))
        while self._segments and len(self._segments[-1]) <= min(2 * len(segment), MAX_SEGMENT - len(segment)):
            segment = np.concatenate([self._segments.pop(), segment])
            segment.sort(kind="stable")  # Finds the two sorted runs, and merges them.
        self._segments.append(segment)

    def find(self, terms: Iterable[int]) -> list[tuple[Rows, NDArray[np.uint8]]]:
        """The rows and counts of each term."""
        first = np.array([term << 32 for term in terms], np.uint64)
        found: list[list[NDArray[np.uint64]]] = [[first[:0]] for _ in first]
        for segment in self._segments:
            starts, ends = segment.searchsorted(first), segment.searchsorted(first | 0xFFFF_FFFF, "right")
            for parts, start, end in zip(found, starts.tolist(), ends.tolist(), strict=True):
                parts.append(segment[start:end])
        postings = (np.concatenate(parts, dtype=np.uint32, casting="unsafe") for parts in found)
        return [((it >> 8).astype(np.intp), it.astype(np.uint8)) for it in postings]

    def keep(self, rows: Mask) -> None:
        """Forgets all other rows."""
        for position, segment in enumerate(self._segments):
            self._segments[position] = segment[rows[segment.astype(np.uint32) >> 8]]
        self._segments.sort(key=len, reverse=True)  # Those that have shrunk can merge again.

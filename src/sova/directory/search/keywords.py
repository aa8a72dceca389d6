"""BM25 over the words of every row."""

from array import array
from collections.abc import Collection, Mapping, Sequence
from math import log1p

import numpy as np

from sova.directory.search.postings import Postings
from sova.directory.search.rows import Mask, Rows, Scores

K1, B = 1.2, 0.75
"""BM25's usual constants."""


class KeywordTable:
    def __init__(self) -> None:
        self.postings = Postings()
        self._lengths = array("f")
        """0 for a row that is not in use."""
        self._entries = self._total_length = 0

    def add_row(self) -> None:
        self._lengths.append(0)

    def add(self, rows: Sequence[int], terms: Sequence[Mapping[int, int]]) -> None:
        self.postings.add(rows, terms)
        self._entries += len(rows)
        for row, counts in zip(rows, terms, strict=True):
            self._lengths[row] = length = sum(counts.values())
            self._total_length += length

    def clear(self, row: int) -> None:
        self._entries -= 1
        self._total_length -= int(self._lengths[row])
        self._lengths[row] = 0

    def scores(self, terms: Collection[int], allowed: Mask) -> Scores:
        """Scaled so that, among any number of entries, a word that only one of them has is worth about 1."""
        scores, entries = np.zeros(len(allowed), np.float32), self._entries
        for rows, counts in self.postings.find(terms):
            lengths = np.asarray(self._lengths).take(rows)
            if holders := int(np.count_nonzero(lengths > 0)):
                rarity = log1p((entries - holders + 0.5) / (holders + 0.5)) / log1p(entries)
                damping = lengths * (K1 * B * entries / self._total_length) + K1 * (1 - B)
                np.add.at(scores, rows, np.float32(rarity * (K1 + 1)) * counts / (counts + damping))
        scores *= allowed
        return scores

    def shares(self, terms: Collection[int], rows: Rows) -> Scores:
        """How much of the terms each row has, from 0 to 1."""
        counts = np.zeros(len(rows), np.float32)
        for holders, _ in self.postings.find(terms):
            counts += np.isin(rows, holders, kind="table")
        return counts / np.float32(len(terms))

"""An entry's meaning as bytes to store, and the table in which those are searched.

The bytes are a header, a vector for the whole description at 8 bits a dimension and, if there are skills, one for
each passage at 1 bit a dimension. Those rank as well as full vectors do, in a thirty-second of the space.
"""

from array import array
from collections.abc import Sequence
from hashlib import blake2b
from math import pi, sqrt
from struct import Struct

import numpy as np
import simsimd
from numpy.typing import NDArray

from sova.directory.search.model import DIMENSIONS, Model, Vector
from sova.directory.search.rows import Mask, Rows, Scores, top

RECIPE = b"2"
"""Raise it whenever the same passages would give other bytes."""
SIGN_BYTES = DIMENSIONS // 8
SIGN_COSINE = sqrt(2 / pi)
"""Between a vector and its signs. A cosine with the signs is too low by this factor."""
MAX_DILUTION = 0.15
"""The most that an unlike whole takes from a passage's similarity, so that one odd skill among many is not drowned."""

_HEADER = Struct("<Q16s")
"""The model's id, and a digest of the recipe and the passages."""
_WHOLE = slice(_HEADER.size, _HEADER.size + DIMENSIONS)


def embed(passages: Sequence[str], model: Model) -> bytes:
    whole = _quantised(model.embed(" ".join(passages)))
    parts = (_signs(model.embed(passage)) for passage in passages if len(passages) > 1)
    return b"".join([_HEADER.pack(model.id, _digest(passages)), whole.tobytes(), *parts])


def is_current(vectors: bytes, passages: Sequence[str], model: Model | None) -> bool:
    """With no model yet, those of any model are worth keeping."""
    if len(vectors) != _WHOLE.stop + SIGN_BYTES * len(passages) * (len(passages) > 1):
        return False
    model_id, digest = _HEADER.unpack_from(vectors)
    return digest == _digest(passages) and (model is None or model.id == model_id)


class VectorTable:
    def __init__(self) -> None:
        self._models = array("Q")
        self._wholes = bytearray()
        self._signs = [array("Q") for _ in range(SIGN_BYTES // 8)]
        """Of the wholes, and the only thing scanned. A column for each 64 bits is twice as fast to scan as rows."""
        self._parts: list[bytes] = []

    def add_row(self) -> None:
        self._models.append(0)
        self._wholes += bytes(DIMENSIONS)
        for column in self._signs:
            column.append(0)
        self._parts.append(b"")

    def set(self, row: int, vectors: bytes) -> None:
        self._models[row] = _HEADER.unpack_from(vectors)[0] if vectors else 0
        self._parts[row] = vectors[_WHOLE.stop :]
        if whole := vectors[_WHOLE]:
            self._wholes[row * DIMENSIONS : (row + 1) * DIMENSIONS] = whole
            for column, word in zip(self._signs, array("Q", _signs(np.frombuffer(whole, np.int8))), strict=True):
                column[row] = word

    def made_by(self, model: Model) -> Mask:
        return np.asarray(np.asarray(self._models) == np.uint64(model.id))

    def roughly_nearest(self, need: Vector, allowed: Mask, count: int) -> Rows:
        if np.count_nonzero(allowed) <= count:
            return np.flatnonzero(allowed)
        agreements, scratch = np.zeros(len(allowed), np.uint16), np.empty(len(allowed), np.uint64)
        for column, opposite in zip(self._signs, ~np.frombuffer(_signs(need), np.uint64), strict=True):
            agreements += np.bitwise_count(np.bitwise_xor(np.asarray(column), opposite, out=scratch))
        return top((agreements * allowed).astype(np.float32), count)

    def similarity_of_wholes(self, need: Vector, rows: Rows) -> Scores:
        return _cosines(need, np.frombuffer(self._wholes, np.int8).reshape(-1, DIMENSIONS).take(rows, axis=0))

    def similarity(self, need: Vector, rows: Rows) -> Scores:
        """Half for the whole and half for the best passage."""
        scores = self.similarity_of_wholes(need, rows)
        parts = [self._parts[row] for row in rows.tolist()]
        counts = np.array([len(it) // SIGN_BYTES for it in parts], np.intp)
        signs = np.unpackbits(np.frombuffer(b"".join(parts), np.uint8)).view(np.int8).reshape(-1, DIMENSIONS)
        skilled = counts > 0
        best = np.maximum.reduceat(_cosines(need, 2 * signs - 1), (counts.cumsum() - counts)[skilled]) / SIGN_COSINE
        scores[skilled] = np.maximum((scores[skilled] + best) / 2, best - MAX_DILUTION)
        return scores


def _digest(passages: Sequence[str]) -> bytes:
    return blake2b("\0".join(passages).encode(errors="replace"), digest_size=16, person=RECIPE).digest()


def _quantised(vector: Vector) -> NDArray[np.int8]:
    return np.asarray(np.rint(vector * (127 / np.abs(vector).max())), np.int8)


def _signs(vector: Vector | NDArray[np.int8]) -> bytes:
    return np.packbits(vector > 0).tobytes()


def _cosines(need: Vector, vectors: NDArray[np.int8]) -> Scores:
    distances = simsimd.cdist(vectors, _quantised(need)[None], "cosine") if len(vectors) else ()
    return np.asarray(1 - np.asarray(distances).ravel(), np.float32)

"""An entry's meaning as bytes to store, and the table in which those are searched."""

from array import array
from collections.abc import Sequence
from hashlib import blake2b
from struct import Struct

import numpy as np
import simsimd
from numpy.typing import NDArray

from sova.directory.search.model import DIMENSIONS, Model, Vector, unit
from sova.directory.search.postings import Mask, Rows

RECIPE = b"1"
"""Raise it whenever the same passages would give other bytes."""
SIGN_BYTES = DIMENSIONS // 8

_HEADER = Struct("<Q16s")
"""The model's id, and a digest of the recipe and the passages."""


def embed(passages: Sequence[str], model: Model) -> bytes:
    whole = model.embed(" ".join(passages))
    return _HEADER.pack(model.id, _digest(passages)) + _quantised(whole).tobytes()


def is_current(vectors: bytes, passages: Sequence[str], model: Model | None) -> bool:
    """With no model yet, those of any model are worth keeping."""
    if len(vectors) != _HEADER.size + DIMENSIONS:
        return False
    model_id, digest = _HEADER.unpack_from(vectors)
    return digest == _digest(passages) and (model is None or model.id == model_id)


def _digest(passages: Sequence[str]) -> bytes:
    return blake2b("\0".join(passages).encode(errors="replace"), digest_size=16, person=RECIPE).digest()


def _quantised(vector: Vector) -> NDArray[np.int8]:
    return np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8)


class VectorTable:
    def __init__(self) -> None:
        self._models = array("Q")
        self._wholes = bytearray()
        self._signs = bytearray()

    def add_row(self) -> None:
        self._models.append(0)
        self._wholes += bytes(DIMENSIONS)
        self._signs += bytes(SIGN_BYTES)

    def set(self, row: int, vectors: bytes) -> None:
        self._models[row] = _HEADER.unpack_from(vectors)[0] if vectors else 0
        if whole := vectors[_HEADER.size :]:
            self._wholes[row * DIMENSIONS : (row + 1) * DIMENSIONS] = whole

    def made_by(self, model: Model) -> Mask:
        return np.asarray(self._models) == np.uint64(model.id)

    def similarities(self, need: Vector, rows: Rows) -> NDArray[np.float32]:
        wholes = np.frombuffer(self._wholes, np.int8).reshape(-1, DIMENSIONS)[rows]
        return 1 - np.asarray(simsimd.cdist(_quantised(unit(need))[None], wholes, "cosine"), np.float32)[0]

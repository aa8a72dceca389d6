"""The sentence model: all-MiniLM-L6-v2 with 8-bit weights, on the CPU."""

from functools import lru_cache
from hashlib import file_digest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sova.directory.search.entry import DEFAULT_MODEL
from sova.directory.search.files import locate, unloadable

DIMENSIONS = 384
MAX_TOKENS = 256
"""What the model was made to read."""

Vector = NDArray[np.float32]


class Model:
    """Several threads may embed at once. Each uses one core, and releases the GIL."""

    def __init__(self, source: str | Path = DEFAULT_MODEL) -> None:
        """Reads a folder, or fetches a model from the hub by name unless it is cached. Raises ConfigError."""
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        onnxruntime.disable_telemetry_events()
        weights, vocabulary = locate(source)
        try:
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            tokenizer = Tokenizer.from_file(str(vocabulary))
            tokenizer.padding = tokenizer.truncation = None
            self._tokenizer = tokenizer.compile()
            if len(self.embed("hello")) != DIMENSIONS:
                raise ValueError(f"its vectors do not have {DIMENSIONS} dimensions")
        except Exception as error:  # These libraries' errors share no narrower base.
            raise unloadable(source, error) from error
        with weights.open("rb") as file:
            self.id = int.from_bytes(file_digest(file, "sha256").digest()[:8])
            """The same for the same weights, wherever they came from."""
        self.embed_word = lru_cache(maxsize=2048)(self.embed)

    def embed(self, text: str) -> Vector:
        """A vector of length 1. Texts are not batched: the model scales by batch, so each would sway the others."""
        tokens = self._tokenizer.encode(text.encode(errors="replace").decode()).ids
        ids = np.array([tokens[:-1][: MAX_TOKENS - 1] + tokens[-1:]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        total: Vector = self._session.run(None, inputs)[0][0].sum(axis=0)
        return total / np.linalg.norm(total)

    def knows(self, word: str) -> bool:
        """As a whole word, and not only as fragments."""
        return len(self._tokenizer.encode(word, add_special_tokens=False)) == 1

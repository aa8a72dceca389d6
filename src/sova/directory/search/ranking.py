"""How relevant each row is to a need, and whether it is relevant enough to be an answer.

Relevance is the similarity of meaning plus a share of the keyword score. Cheap measures of both pick a few rows out
of all that are allowed, and only those are scored in full.
"""

from math import log

import numpy as np

from sova.directory.search import text
from sova.directory.search.keywords import KeywordTable
from sova.directory.search.model import Model
from sova.directory.search.rows import Mask, Rows, Scores, mask_of, top
from sova.directory.search.vectors import VectorTable

KEYWORD_WEIGHT = 0.13
"""Relevance on the public sets is flat from 0.10 to 0.16."""
CANDIDATES = 1_000
"""From each cheap measure."""
FINALISTS = 100
MAX_FLOOR = 0.25
UNKNOWN_WORDS_FLOOR = 0.35
"""The model finds any string of fragments somewhat like any other."""
SHARE_OF_BEST = 1 / 3
"""Below this, a row is no alternative to the best."""
MAX_LOOKUP_TERMS = 3
"""A need this short may be a name or a code, so a row that has all its words meets it, whatever the model thinks."""
FAIR = 0.25
"""Relevance. Among ten agents it turns away 27 of the 33 best hits that were wrong, and 5 of the 43 that were right."""


def rank(
    need: str, allowed: Mask, limit: int, keywords: KeywordTable, vectors: VectorTable, model: Model | None
) -> list[tuple[int, float, float]]:
    """The rows that meet the need, best first, each with its similarity and its keyword score."""
    terms = text.terms(need)
    if not terms or not allowed.any():
        return []
    by_words = keywords.scores(terms, allowed) * np.float32(KEYWORD_WEIGHT)
    rows = top(by_words, CANDIDATES)
    if model is None:
        return _best(rows, np.zeros(len(rows), np.float32), by_words[rows], limit)

    meaning, embedded = model.embed(need), vectors.made_by(model)
    unembedded = rows[~embedded[rows]]
    nearest = vectors.roughly_nearest(meaning, allowed & embedded & ~mask_of([rows], len(allowed)), CANDIDATES)
    rows = np.concatenate([rows[embedded[rows]], nearest])
    roughly = vectors.similarity_of_wholes(meaning, rows) + by_words[rows]
    rows = rows[top(roughly + 1, max(limit, FINALISTS))]  # A whole that scores below 0 may yet hold the right skill.
    similarity = vectors.similarity(meaning, rows)

    relevance = similarity + by_words[rows]
    best = relevance.max(initial=0)
    met = (relevance >= SHARE_OF_BEST * best) & (best >= _floor(need, int(np.count_nonzero(allowed)), model))
    if len(terms) <= MAX_LOOKUP_TERMS:
        met |= keywords.shares(terms, rows) == 1
    rows = np.concatenate([rows[met], unembedded])
    return _best(rows, np.pad(similarity[met].clip(min=0), (0, len(unembedded))), by_words[rows], limit)


def weakness(need: str, ranked: list[tuple[int, float, float]], keywords: KeywordTable) -> list[bool]:
    """A row is weak if it is neither close in meaning nor has most of the need's words."""
    poor = [row for row, meaning, words in ranked if not meaning or meaning + words < FAIR]
    shares = keywords.shares(text.terms(need), np.array(poor, np.intp)).tolist() if poor else []
    weak = {row for row, share in zip(poor, shares, strict=True) if share <= 0.5}
    return [row in weak for row, _, _ in ranked]


def _floor(need: str, entries: int, model: Model) -> float:
    """What the best row must reach. The more entries there are, the better the best of them matches by chance.

    It is about as high as it can be while under 2% of real needs go unanswered, at each size of catalogue.
    """
    if not any(map(model.knows, text.content_words(need))):
        return UNKNOWN_WORDS_FLOOR
    return min(0.07 + 0.032 * log(entries), MAX_FLOOR)


def _best(rows: Rows, similarity: Scores, by_words: Scores, limit: int) -> list[tuple[int, float, float]]:
    order = np.lexsort((rows, -(similarity + by_words)))[:limit]
    return list(zip(rows[order].tolist(), similarity[order].tolist(), by_words[order].tolist(), strict=True))

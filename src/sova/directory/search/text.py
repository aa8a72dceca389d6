"""What search reads in a description or a need: passages for the model, and terms for the keyword index."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from zlib import crc32

from Stemmer import Stemmer

from sova.model.description import Description, Skill

MAX_PASSAGE_CHARS = 2_000
"""About what the model reads."""
MAX_EMBEDDED_SKILLS = 64
"""Each takes a few milliseconds to embed. Later ones are found by keyword."""
MAX_KEYWORD_CHARS = 50_000
"""Enough for a few hundred skills."""

_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[_-]")
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)")
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, where spaces do not mark off each word."""
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0eff\u1000-\u109f\u1780-\u17d3])+")
"""The ranges add the vowel signs of South and Southeast Asia, which `re` does not count as letters."""
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could d did do does for from had has have he her
    here him his how i if in into is it its just ll m me might my no not of on or our please re s she should so some
    such t than that the their them then there these they this those to ve very was we were what when where which who
    why will with would you your""".split()  # noqa: SIM905
)
_stem = Stemmer("english", 0).stemWord


def passages(description: Description) -> list[str]:
    """What the agent says of itself as a whole, then of each skill."""
    return [_passage(part) for part in parts_of(description)[: 1 + MAX_EMBEDDED_SKILLS]]


def keywords(name: str, description: Description) -> Counter[int]:
    texts = (text for part in parts_of(description) for text in (part.name, *_body(part)))
    counts = terms(" ".join(texts))
    for it in _terms_of.__wrapped__(name):  # No other entry has it, so it would only crowd the cache.
        counts.setdefault(it, 1)
    return counts


def parts_of(description: Description) -> list[Description | Skill]:
    return [description, *description.skills]


def _passage(part: Description | Skill) -> str:
    return f"{_spaced(part.name[:MAX_PASSAGE_CHARS])}: {' '.join(_body(part))}"[:MAX_PASSAGE_CHARS]


def _spaced(identifier: str) -> str:
    return _JOINT.sub(" ", identifier)


def _body(part: Description | Skill) -> tuple[str, ...]:
    return (part.description, *part.tags, *part.examples)


def terms(text: str) -> Counter[int]:
    """How often each word occurs, by the hash of its stem."""
    return Counter(chain.from_iterable(map(_terms_of, text[:MAX_KEYWORD_CHARS].split())))


def content_words(text: str) -> list[str]:
    return [word for word in _words(text) if word not in _STOP_WORDS]


def term(word: str) -> int:
    return crc32(word.encode(errors="replace"))


@lru_cache(maxsize=1 << 16)
def _terms_of(chunk: str) -> tuple[int, ...]:
    """`getWeather` yields its parts and also the whole, so that `YouTube` meets `youtube`."""
    if not chunk.isascii():
        chunk = unicodedata.normalize("NFKC", _ACCENT.sub("", unicodedata.normalize("NFKD", chunk)))
    words = dict.fromkeys(_words(chunk if chunk.islower() else f"{chunk} {_spaced(chunk)}"))
    return tuple(term(_stem(word)) for word in words if word not in _STOP_WORDS)


def _words(text: str) -> Iterable[str]:
    return _ASCII_WORD.findall(text.lower()) if text.isascii() else _any_words(text)


def _any_words(text: str) -> Iterable[str]:
    for word in _WORD.findall(text.casefold()):
        for position, run in enumerate(_UNSPACED.split(word)):
            if position % 2:
                yield from (run[start : start + 2] for start in range(max(1, len(run) - 1)))
            elif run:
                yield run

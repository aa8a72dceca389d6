"""Whether an agent meets a role's need, or only looks as if it did. No I/O, but the model may take a while.

Search ranks generously, and words that are shared lift a look-alike as they lift the real thing. So all of the need
must be said in one breath: word for word or, if the whole is close in meaning, with kindred words for the rest.
"""

import re
from collections.abc import Iterator
from heapq import nsmallest
from typing import TYPE_CHECKING

from sova.directory.listings import Listing

if TYPE_CHECKING:
    from sova.directory.search.model import Model

CLOSE = 0.6
"""A cosine. For "allocate emergency beds", "Allocates emergency funds to departments" reaches 0.47."""
KINDRED = 0.3
"""A cosine between two words. For "allocate", "reserves" reaches 0.40, "assigns" 0.32, and "rents" 0.26."""
MAX_SENTENCES, MAX_WORDS = 3, 24
"""In which kindred words are looked for. Each word takes the model a millisecond or two."""

_VAGUE = "agent assistant ai bot tool service server system app help use provide support"
"""The model finds these somewhat like any verb."""
_SENTENCE_END = re.compile(r"[.!?;](?:\s|$)|[\n\u3002]")
_DENIAL = re.compile(
    r"(?:\b(?:not(?! only| just)|never|cannot|unable to)|n['\u2019]t)\s(?:(?!\bbut\b)[^,.;:!?()\n])*", re.IGNORECASE
)
"""What an agent says that it does not do, to the end of the clause."""


def fits(need: str, listing: Listing, model: "Model | None") -> bool:
    from sova.directory.search import text

    if not need.strip():
        return True
    asked = text.terms(need).keys() - text.terms(listing.record.name).keys()
    gaps = []
    for title, sentence in _breaths(need, listing):
        if not (missing := asked - text.terms(f"{title} {sentence}").keys()):
            return True
        gaps.append((missing, f"{sentence} {title}"))
    if model is None or listing.similarity < CLOSE:
        return False
    spent = asked | text.terms(_VAGUE).keys()
    for missing, said in nsmallest(MAX_SENTENCES, gaps, key=lambda it: len(it[0])):
        lacking = [it for it in text.content_words(need) if text.terms(it).keys() & missing][:MAX_WORDS]
        others = [it for it in text.content_words(said) if not text.terms(it).keys() & spent][:MAX_WORDS]
        if all(any(model.embed_word(it) @ model.embed_word(other) >= KINDRED for other in others) for it in lacking):
            return True
    return False


def _breaths(need: str, listing: Listing) -> Iterator[tuple[str, str]]:
    """Each sentence, with the name and tags that it stands under. A need of several cannot be met in one."""
    from sova.directory.search import text

    is_long = _SENTENCE_END.search(need.rstrip(".!?; \n\u3002"))
    for part in text.parts_of(listing.description):
        said = "\n".join((part.description, *part.examples))[: text.MAX_KEYWORD_CHARS]
        said = said if _DENIAL.search(need) else _DENIAL.sub(" ", said)
        title = " ".join((part.name, *part.tags))[: text.MAX_PASSAGE_CHARS]
        yield from ((title, it) for it in ([said] if is_long else _SENTENCE_END.split(said)))

"""Whether an agent meets a role's need, or only looks as if it did. No I/O.

Search ranks generously, and words that are shared lift a look-alike as they lift the real thing. So they count here
only if all of the need's are said in one breath. Short of that, it is for meaning alone to be close.
"""

import re

from sova.directory.listings import Listing

CLOSE = 0.6
"""A cosine. For "allocate emergency beds", "Allocates emergency funds to departments" reaches 0.47."""

_SENTENCE_END = re.compile(r"[.!?;](?:\s|$)|[\n\u3002]")


def fits(need: str, listing: Listing) -> bool:
    if listing.similarity >= CLOSE or not need.strip():
        return True
    from sova.directory.search import text

    asked = text.terms(need).keys() - text.terms(listing.record.name).keys()
    for part in text.parts_of(listing.description):
        left = asked - text.terms(" ".join((part.name, *part.tags))).keys()
        said = "\n".join((part.description, *part.examples))[: text.MAX_KEYWORD_CHARS]
        if any(left <= text.terms(it).keys() for it in _sentences(said, need)):
            return True
    return False


def _sentences(said: str, need: str) -> list[str]:
    """A need of several sentences cannot be met in one."""
    return [said] if _SENTENCE_END.search(need.rstrip(".!?; \n\u3002")) else _SENTENCE_END.split(said)

"""What goes into a search index, what is asked of it, and what comes out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

from sova.model.content import Value
from sova.model.description import Description, Facts
from sova.model.errors import InvalidParams

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_NEED_CHARS = 2_000
"""The model reads no further."""
MAX_LIMIT = 1_000
MAX_CONDITIONS = 32
"""Each is a pass over the index."""

Mode: TypeAlias = Literal["hybrid", "keyword"]


class Entry(Value):
    name: str
    description: Description
    visibility: str = "private"
    """Any word. A search names those that its caller may see."""
    facts: Facts | None = None
    """In place of the description's."""
    hidden: bool = False
    """Kept, but never found: the agent is down."""
    vectors: bytes = b""
    """What an earlier put returned. They name their model and text, and are ignored if either has changed."""


class Near(Value):
    latitude: float
    longitude: float
    km: float


class Filter(Value):
    """An entry must meet every condition given. Letter case matters only in `visibility` and `names`."""

    visibility: Collection[str] | None = None
    """Any of these."""
    names: Sequence[str] | None = None
    """Any of these. One that ends in * stands for any ending."""
    protocols: Sequence[str] = ()
    """Any of these."""
    tags: Sequence[str] = ()
    """All of these, on the agent or its skills."""
    inputs: Sequence[str] = ()
    """Media types, all of which the agent must take. Either side may say `image/*` or `*/*`."""
    outputs: Sequence[str] = ()
    provider: str = ""
    """The organization."""
    resources: Mapping[str, float] = {}
    """At least this much of each."""
    region: str = ""
    country: str = ""
    near: Near | None = None


class Hit(Value):
    name: str
    relevance: float
    """Higher is better: `similarity` plus `keywords`. About 0.3 is a fair match, and 0.6 a close one."""
    similarity: float
    """Of meaning, as a cosine. 0 if the need or the entry has no vector."""
    keywords: float
    """What shared words add."""
    weak: bool = False
    """It is worth showing, but too poor a match to act on."""


class Results(Value):
    mode: Mode
    hits: Sequence[Hit]
    """Best first. Empty if nothing meets the need."""


def check_search(need: str, only: Filter, limit: int) -> None:
    if len(need) > MAX_NEED_CHARS:
        raise InvalidParams(f"the query has {len(need):,} characters; say what you need in {MAX_NEED_CHARS:,} or fewer")
    if not 1 <= limit <= MAX_LIMIT:
        raise InvalidParams(f"`limit` must be from 1 to {MAX_LIMIT:,}")
    if sum(map(len, (only.protocols, only.tags, only.inputs, only.outputs, only.resources))) > MAX_CONDITIONS:
        raise InvalidParams(f"a search may name at most {MAX_CONDITIONS} protocols, tags, media types and resources")
    if (near := only.near) and not (abs(near.latitude) <= 90 and abs(near.longitude) <= 180 and near.km >= 0):
        raise InvalidParams("`near` needs a latitude within ±90, a longitude within ±180 and a distance of 0 or more")

"""What ARD's requests hold, and which entries meet them. No I/O."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sova.directory.search import Filter
from sova.discovery.directories.serving import moment
from sova.formats.reader import clipped
from sova.model.errors import InvalidParams
from sova.model.json import Object

MAX_PAGE = 100
_Some = Meta(max_length=32)
_Count = Annotated[int, Meta(ge=1)]
_CLAUSE = re.compile(r"""\s*(\w+)\s*([=>:])\s*(?:'([^']*)'|"([^"]*)"|([^\s'"]+))\s*(?:AND\b|\Z)""", re.IGNORECASE)
_LIST_FIELDS = {"type": "type", "publisherId": "publisher"}
_TIMES = ("createdAfter", "updatedAfter")


class Query(Struct, forbid_unknown_fields=True):
    text: str = ""
    filter: Annotated[dict[str, str | Annotated[list[str], _Some]], _Some] | None = None

    @property
    def conditions(self) -> dict[str, list[str]]:
        return {path: [it] if isinstance(it, str) else it for path, it in (self.filter or {}).items()}

    def admits(self, entry: Object) -> bool:
        return all(not set(wanted).isdisjoint(values(entry, path)) for path, wanted in self.conditions.items())

    @property
    def indexed(self) -> Filter:
        """As much of the filter as the search index can apply."""
        tags = self.conditions.get("tags", [])
        return Filter(tags=tags if len(tags) == 1 else ())


class Search(Struct, rename="camel", forbid_unknown_fields=True):
    query: Query
    federation: Literal["auto", "referrals", "none"] = "auto"
    page_size: _Count = 10
    page_token: Annotated[str, Meta(pattern=r"^[0-9]{0,6}\Z")] | None = None


class Facet(Struct, rename="camel", forbid_unknown_fields=True):
    field: str
    limit: _Count = 20
    min_count: Annotated[int, Meta(ge=0)] = 1


class Facets(Struct):
    facets: Annotated[list[Facet], _Some]


class Explore(Struct, rename="camel", forbid_unknown_fields=True):
    result_type: Facets
    query: Query | None = None


def values(entry: Object, path: str) -> list[str]:
    """At a dotted path, through any lists on the way."""
    if path == "publisher":
        return str(entry.get("identifier")).split(":")[2:3]
    found: list[Any] = [entry]
    for key in path.split("."):
        inner = [it[key] for it in found if type(it) is dict and key in it]
        if not (found := [item for it in inner for item in (it if type(it) is list else [it])]):
            break
    return [it for it in found if type(it) is str]


def buckets(counts: Counter[str], facet: Facet) -> Object:
    ranked = sorted(((it, n) for it, n in counts.items() if n >= facet.min_count), key=lambda it: (-it[1], it[0]))
    return {
        "buckets": [{"value": value, "count": count} for value, count in ranked[: facet.limit]],
        "otherCount": sum(count for _, count in ranked[facet.limit :]),
    }


def list_filter(text: str) -> tuple[Callable[[Object, str], bool], datetime | None]:
    """A listing's expression, as a test of an entry and the time at which it was added; and its `updatedAfter`."""
    wanted: dict[str, str] = {}
    position = 0
    while text[position:].strip():
        if not (clause := _CLAUSE.match(text, position)) or clause[1] in wanted:
            raise InvalidParams("filter: expected clauses such as type = 'a,b' AND displayName = 'x', one to a field")
        wanted[clause[1]], position = clause[3] or clause[4] or clause[5] or "", clause.end()
    if other := next(iter(wanted.keys() - {*_LIST_FIELDS, "displayName", *_TIMES}), None):
        raise InvalidParams(f"filter: {clipped(other)} is none of displayName, {', '.join([*_LIST_FIELDS, *_TIMES])}")
    query = Query(filter={path: _words(wanted[name]) for name, path in _LIST_FIELDS.items() if name in wanted})
    title = wanted.get("displayName", "").casefold()
    created, updated = (moment(it, wanted[it]) if it in wanted else None for it in _TIMES)

    def admits(entry: Object, added: str) -> bool:
        is_new = not created or moment("", added) > created
        return is_new and query.admits(entry) and title in entry["displayName"].casefold()

    return admits, updated


def _words(text: str) -> list[str]:
    """Neither a media type nor a domain has a space, so one was a + that the client did not escape."""
    return [it.strip().replace(" ", "+") for it in text.split(",")]


def merged(*rankings: Iterable[Object]) -> list[Object]:
    """Best first. Of results with one identifier the first given stands, so no partner can displace a local one."""
    distinct: dict[str, Object] = {}
    for result in (it for ranking in rankings for it in ranking):
        distinct.setdefault(result["identifier"], result)
    return sorted(distinct.values(), key=lambda it: -it["score"])

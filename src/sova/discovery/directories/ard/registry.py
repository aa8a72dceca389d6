"""ARD's registry API. An agent that Sova can call is two entries: its A2A card and its MCP Server Card."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Literal
from urllib.parse import quote

from yarl import URL

from sova.directory.listings import Listing
from sova.directory.search.entry import MAX_LIMIT
from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking
from sova.discovery.directories.ard import partners, queries
from sova.discovery.directories.ard.queries import MAX_PAGE, Query
from sova.discovery.directories.serving import MAX_SCANNED, Api, Ask, Reply, Route, added_at, scan, spelt
from sova.discovery.documents import reading
from sova.discovery.documents.catalogs import entries_for
from sova.discovery.mechanism import Lead, Sighting, Unclear
from sova.discovery.target import Target
from sova.model import json
from sova.model.description import Link
from sova.model.errors import InvalidParams, NotFound, SovaError
from sova.model.json import Object
from sova.model.settings import BadSetting, Settings

MATCHES = 100
"""Agents that a text matches, unless a filter may rule out the best."""

_CODES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RATE_LIMIT_EXCEEDED"}


def _entries(ask: Ask, listing: Listing) -> list[Object]:
    if listing.record.source == "peer" and listing.record.visibility != "public":
        return []  # It is passed on with its origin's signature, and not as this node's.
    entries = list(entries_for(ask.window, listing, ask.request.headers))
    if listing.record.visibility == "public":
        return entries
    # The open documents are for public agents only. These two take a peer's key.
    url = entries[0]["url"] if len(entries) > 1 else f"{ask.base}/api/agents/{listing.record.name}/description"
    return [entries[0] | {"url": url}]


async def _matches(ask: Ask, query: Query) -> list[Object]:
    """By relevance alone, which keeps its order from one page to the next, as load and speed would not."""
    depth = MAX_LIMIT if query.conditions.keys() - {"type", "publisher"} else MATCHES
    found = await ask.window.directory.listings.find(query.text, query.indexed, depth, ask.caller)
    relevant = [(choice.factors[0].effect, listing) for listing, choice in found.matches]
    relevant.sort(key=lambda it: (-it[0], it[1].record.name))
    results, source = [], f"{ask.base}/ard"
    for count, (relevance, listing) in enumerate(relevant, 1):
        scored = {"score": max(0, min(100, round(100 * relevance))), "source": source}
        results += [it | scored for it in _entries(ask, listing) if query.admits(it)]
        if count % MAX_PAGE == 0:
            await asyncio.sleep(0)
    return results


async def _search(ask: Ask) -> Reply:
    search = ask.shaped(queries.Search)
    if not search.query.text.strip():
        raise InvalidParams("query.text: say what you need; GET /ard/agents lists everything")
    results = await _matches(ask, search.query)
    if search.federation == "auto":
        await ask.turn.aclose()
        results = queries.merged(results, *await partners.search(ask.window, search.query))
    start = int(search.page_token or 0)
    end = start + min(search.page_size, MAX_PAGE)
    answer: Object = {"results": results[start:end]}
    if search.federation == "referrals":
        answer["referrals"] = [partners.referral(it) for it in partners.of(ask.window)]
    return Reply(answer | ({"pageToken": str(end)} if end < len(results) else {}))


async def _explore(ask: Ask) -> Reply:
    explore = ask.shaped(queries.Explore)
    query, facets = explore.query or Query(), explore.result_type.facets
    counts = {it.field: Counter[str]() for it in facets}

    def count(entries: list[Object]) -> None:
        for entry in filter(query.admits, entries):
            for path, counter in counts.items():
                counter.update(set(queries.values(entry, path)))

    if query.text.strip():
        await asyncio.to_thread(count, await _matches(ask, query))
    elif (await scan(ask, 1, lambda it: count(_entries(ask, it)))).resume:
        raise InvalidParams(f"this registry has more than {MAX_SCANNED:,} agents to count; narrow it with query.text")
    return Reply({"resultType": "facets", "facets": {it.field: queries.buckets(counts[it.field], it) for it in facets}})


async def _list(ask: Ask) -> Reply:
    """A token names an agent, and with `~` after it says that the first of its entries has been given."""
    if ask.query.get("orderBy", "name").lower().split() not in (["name"], ["name", "asc"]):
        raise InvalidParams("orderBy: entries come in the order of their agents' names, and no other")
    admits, since = queries.list_filter(ask.query.get("filter", ""))
    size = min(ask.number("pageSize", 20, 1), MAX_PAGE)
    updated = await ask.window.directory.registry.entries.shared_since(since.timestamp()) if since else None

    def entries(listing: Listing) -> list[Object]:
        if updated is not None and listing.record.name not in updated:
            return []
        return [it for it in _entries(ask, listing) if admits(it, added_at(listing.record))]

    after = ask.after("pageToken", "~")
    rows: list[tuple[Object, str]] = []
    if ask.query.get("pageToken", "").endswith("~"):
        with suppress(NotFound):
            rows = [(it, after) for it in entries(await ask.window.directory.listings.get(after, ask.caller))[1:]]
    found, resume = await scan(ask, size, entries, after=after)
    for listing in found:
        *first, last = entries(listing)
        rows += [*((it, f"{listing.record.name}~") for it in first), (last, listing.record.name)]
    resume = rows[size - 1][1] if len(rows) > size else resume
    return Reply({"items": [it for it, _ in rows[:size]]} | ({"pageToken": resume} if resume else {}))


async def _get(ask: Ask, identifier: str) -> Reply:
    for listing in await spelt(ask, identifier.rpartition(":")[2]):
        for entry in _entries(ask, listing):
            if entry["identifier"] == identifier:
                return Reply(entry)
    raise NotFound("there is no entry with that identifier; GET /ard/agents lists them")


class Options(Settings, frozen=True, kw_only=True):
    query: str = ""
    """What to search for. Without it, the registry is listed."""
    filter: dict[str, tuple[str, ...]] = {}
    """Takes only the entries with one of these values at each dotted path, like
    {type: [application/mcp-server-card+json]}."""
    federation: Literal["auto", "referrals", "none"] = "auto"
    """Whether the registry is to search its partners (`auto`), name them for Sova to search (`referrals`), or
    neither.
    """
    limit: int = 100
    """The most results that are taken from a search."""

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise BadSetting(("limit",), "expected 1 or more")


class Ard(Api):
    Finding = Options
    shows_peers_more = True
    routes = (
        Route("POST", "/ard/search", _search),
        Route("POST", "/ard/explore", _explore),
        Route("GET", "/ard/agents", _list),
        Route("GET", "/ard/agents/([^/]+)", _get),
    )

    def refusal(self, error: SovaError, status: int) -> Reply:
        code = _CODES.get(status) or ("INVALID_ARGUMENT" if status < 500 else "INTERNAL_ERROR")
        return Reply({"errorCode": code, "message": str(error)}, status)

    def applies(self, target: Target) -> bool:
        return target.url is not None and target.url.path.rstrip("/").endswith("/ard")

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting | Lead, None]:
        base, gap = asking.base_of(target, "/search", "/agents"), None
        query = Query(filter={path: list(it) for path, it in options.filter.items()})
        async with aclosing((_searched if options.query else _listed)(base, crawler, options)) as pages:
            async for page, entries, referrals in pages:
                whole = [await _completed(it, base, crawler) for it in entries]
                kept = whole if options.query else list(filter(query.admits, whole))
                read = await asyncio.to_thread(reading.read, _as_catalog(page, kept))
                gap = gap or read.gap
                for result in read.results:
                    yield result
                for referral in referrals[: reading.MAX_POINTERS]:
                    if lead := reading.lead(page.url, Link(asking.text_at(referral, "url"), reading.REGISTRY)):
                        yield lead
        if gap:
            raise gap


_Pages = AsyncGenerator[tuple[Page, list[Object], list[Object]], None]
"""Each with its entries and its referrals."""


def _token(page: Page, document: Any) -> str:
    return asking.text_at(document, "pageToken")


async def _listed(base: URL, crawler: Crawler, options: Options) -> _Pages:
    async def fetch(token: str) -> Page:
        try:
            return await asking.ask(
                crawler, asking.beneath(base, "/agents", {"pageSize": MAX_PAGE, "pageToken": token})
            )
        except asking.Absent as error:
            raise Unclear(f"the registry cannot be listed: {error}; give `ard` a `query` to search it") from None

    async for page, document in asking.pages("", fetch, _token):
        yield page, asking.items_of(document, "items"), []


async def _searched(base: URL, crawler: Crawler, options: Options) -> _Pages:
    query = {"text": options.query} | ({"filter": options.filter} if options.filter else {})
    body, left = (
        {"query": query, "federation": options.federation, "pageSize": min(options.limit, MAX_PAGE)},
        options.limit,
    )

    async def fetch(token: str) -> Page:
        return await asking.ask(
            crawler, asking.beneath(base, "/search"), body | ({"pageToken": token} if token else {})
        )

    async for page, document in asking.pages("", fetch, _token):
        results = asking.items_of(document, "results")[:left]
        left -= len(results)
        is_referred = options.federation == "referrals" and document.get("referrals")
        yield page, results, asking.items_of(document, "referrals") if is_referred else []
        if not left:
            return


async def _completed(result: Object, base: URL, crawler: Crawler) -> Object:
    """Without what changes from one search to the next. Since 0.91 a result may be no more than an identifier."""
    if not result.keys() & {"url", "data"} and (identifier := asking.text_at(result, "identifier")):
        with suppress(asking.Absent):
            page = await asking.ask(crawler, asking.beneath(base, f"/agents/{quote(identifier, safe='')}"))
            result = entry if type(entry := page.json()) is dict else result
    return {key: it for key, it in result.items() if key not in ("score", "source")}


def _as_catalog(page: Page, entries: list[Object]) -> Page:
    return page._replace(url=page.url.with_query(None), headers={}, body=json.encode({"entries": entries}))

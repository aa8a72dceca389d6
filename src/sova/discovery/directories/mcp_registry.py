"""The MCP Registry's API, version 0.1: Sova as a sub-registry at `/registry`, and any registry as a source."""

import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

from msgspec.structs import replace

from sova import formats
from sova.directory.listings import Listing
from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking
from sova.discovery.directories.serving import (
    Api,
    Ask,
    NotOffered,
    Reply,
    Route,
    added_at,
    moment,
    scan,
    spelt,
    timestamp,
)
from sova.discovery.documents.cards import server_name
from sova.discovery.mechanism import Sighting
from sova.discovery.target import Target
from sova.discovery.window import WORLD
from sova.formats import mcp
from sova.formats.writing import present
from sova.model.description import Description
from sova.model.errors import CursorExpired, InvalidParams, NotFound, SovaError
from sova.model.json import Object
from sova.model.settings import Settings
from sova.store.entries import Entries

VERSION = "1.0.0"
"""Of every server. Mirrors delete by name and version, and the version of an agent that has gone is not known."""
MAX_PAGE = 100
CHANGES_AT_ONCE = 1000

_SERVERS = r"/registry/v0(?:\.1)?/servers"


def _is_served(listing: Listing) -> bool:
    return listing.callable or bool(listing.description.packages)


def _item(ask: Ask, name: str, about: Description, known: Object) -> Object:
    identifier = server_name(ask.base, name)
    server = formats.named("mcp").write(replace(about, identifier=identifier, version=VERSION))
    own = {f"{identifier.partition('/')[0]}/agent": present({"name": name, "version": about.version})}
    return {"server": server, "_meta": {mcp.STATUS: present(known) | {"isLatest": True}} | own}


def _active(ask: Ask, listing: Listing, updated_at: str = "") -> Object:
    known = {"status": "active", "publishedAt": added_at(listing.record), "updatedAt": updated_at}
    return _item(ask, listing.record.name, ask.window.offered(listing, ask.request.headers), known)


def _listed(items: list[Object], cursor: str = "") -> Reply:
    return Reply({"servers": items, "metadata": {"count": len(items)} | present({"nextCursor": cursor})})


def _sought(ask: Ask) -> Callable[[str], bool]:
    namespace, text = server_name(ask.base, ""), ask.query.get("search", "").lower()
    return lambda name: text in (namespace + name).lower().replace("@", "_")


async def _list(ask: Ask) -> Reply:
    limit = min(ask.number("limit", 30, 1), MAX_PAGE)
    if ask.query.get("version", "latest") not in ("latest", VERSION):
        return _listed([])
    if since := ask.query.get("updated_since"):
        return await _changed(ask, moment("updated_since", since).timestamp(), limit)
    is_sought = _sought(ask)
    found, resume = await scan(
        ask, limit, lambda it: _is_served(it) and is_sought(it.record.name), after=ask.after("cursor")
    )
    return _listed([_active(ask, it) for it in found], resume)


async def _changed(ask: Ask, since: float, limit: int) -> Reply:
    """In the order of the changes, each as it stands now. An agent that is no longer public counts as deleted."""
    directory = ask.window.directory
    if not re.fullmatch("[0-9]{0,18}", given := ask.query.get("cursor", "")):
        raise InvalidParams("cursor: send back what the page before gave, with the same `updated_since`")
    start = int(given) if given else await _last_before(directory.registry.entries, since)
    changes, reached, more = await directory.listings.changes(start, CHANGES_AT_ONCE, WORLD)
    latest: dict[str, float] = {}
    is_sought = _sought(ask)
    for it in (it for it in changes if it.kind not in ("up", "down") and is_sought(it.name)):
        if len(latest) == limit and it.name not in latest:
            reached, more = it.number - 1, True
            break
        latest[it.name] = it.at
    records, items = await directory.registry.records(latest), []
    for name, at in latest.items():
        record = records.get(name)
        is_public = record is not None and record.left_at is None and record.visibility == "public"
        if record and is_public and _is_served(listing := directory.listings.of(record)):
            items.append(_active(ask, listing, timestamp(at)))
        else:
            gone = Description(name, "No longer listed.")
            items.append(_item(ask, name, gone, {"status": "deleted", "updatedAt": timestamp(at)}))
    return _listed(items, str(reached) if more else "")


async def _last_before(entries: Entries, since: float) -> int:
    """The number of the last change before that time, by bisection."""
    low, high = oldest, _ = await entries.span()
    while low < high:
        middle = (low + high) // 2
        following = await entries.changes(middle, 1)
        low, high = (middle + 1, high) if following and following[0].at < since else (low, middle)
    if oldest and low == oldest:
        raise CursorExpired("updated_since: deletions that long ago are forgotten; list the servers without it")
    return low


async def _server(ask: Ask, name: str) -> Object:
    for listing in await spelt(ask, name.partition("/")[2]):
        if server_name(ask.base, listing.record.name) == name and _is_served(listing):
            return _active(ask, listing)
    raise NotFound("there is no such server")


async def _versions(ask: Ask, name: str) -> Reply:
    return _listed([await _server(ask, name)])


async def _version(ask: Ask, name: str, version: str) -> Reply:
    if version not in ("latest", VERSION):
        raise NotFound(f"every server here has the one version {VERSION}")
    return Reply(await _server(ask, name))


async def _publish(ask: Ask, *_: str) -> Reply:
    raise NotOffered("this sub-registry is read-only; register an agent with PUT /api/agents/NAME")


class Options(Settings, frozen=True, kw_only=True):
    search: str = ""
    """Takes only the servers whose names contain this."""
    updated_since: str = ""
    """Takes only the servers that have changed since this time, like 2026-01-31T12:00:00Z."""


class McpRegistry(Api):
    Finding = Options
    routes = (
        Route("GET", _SERVERS, _list),
        Route("GET", f"{_SERVERS}/(.+)/versions", _versions),
        Route("GET", f"{_SERVERS}/(.+)/versions/([^/]+)", _version),
        Route("POST", r"/registry/v0(?:\.1)?/publish", _publish),
        *(Route(it, f"{_SERVERS}/(.+)/versions/([^/]+)", _publish) for it in ("PUT", "DELETE")),
    )

    def refusal(self, error: SovaError, status: int) -> Reply:
        return Reply({"error": str(error)}, status)

    def applies(self, target: Target) -> bool:
        return target.url is not None and target.url.path.rstrip("/").endswith("/v0.1")

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        """The latest version of each server. One that is deleted is not seen, and so is removed."""
        base, harvest = asking.base_of(target, "/v0.1/servers", "/v0.1"), asking.Harvest()
        query = {"version": "latest", "search": options.search, "updated_since": options.updated_since}

        async def fetch(cursor: str) -> Page:
            url = asking.beneath(base, "/v0.1/servers", {**query, "limit": MAX_PAGE, "cursor": cursor})
            return await asking.ask(crawler, url)

        async for page, document in asking.pages("", fetch, _cursor):
            listed = (it for it in asking.items_of(document, "servers") if not mcp.is_deleted(it))
            for sighting in await harvest.of(page, (it.get("server", it) for it in listed)):
                yield sighting
        harvest.finish()


def _cursor(page: Page, document: Any) -> str:
    return asking.text_at(document, "metadata", "nextCursor")

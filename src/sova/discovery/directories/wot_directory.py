"""The Thing Description Directory of W3C WoT Discovery, at `/wot`."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from yarl import URL

from sova.background import paced
from sova.directory.listings import Listing
from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking, registering
from sova.discovery.directories.serving import Api, Ask, NotOffered, Reply, Route, moment, scan
from sova.discovery.documents.cards import as_thing
from sova.discovery.documents.reading import next_link, resolved
from sova.discovery.mechanism import Sighting, Unclear
from sova.discovery.target import Target
from sova.discovery.window import PAGE, WORLD
from sova.formats.reader import Node, Unusable
from sova.model import json
from sova.model.errors import InvalidParams, NotFound, SovaError
from sova.model.json import Object
from sova.net import sse
from sova.protocols.wot.wire.description import URN as _URN

FORMAT = "wot"
MAX_PAGE = 100
HEARTBEAT = 15.0
MAX_TTL = 365 * 86_400

_THING = "/wot/things/(.+)"
_TD, _LD = "application/td+json", "application/ld+json"
_CONTEXT = ["https://www.w3.org/2022/wot/td/v1.1", "https://www.w3.org/2022/wot/discovery"]
_EVENTS = {"added": "thing_created", "updated": "thing_updated", "expired": "thing_deleted", "removed": "thing_deleted"}


async def _itself(ask: Ask) -> Reply:
    things = {"type": "array", "readOnly": True, "forms": [{"href": "things{?offset,limit}", "contentType": _LD}]}
    events = {
        name: {"forms": [{"op": "subscribeevent", "href": f"events/{name}", "subprotocol": "sse"}]}
        for name in _EVENTS.values()
    }
    paging = {"uriVariables": {"offset": {"type": "integer"}, "limit": {"type": "integer"}}}
    directory = {
        "@context": _CONTEXT,
        "@type": "ThingDirectory",
        "title": "Sova",
        "base": f"{ask.base}/wot/",
        "securityDefinitions": {"nosec": {"scheme": "nosec"}},
        "security": "nosec",
        "properties": {"things": things | paging},
        "events": events,
    }
    return Reply(directory, media_type=_TD)


def _thing(ask: Ask, listing: Listing) -> Object:
    return as_thing(ask.window, listing, ask.request)


def _name(identifier: str) -> str:
    return identifier.removeprefix(_URN) if identifier.startswith(_URN) else registering.name_for(identifier)


async def _list(ask: Ask) -> Reply:
    """A `next` link also has `after`, so that following it costs the same however far in it is."""
    if ask.query.keys() & {"sort_by", "sort_order"} or ask.query.get("format", "array") != "array":
        raise NotOffered("things come as an array, in the order of their ids")
    offset, limit, after = ask.number("offset", 0), min(ask.number("limit", MAX_PAGE, 1), MAX_PAGE), ask.after("after")
    version = await ask.window.directory.registry.feed.latest()
    found, resume = await scan(ask, limit, after=after, skip=0 if after else offset)
    links = [(b"link", f'<{ask.url("/wot/things")}>; rel="canonical"; etag="{version}"'.encode())]
    links += [ask.next_link("/wot/things", offset=offset + limit, limit=limit, after=resume)] if resume else []
    return Reply([_thing(ask, it) async for it in paced(found)], headers=links, media_type=_LD)


async def _get(ask: Ask, identifier: str) -> Reply:
    own = await registering.as_registered(ask, name := _name(identifier), FORMAT)
    return Reply(own or _thing(ask, await ask.window.get(name)), media_type=_TD)


def _ttl(thing: Object) -> float | None:
    registration = Node(thing).child("registration")
    ttl = registration.peek("ttl")
    if ttl is None and (expires := registration.text("expires")):
        ttl = (moment("registration.expires", expires) - datetime.now(UTC)).total_seconds()
    if ttl is not None and not (type(ttl) in (int, float) and ttl >= 1):
        raise InvalidParams("registration: `ttl` must be 1 second or more, and `expires` in the future")
    return ttl and min(ttl, MAX_TTL)


async def _keep(ask: Ask, identifier: str, thing: Object) -> bool:
    """Whether it is new."""
    if thing.get("id") != identifier or identifier.startswith(_URN) or ":" not in identifier:
        raise InvalidParams(f"id: it must be the URI in the path, and not begin with {_URN}; POST a thing with no id")
    given = {"description": registering.checked(thing, FORMAT), "ttl": _ttl(thing)}
    return (await registering.register(ask, _name(identifier), given))[1]


async def _create(ask: Ask) -> Reply:
    if "id" in (thing := ask.document()):
        raise InvalidParams("a thing that has an id is PUT at /wot/things/ID")
    await _keep(ask, identifier := uuid.uuid4().urn, thing | {"id": identifier})
    return Reply(None, 201, [(b"location", str(ask.url(f"/wot/things/{identifier}")).encode())])


async def _put(ask: Ask, identifier: str) -> Reply:
    return Reply(status=201 if await _keep(ask, identifier, ask.document()) else 204)


async def _patch(ask: Ask, identifier: str) -> Reply:
    thing = registering.require_document(await registering.require_own(ask, _name(identifier)), FORMAT)
    await _keep(ask, identifier, registering.patched(thing, ask.document()))
    return Reply(status=204)


async def _delete(ask: Ask, identifier: str) -> Reply:
    return await registering.remove(ask, _name(identifier))


async def _search(ask: Ask) -> Reply:
    raise NotOffered("Sova has no JSONPath, XPath or SPARQL; list /wot/things, or search with POST /ard/search")


async def _events(ask: Ask, kind: str) -> Reply | None:
    if kind and kind not in _EVENTS.values():
        raise NotFound(f"the events are {', '.join(dict.fromkeys(_EVENTS.values()))}")
    if ask.query.get("diff") == "true" and kind != "thing_deleted":
        raise NotOffered("an event holds only the thing's id; leave `diff` out")
    directory, last = ask.window.directory, ask.request.headers.get("last-event-id", "")
    if last and not (last.isascii() and last.isdigit() and len(last) < 19):
        raise InvalidParams("Last-Event-ID: expected the id of an event from this directory")
    cursor = int(last) if last else await directory.registry.feed.latest()
    await directory.registry.feed.read(cursor, 1)  # A cursor that has expired is refused while that can be said.
    if ask.request.method == "HEAD":
        return Reply(media_type="text/event-stream")
    await ask.request.stream(_frames(ask, kind, cursor))
    return None


async def _frames(ask: Ask, kind: str, cursor: int) -> AsyncIterator[bytes]:
    directory = ask.window.directory
    yield b""
    while not directory.registry.feed.closed:
        changes, cursor, _ = await directory.listings.changes(cursor, PAGE, WORLD, wait=HEARTBEAT)
        yield b"".join(
            f"event: {event}\n".encode() + sse.frame(json.encode({"id": _URN + it.name}), it.number)
            for it in changes
            if (event := _EVENTS.get(it.kind)) and kind in ("", event)
        )


class WotDirectory(Api):
    Publishing = registering.Registering
    routes = (
        Route("GET", "/wot", _itself),
        Route("GET", "/wot/things", _list),
        Route("GET", _THING, _get),
        Route("GET", "/wot/search/.*", _search),
        Route("GET", "/wot/events(?:/([^/]+))?", _events, "stream"),
        registering.write("POST", "/wot/things", _create),
        registering.write("PUT", _THING, _put),
        registering.write("PATCH", _THING, _patch),
        registering.write("DELETE", _THING, _delete),
    )

    def refusal(self, error: SovaError, status: int) -> Reply:
        reply = super().refusal(error, status)
        if isinstance(error, Unusable):
            reply.document["validationErrors"] = [{"field": "(root)", "description": str(error)}]
        return reply

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting, None]:
        first, harvest = await _listing(target, crawler), asking.Harvest(_without_registration)
        async for page, document in asking.pages(first, partial(asking.ask, crawler), _next):
            things = asking.items_of(document, "members" if type(document) is dict else "")
            for sighting in await harvest.of(page, things):
                yield sighting
        harvest.finish()


async def _listing(target: Target, crawler: Crawler) -> URL:
    """The target is the listing, the directory's own description, or the address that `/things` is beneath."""
    base = asking.base_of(target, "/things")
    if target.url and not target.url.path.rstrip("/").endswith("/things"):
        with suppress(Unclear):
            page = await asking.ask(crawler, target.url)
            directory = Node(document if type(document := page.json()) is dict else {})
            for form in directory.child("properties").child("things").children("forms"):
                root = resolved(page.url, directory.url("base")) or page.url
                if url := resolved(root, form.url("href").partition("{")[0]):
                    return url.update_query(limit=MAX_PAGE)
    return asking.beneath(base, "/things", {"limit": MAX_PAGE})


def _next(page: Page, document: Any) -> URL | None:
    return next_link(page) or resolved(page.url, asking.text_at(document, "next"))


def _without_registration(thing: Object) -> Object:
    """It has the time of the very request."""
    return {key: it for key, it in thing.items() if key != "registration"}

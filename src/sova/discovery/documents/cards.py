"""The documents that describe one agent. At a node's root they describe its only public agent, or the one chosen."""

import asyncio
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from msgspec.structs import replace
from yarl import URL

from sova import formats
from sova.directory.listings import Listing
from sova.discovery.documents.links import Published, WellKnown
from sova.discovery.target import Target
from sova.discovery.window import DESCRIPTIONS, Window, serve_document
from sova.formats import mcp, openapi
from sova.formats.writing import domain
from sova.model.description import Authentication, Description, Interface, Link
from sova.model.errors import NotFound
from sova.model.json import Object
from sova.model.settings import Settings
from sova.net.asgi import HttpRequest
from sova.protocols.a2a.inbound.http import HttpServer
from sova.protocols.a2a.wire.card import WELL_KNOWN
from sova.protocols.anp.inbound.places import agent_description
from sova.protocols.wot.inbound.places import thing_description
from sova.protocols.wot.wire.description import URN
from sova.telemetry import Access

SERVER_CARD = "/server-card"


async def serve_as(request: HttpRequest, window: Window, about: Description, format: str) -> None:
    await _serve_written(request, window, partial(formats.named(format).write, about), format)


async def serve_listing(request: HttpRequest, window: Window, listing: Listing, format: str) -> None:
    if format == "wot":
        await _serve_written(request, window, partial(as_thing, window, listing, request), format)
    elif format == "anp" and listing.callable:
        write = partial(agent_description, window.site, listing.record.name, listing.description, request.headers)
        await _serve_written(request, window, write, format)
    else:
        await serve_as(request, window, offered(window, listing, format, request), format)


async def _serve_written(request: HttpRequest, window: Window, write: Callable[[], Object], format: str) -> None:
    async with window.turns.taken():
        document = await asyncio.to_thread(write)
    await serve_document(request, document, formats.named(format).media_type)


def as_thing(window: Window, listing: Listing, request: HttpRequest) -> Object:
    """The one at the agent's own address, if it can be called."""
    record, about = listing.record, window.offered(listing, request.headers)
    if listing.callable:
        return thing_description(window.site, record.name, about, record.source, request.headers)
    tags = [it for it in about.tags if it != "ThingDirectory"]  # Its links are not shown.
    return formats.named("wot").write(replace(about, identifier=URN + record.name, tags=tags))


def offered(window: Window, listing: Listing, format: str, request: HttpRequest) -> Description:
    """With what the format needs to tell it from other agents, and to lead a reader on."""
    name, about = listing.record.name, window.offered(listing, request.headers, format)
    if format in ("mcp", "mcp-card"):
        return replace(about, identifier=server_name(window.site.base_url(request.headers), name))
    if format == "agents-json":
        return replace(
            about, links=[Link(window.description_url(name, "openapi", request.headers), openapi.MEDIA_TYPE)]
        )
    return about


def host_of(base_url: str) -> str:
    return domain(Description("", interfaces=[Interface(base_url)]))


def server_name(base_url: str, name: str) -> str:
    return f"{'.'.join(reversed(host_of(base_url).split('.')))}/{name.replace('@', '_')}"


class Descriptions(Published):
    """What catalogues link to."""

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        name, _, format = unquote(path).removeprefix(f"{DESCRIPTIONS}/").partition("/")
        listing = await window.get(name)
        access.agent = name
        await serve_listing(request, window, listing, format or "a2a")


class Choice(Settings, frozen=True, kw_only=True):
    agent: str = ""
    """The public agent that this document describes. By default, the only one."""


class Card(WellKnown):
    Publishing = Choice
    format: str

    async def chosen(self, window: Window) -> Listing:
        found = [await window.get(self.settings.agent)] if self.settings.agent else await window.first(2)
        if len(found) != 1 or not found[0].callable:
            raise NotFound("no one agent stands for this node; /.well-known/ard.json lists the public ones")
        return found[0]

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        await serve_listing(request, window, await self.chosen(window), self.format)


class A2aCard(Card):
    paths = WELL_KNOWN

    def applies(self, target: Target) -> bool:
        return _may_be_an_agent(target)

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        access.agent = (await self.chosen(window)).record.name
        await HttpServer(window.site).serve(request, access.agent, path, access)


class Thing(Card):
    paths, format = ("/.well-known/wot",), "wot"

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        """With no one agent to describe, it leads to the directory of things."""
        try:
            await super().show(request, path, window, access)
        except NotFound:
            if "wot-directory" not in window.serving:
                raise
            location = str(URL(f"{window.site.base_url(request.headers)}/wot")).encode()
            await request.respond(307, b"", headers=[(b"location", location), (b"access-control-allow-origin", b"*")])


class AgentsJson(Card):
    paths, format = ("/.well-known/agents.json",), "agents-json"


class McpCard(Card):
    """Its specified place is beneath the server's address. Most cards are at the well-known path all the same."""

    paths, format = ("/.well-known/mcp/server-card.json", f"/mcp{SERVER_CARD}"), "mcp-card"

    def applies(self, target: Target) -> bool:
        return _may_be_an_agent(target)

    def places(self, url: URL) -> list[URL]:
        if url.path == "/" or url.path.endswith(".json"):
            return super().places(url)[:1]
        path = url.raw_path.rstrip("/").removesuffix(SERVER_CARD) + SERVER_CARD
        return [url.with_path(path, encoded=True, keep_query=True)]

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        if path == self.paths[1]:
            await serve_as(request, window, _directory(window, request), self.format)
            return
        is_root = path == self.paths[0]
        listing = await (self.chosen(window) if is_root else window.get(unquote(path.split("/")[2])))
        await serve_listing(request, window, listing, self.format)


def _may_be_an_agent(target: Target) -> bool:
    """An agent's address may have a path, with its card beneath."""
    url = target.url
    return url is not None and url.suffix not in (".json", ".yaml", ".yml") and ".well-known" not in url.parts


def _directory(window: Window, request: HttpRequest) -> Description:
    """The server at `/mcp`."""
    base = window.site.base_url(request.headers)
    return Description(
        "Sova",
        "Finds agents by need, and calls them.",
        identifier=server_name(base, "_directory"),  # No agent's name begins so.
        interfaces=[Interface(f"{base}/mcp", "mcp", mcp.HTTP)],
        authentication=[Authentication("bearer")] if window.site.gate.needs_key else (),
    )

"""The directory as the world may see it: public entries only, with Sova's addresses in place of the agents'."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from sova.background import paced
from sova.directory.definition import RUN_FORMATS
from sova.directory.directory import Directory
from sova.directory.listings import Listing
from sova.discovery.pacing import Turns
from sova.model import json
from sova.model.call import Caller, Standing
from sova.model.description import Authentication, Description, Facts, Interface
from sova.net.asgi import Headers, HttpRequest
from sova.net.client import Client
from sova.net.etag import respond_unless_known
from sova.protocols.site import Site

WORLD = Caller("sova", "world", Standing.WORLD)
"""Pass it to `directory.listings`. No credential makes this caller, and no rule applies to it."""
PAGE = 256
DESCRIPTIONS = "/descriptions"
_CACHING = (
    (b"cache-control", b"public, max-age=60"),
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"ETag"),
)


@dataclass(frozen=True, slots=True)
class Window:
    site: Site
    directory: Directory
    client: Client
    serving: set[str] = field(default_factory=set)
    """The mechanisms that are installed and not turned off."""
    turns: Turns = field(default_factory=Turns)
    """At writing a document."""

    async def public(self) -> AsyncGenerator[Listing, None]:
        """By name."""
        after = ""
        while page := await self.directory.listings.page(after, PAGE, WORLD):
            after = page[-1].record.name
            async for listing in paced(page):
                yield listing

    async def first(self, limit: int = PAGE, after: str = "") -> list[Listing]:
        return await self.directory.listings.page(after, limit, WORLD)

    async def get(self, name: str) -> Listing:
        """Raises NotFound, in the same words for one that is not public as for one that is not there."""
        return await self.directory.listings.get(name, WORLD)

    def carries_on(self, mechanism: str) -> bool:
        """For an announcer that has been cancelled: whether a node of the cluster goes on with what it announced."""
        return self.directory.lead.carries_on(f"publish/{mechanism}")

    def description_url(self, name: str, format: str, headers: Mapping[str, str] = {}) -> str:
        """Where anyone can fetch a public agent's description in that format."""
        return f"{self.site.base_url(headers)}{DESCRIPTIONS}/{name}/{format}"

    def offered(self, listing: Listing, headers: Mapping[str, str] = {}, format: str = "") -> Description:
        return offered(self.site, listing, headers, format)


def offered(site: Site, listing: Listing, headers: Mapping[str, str], format: str = "") -> Description:
    """Its description, as it is reached through Sova. A `format` that is one protocol's own gets that address."""
    about = replace(listing.description, facts=None if listing.facts == Facts() else listing.facts)
    about.name = about.name or listing.record.name  # It may not have answered yet.
    if listing.callable:
        url = site.agent_url(listing.record.name, headers)
        about.interfaces = [
            Interface(url, "a2a", "JSONRPC", "1.0"),
            Interface(f"{url}/mcp", "mcp", "streamable-http"),
        ]
        if format in RUN_FORMATS:
            about.interfaces = [Interface(f"{url}/{format}", format)]
        about.authentication = [Authentication("bearer")] if site.gate.needs_key else ()
        about.streams = True
    return about


async def serve_document(request: HttpRequest, document: object, media_type: str, headers: Headers = ()) -> None:
    """One that is the same for everyone, so any cache and any web page may have it."""
    body = document if type(document) is bytes else json.encode(document)
    await respond_unless_known(request, body, media_type.encode(), [*_CACHING, *headers])

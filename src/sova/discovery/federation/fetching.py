"""Asks a peer for one page over HTTP, and checks the proof that comes with it."""

import asyncio

from yarl import URL

from sova.discovery.federation import wire
from sova.discovery.federation.settings import PeerSettings
from sova.discovery.federation.wire import Ask, Page
from sova.model import json
from sova.model.errors import Unreachable
from sova.net.client import Client, Route
from sova.protocols.upstream import origin_of

PATIENCE = 15.0
"""Seconds for a page, beyond those for which the peer was asked to wait."""
MAX_PAGE_BYTES = 4 * wire.PAGE_BYTES
_PROBLEMS = {
    401: "it does not know this node's `key`",
    403: "it does not take this node for a peer; it needs `peer: true` in its `callers`",
    404: "it does not federate at that `url`",
}


def route_to(peer: PeerSettings) -> Route:
    key, own = peer.key.strip(), origin_of(URL(peer.url))
    return Route(lambda url: origin_of(url) == own, {"Authorization": f"Bearer {key}"} if key else {}, peer.tls)


async def fetch_page(client: Client, peer: URL, route: Route, ask: Ask) -> tuple[Page, int]:
    """With its size in bytes."""
    url, headers, asked = peer / wire.PATH[1:], {"Content-Type": "application/json"}, json.encode(ask)
    try:
        async with asyncio.timeout(ask.wait + PATIENCE):
            with await client.request("POST", url, route, headers, asked, redirects=0) as response:
                if (status := response.status) != 200:
                    raise Unreachable(_PROBLEMS.get(status, f"it answered with HTTP status {status}"))
                body = await response.read(MAX_PAGE_BYTES)
    except TimeoutError:
        raise Unreachable("it does not answer") from None
    proof, credential = response.headers.get(wire.PROOF, ""), route.credentials.get("Authorization", "")
    return wire.read_page(body, proof, asked, credential), len(body)

"""The registries to which a search is passed on, or to which its caller is referred."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from yarl import URL

from sova.discovery.directories.ard.queries import MAX_PAGE, Query
from sova.discovery.directories.asking import items_of
from sova.discovery.documents.catalogs import publisher
from sova.discovery.documents.reading import REGISTRY
from sova.discovery.federation.federation import Federation
from sova.discovery.window import Window
from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.client import Route
from sova.net.tls import ClientTls

DEADLINE = 2.0
MAX_ANSWER_BYTES = 1024 * 1024


class Partner(NamedTuple):
    """It has no key: what a partner federates with this node is not for this node's callers to see."""

    name: str
    url: URL
    """Of its registry, such as https://agents.hotel.example/ard."""
    tls: ClientTls | None = None


def of(window: Window) -> Sequence[Partner]:
    """The node's peers, as far as they may be named to anyone. Nothing else here knows where they come from."""
    followers = Federation.of(window.directory).followers.values()
    named = (it for it in followers if (it.kept.has_public if it.settings.refer is None else it.settings.refer))
    return [Partner(it.name, it.url / "ard", it.settings.tls) for it in named]


def referral(partner: Partner) -> Object:
    identifier = f"urn:air:{publisher(partner.url)}:registry:agents"
    return {"identifier": identifier, "displayName": partner.name, "type": REGISTRY, "url": str(partner.url / "search")}


async def search(window: Window, query: Query) -> list[list[Object]]:
    """The results of each partner that answers in time. They are told to ask no further, so a ring cannot loop."""
    asked = {"text": query.text, "filter": query.conditions}
    body = json.encode({"query": asked, "federation": "none", "pageSize": MAX_PAGE})
    return await asyncio.gather(*(_results(window, it, body) for it in of(window)))


async def _results(window: Window, partner: Partner, body: bytes) -> list[Object]:
    url, route = partner.url / "search", Route(lambda _: True, tls=partner.tls)
    with suppress(SovaError, TimeoutError):
        async with asyncio.timeout(DEADLINE):
            headers = {"Content-Type": "application/json"}
            with await window.client.request("POST", url, route, headers, body, redirects=0) as response:
                results = items_of(json.decode(await response.read(MAX_ANSWER_BYTES)), "results")
        return [it | {"source": str(partner.url)} for it in results[:MAX_PAGE] if _is_result(it)]
    return []


def _is_result(result: Object) -> bool:
    score = result.get("score")
    return type(result.get("identifier")) is str and type(score) is int and 0 <= score <= 100

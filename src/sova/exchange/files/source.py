"""Files that an agent serves itself, at an address that its callers must not see and mostly cannot reach."""

import asyncio
import re
from collections.abc import AsyncIterator

from yarl import URL

from sova.directory.agent import Agent
from sova.directory.pool import Replica
from sova.exchange.files.files import Files
from sova.model.errors import InvalidAgentResponse, OutcomeUnknown
from sova.model.files import LINK
from sova.net.address import is_loopback
from sova.net.asgi import STALL_TIMEOUT
from sova.net.client import Client, Response, Route


async def located(files: Files, agent: Agent, replica: Replica, text: str) -> tuple[URL, Route] | None:
    """Where and how to fetch it. None for a URL that is not the agent's own."""
    url, home, how = _parsed(text), _served_at(replica.url), agent.settings.files.fetch
    if url is None or home is None or how == "never":
        return None
    if LINK.fullmatch(text) and (route := (await replica.endpoint.resolved()).route_to_file(url)):
        return url, route
    replicas = {it.origin() for it in map(_served_at, agent.pool.replicas) if it}
    named = {it.origin() for way in (agent.whole.interfaces if agent.whole else ()) if (it := _served_at(way.url))}
    if url.origin() not in replicas:
        if not (url.origin() in named or (_is_nowhere(url) and url.port == home.port)):
            return None
        if _is_nowhere(url) and url.host != home.host:  # As in the cards of agents in containers.
            url = home.origin().join(url.relative())
    nearby = url.host == home.host and url.scheme in (home.scheme, "https")
    trusted = {*replicas, url.origin()} if nearby else replicas
    route = files.routes(home, agent.definition.reach, lambda it: it.origin() in trusted)
    if how != "authenticated":
        route = Route(route.trusts, {}, route.tls, route.connect_timeout)
    return url, route


def _served_at(text: str) -> URL | None:
    """A WebSocket's server has its files on the same port."""
    return _parsed(re.sub("(?i)^ws(?=s?://)", "http", text))


def _parsed(text: str) -> URL | None:
    """Encoded as it came, because a signature may cover its query."""
    try:
        url = URL(text, encoded=text.isascii() and text.isprintable() and " " not in text)
        return (
            url.with_user(None).with_fragment(None)
            if url.scheme in ("http", "https") and url.host and url.port
            else None
        )
    except ValueError:
        return None


def _is_nowhere(url: URL) -> bool:
    return is_loopback(url.host or "") or url.host in ("0.0.0.0", "::")


async def opened(client: Client, url: URL, route: Route) -> Response:
    async with asyncio.timeout(STALL_TIMEOUT):
        response = await client.request("GET", url, route, {})
    if response.status == 200:
        return response
    with response:
        problem = f"the agent answers for it with HTTP status {response.status}"
        if response.status in (401, 403):
            problem += "; if it needs the agent's `auth`, set `files.fetch: authenticated`"
        raise OutcomeUnknown(problem) if response.status >= 500 else InvalidAgentResponse(problem)


def require_file(media_type: str, *, announced: str) -> None:
    """`announced` is the type and name that the agent gave it."""
    media_type = media_type.lower()
    if media_type.startswith(("multipart/x-mixed-replace", "text/event-stream")):
        raise InvalidAgentResponse("it is a live stream, which has no end; `files.fetch: try` passes such links on")
    if media_type.startswith("text/html") and "htm" not in announced.lower():
        raise InvalidAgentResponse("the agent answers for it with a web page; `files.fetch: try` passes such links on")


async def chunks(response: Response) -> AsyncIterator[bytes]:
    while True:
        async with asyncio.timeout(STALL_TIMEOUT):
            chunk = await response.chunk()
        if not chunk:
            return
        yield chunk

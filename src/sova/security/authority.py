"""Finding the authorization server of an agent (RFC 9728, RFC 8414, OpenID Connect Discovery)."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from yarl import URL

from sova.model.errors import AgentFault, Unreachable, Unsupported
from sova.model.json import Object
from sova.net.address import HttpUrl, is_loopback
from sova.net.client import Client, Route
from sova.security.tokens import TIMEOUT, ask

_RESOURCE = "/.well-known/oauth-protected-resource"
_OAUTH = "/.well-known/oauth-authorization-server"
_OPENID = "/.well-known/openid-configuration"
_DEFAULT_PATHS = {"authorization": "/authorize", "token": "/token", "registration": "/register"}
_PARAMETER = re.compile(r'([\w-]{1,40}) ?= ?(?:"((?:\\.|[^"\\])*)"|([^\s,"]+))')
_KNOCKS = (("GET", None), ("POST", b'{"jsonrpc":"2.0","id":0,"method":"ping"}'))
_KNOCK_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@dataclass(frozen=True, slots=True)
class Authority:
    agent: URL
    metadata: Object
    resource: str
    """What tokens are to be good for (RFC 8707)."""
    scopes: list[str]
    """Those that the agent asks for."""

    @property
    def issuer(self) -> str:
        return str(self.metadata["issuer"])

    def endpoint(self, name: str) -> str:
        """Empty if it has none."""
        url = self.metadata.get(f"{name}_endpoint")
        return _secure(url, self.agent, f"{name} endpoint") if url else ""

    def supported(self, name: str) -> list[str]:
        return _words(self.metadata.get(f"{name}_supported"))

    def supports(self, name: str) -> bool:
        return self.metadata.get(f"{name}_supported") is True


def authority_route(agent: URL, route: Route) -> Route:
    """Only the agent has named its authorization server, so one on another host passes the egress policy."""
    return Route(lambda url: _is_nearby(url, agent), {}, route.tls, route.connect_timeout)


async def discover(client: Client, route: Route, replicas: Sequence[str]) -> Authority:
    """`route` leads to the first replica, with no token."""
    agent = URL(replicas[0])
    challenge, outward = await _challenge(client, route, agent), authority_route(agent, route)
    origin, path = str(agent.origin()), agent.raw_path.rstrip("/")
    named = [_secure(it, agent, "metadata address") for it in [challenge.get("resource_metadata")] if it]
    about = await _first(client, outward, [*named, origin + _RESOURCE + path, origin + _RESOURCE], "resource")
    resource = str(about.get("resource") or agent.with_query(None))
    if not any(_covers(resource, URL(it)) for it in replicas):
        raise Unsupported("the agent's OAuth metadata is for another address; give the agent the `url` that it names")
    # A server of MCP 2025-03-26 has no such metadata, and is its own authorization server.
    issuer = _secure([*_words(about.get("authorization_servers")), origin][0], agent, "authorization server")
    metadata = await _first(client, outward, _metadata_urls(URL(issuer)), "token_endpoint")
    if challenge and not (about or metadata):  # MCP 2025-03-26 then prescribes these paths, and PKCE.
        metadata = {f"{name}_endpoint": origin + place for name, place in _DEFAULT_PATHS.items()}
        metadata |= {"issuer": origin, "code_challenge_methods_supported": ["S256"]}
    if not metadata:
        raise Unsupported("the agent names no authorization server with metadata; if it takes a fixed key, set `auth`")
    if str(metadata.get("issuer")).removesuffix("/") != issuer.removesuffix("/"):
        raise Unsupported("the authorization server's metadata names another issuer, so it cannot be trusted")
    return Authority(
        agent, metadata, resource, challenge.get("scope", "").split() or _words(about.get("scopes_supported"))
    )


async def _challenge(client: Client, route: Route, agent: URL) -> dict[str, str]:
    """The parameters of `WWW-Authenticate`. Many servers guard only POST."""
    for method, body in _KNOCKS:
        try:
            async with asyncio.timeout(TIMEOUT):
                with await client.request(method, agent, route, _KNOCK_HEADERS, body) as response:
                    lines = [it for name, it in response.headers.items() if name.lower() == "www-authenticate"]
        except (Unreachable, AgentFault, TimeoutError) as error:
            raise Unreachable(f"the agent cannot be reached: {str(error) or 'it does not answer'}") from None
        if lines:
            found = _PARAMETER.findall(", ".join(lines))
            return {name.lower(): bare or re.sub(r"\\(.)", r"\1", quoted) for name, quoted, bare in found}
    return {}


async def _first(client: Client, route: Route, urls: Iterable[str], field: str) -> Object:
    for url in dict.fromkeys(urls):
        status, document = await ask(client, route, url)
        if status == 200 and document.get(field):
            return document
    return {}


def _metadata_urls(issuer: URL) -> list[str]:
    origin, path = str(issuer.origin()), issuer.raw_path.rstrip("/")
    return [origin + _OAUTH + path, origin + _OPENID + path, origin + path + _OPENID]


def _covers(resource: str, agent: URL) -> bool:
    """Otherwise an agent could have Sova fetch, and hand over, a token that is good for another server."""
    try:
        url = URL(HttpUrl.parse(resource))
    except ValueError:
        return False
    same_origin = (url.scheme, url.raw_host, url.port) == (agent.scheme, agent.raw_host, agent.port)
    return same_origin and f"{agent.path}/".startswith(url.path.rstrip("/") + "/")


def _is_nearby(url: URL, agent: URL) -> bool:
    return url.raw_host == agent.raw_host and url.scheme in (agent.scheme, "https")


def _secure(given: Any, agent: URL, what: str) -> str:
    """Plain HTTP only on loopback, or where the operator has chosen it for the agent itself."""
    try:
        url = URL(text := HttpUrl.parse(given))
    except ValueError:
        raise Unsupported(f"the agent's {what} is not an HTTP URL") from None
    if not (url.scheme == "https" or is_loopback(url.host or "") or _is_nearby(url, agent)):
        raise Unsupported(f"the agent's {what} does not use https")
    return str(text)


def _words(value: Any) -> list[str]:
    return [it for it in value if type(it) is str] if type(value) is list else []

"""Where requests go, and with which credentials."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

from yarl import URL

from sova.directory.settings import AgentSettings
from sova.directory.veil import NO_SECRET, Veil
from sova.formats.openapi import header_key
from sova.model.errors import AgentFault
from sova.model.json import MAX_REQUEST_BYTES
from sova.net.client import Response
from sova.protocols.openapi.answers import Answer
from sova.protocols.openapi.operations import Prepared, Supplied
from sova.protocols.upstream import MAX_ERROR_BYTES, Reach, Upstream, require_up


class Access:
    """Requests on behalf of one replica. Only the origin that an operator named gets its headers and its query."""

    def __init__(self, url: str, settings: AgentSettings, reach: Reach) -> None:
        upstream = Upstream(url, settings, reach)
        self._client, self._route = reach.client, upstream.route
        self._query = upstream.url.raw_query_string if settings.replicas else ""
        headers = self._route.credentials
        self._cookie = next((name for name in headers if name.lower() == "cookie"), "")
        jar = [it.strip().partition("=")[::2] for it in headers.get(self._cookie, "").split(";") if it.strip()]
        query = [it.partition("=")[::2] for it in self._query.split("&") if it]
        given = {"header": list(headers.items()), "cookie": jar, "query": query}
        self.supplied: Supplied = frozenset(
            (place, header_key(unquote(name))) for place, pairs in given.items() for name, _ in pairs
        )
        values = (it or name for pairs in given.values() for name, it in pairs if not NO_SECRET.search(name))
        self._secrets = [form for it in values for form in (it.rpartition(" ")[2], unquote(it))]
        self._authorities: set[str] = set()
        self.last: URL | None = None
        """Where the latest call went."""
        self.veil = Veil((), self._secrets, self._route)
        self.hide(upstream.url)

    def hide(self, url: URL) -> None:
        if (authority := url.host_port_subcomponent) and authority not in self._authorities:
            self._authorities.add(authority)
            self.veil = Veil(self._authorities, self._secrets, self._route)

    async def get(self, url: URL, headers: Mapping[str, str]) -> Response:
        self.hide(url)
        if self._query and url.raw_query_string != self._query:
            url = self._url(url, url.raw_path, "")
        return await self._client.request("GET", url, self._route, headers)

    async def ping(self, url: URL) -> None:
        """A GET or a HEAD might run an operation. Any answer shows that the server is there."""
        route = replace(self._route, credentials={})
        with (
            suppress(AgentFault),
            await self._client.request("OPTIONS", url.with_query(None), route, {}, redirects=0) as response,
        ):
            require_up(response)

    async def call(self, server: URL, request: Prepared, trace: Mapping[str, str] | None) -> Answer:
        if server is not self.last:
            self.last = server
            self.hide(server)
        url = self._url(server, server.raw_path.rstrip("/") + request.path, request.query)
        route, headers = self._route, {**trace, **request.headers} if trace else request.headers
        if request.cookies:
            headers["Cookie"] = request.cookies
            if self._cookie:  # It would replace the arguments' cookies.
                both = f"{route.credentials[self._cookie]}; {request.cookies}"
                route = replace(route, credentials={**route.credentials, self._cookie: both})
        with await self._client.request(request.method, url, route, headers, request.body) as response:
            answer = Answer(response.status, response.headers.get("Content-Type", ""), b"")
            if request.method == "HEAD":
                return answer
            if answer.succeeded:
                return Answer(answer.status, answer.content_type, await response.read(MAX_REQUEST_BYTES))
            with suppress(AgentFault):  # The status says enough.
                return answer._replace(body=await response.read(MAX_ERROR_BYTES))
            return answer

    def _url(self, server: URL, path: str, query: str) -> URL:
        own = self._query if self._query and self._route.trusts(server) else ""
        query = "&".join(filter(None, (own, server.raw_query_string if server.raw_query_string != own else "", query)))
        return URL.build(
            scheme=server.scheme, authority=server.raw_authority, path=path, query_string=query, encoded=True
        )

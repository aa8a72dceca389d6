"""One replica of an A2A agent: its card, and the ways to call it that the card gives."""

from msgspec.structs import replace
from yarl import URL

from sova.directory.settings import AgentSettings
from sova.directory.veil import Words
from sova.formats.a2a import GRPC, JSONRPC
from sova.model import errors, json
from sova.model.description import Description, Interface
from sova.model.errors import InvalidAgentResponse, NothingThere, SovaError, Unreachable
from sova.net.client import Route
from sova.protocols.a2a.outbound.calling import Calling, Way
from sova.protocols.a2a.outbound.candidates import Candidate, candidates, card_urls, handshake_url, parse_url
from sova.protocols.a2a.outbound.grpc import Channels, GrpcBinding
from sova.protocols.a2a.outbound.http import Binding, JsonRpcBinding, RestBinding
from sova.protocols.a2a.wire.card import WEBSOCKET, WELL_KNOWN, foreign_format, read_card, spoken_interfaces
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.upstream import Reach, discreet, is_stream, origin_of, read_http_status

MAX_CARD_BYTES = 1024 * 1024
"""Fifty times the largest real card seen."""
_VALIDATORS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}


class A2AEndpoint(Calling):
    takes_links = True

    def __init__(self, url: str, settings: AgentSettings, reach: Reach, channels: Channels) -> None:
        super().__init__(settings.timeouts)
        self._given, self._client, self._channels = URL(handshake_url(url)), reach.client, channels
        self._is_socket = handshake_url(url) != url
        """The operator named a WebSocket, so no other way is tried."""
        self._detects = not settings.protocol
        self._replicated = len(settings.replicas) > 1
        self._over_slim = reach.ways_over_slim
        self._trusted = {origin_of(self._given)}
        self._route = reach.route(self._given, settings, lambda url: origin_of(url) in self._trusted)
        self._card_urls = card_urls(self._given)
        self._card: tuple[bytes, Description] | None = None
        self._conditions: dict[URL, dict[str, str]] = {}
        """The headers that spare the agent sending that card again, by where it came from."""
        self._addresses = [str(self._given)]

    async def describe(self) -> Description:
        problem, ailing = "", False
        for url in self._card_urls:
            headers = {"Accept": "application/json", **self._conditions.get(url, {})}
            with await self._client.request("GET", url, self._route, headers) as response:
                if response.status == 304 and self._card is not None:
                    return self._card[1]
                if response.status in (401, 403) or response.status >= 500:
                    problem = problem or f"its card cannot be fetched: {read_http_status(response.status)}"
                ailing = ailing or response.status in (429, 502, 503, 504)
                if response.status != 200 or is_stream(response):
                    continue
                try:
                    body = await response.read(MAX_CARD_BYTES)
                except InvalidAgentResponse as error:  # It may be another protocol's document.
                    problem = problem or f"its card cannot be used: {error}"
                    continue
            try:
                if self._card is None or self._card[0] != body:
                    self._card = body, self._learn(body, url)
            except errors.CallerFault as error:
                problem = problem or f"its card cannot be used: {error}"
                continue
            self._card_urls.sort(key=lambda it: it != url)
            validators = ((name, response.headers.get(it, "")) for name, it in _VALIDATORS.items())
            self._conditions = {url: {name: it for name, it in validators if it and it.isascii() and it.isprintable()}}
            return self._card[1]
        raise (Unreachable if ailing else NothingThere)(problem or f"it has no card at {WELL_KNOWN[0]}")

    def _learn(self, body: bytes, card_url: URL) -> Description:
        description, _ = read_card(card := json.decode(body))
        if self._detects and (other := foreign_format(card)):
            raise Malformed(f"it is another kind of document ({other})")
        self._adopt(description, card_url)
        return replace(description, original=body)

    def _adopt(self, description: Description, card_url: URL) -> None:
        given, interfaces = self._given, spoken_interfaces(description)
        named = [url for interface in interfaces if (url := parse_url(interface, given))]
        if not card_url.path.startswith(given.path.rstrip("/")) and not _names(named, given):
            raise Malformed("the one at the root of its host describes another agent")
        if self._is_socket:
            own = next((it for it in interfaces if it.binding == WEBSOCKET), Interface("", "a2a", WEBSOCKET, "1.0"))
            interfaces = [replace(own, url=str(given))]
        found = candidates(interfaces, given, card_url, replicated=self._replicated)
        if not found:
            raise Malformed("it names no JSON-RPC, HTTP+JSON, gRPC or WebSocket interface")
        # Other ports on the same host are trusted, but credentials never move from TLS to plain text.
        nearby = [it.url for it in found if it.url.host == given.host and it.url.scheme in (given.scheme, "https")]
        self._trusted = set(map(origin_of, [given, *nearby]))
        self._ways = [Way(it, self._bind(it), description.streams) for it in found]
        if not (self._is_socket or self._replicated):  # Replicas would share the name.
            route = self._route if self._route.trusts(given) else Route()
            self._ways += self._over_slim(description, route, self._timeouts)
        self._addresses = [str(it) for it in (given, *named)]

    def _bind(self, candidate: Candidate) -> Binding:
        if candidate.binding == WEBSOCKET:
            from sova.protocols.a2a.socket.outbound import SocketBinding

            return SocketBinding(candidate, self._client, self._route, self._channels.readers)
        if candidate.binding == GRPC:
            return GrpcBinding(candidate, self._channels, self._route)
        return (JsonRpcBinding if candidate.binding == JSONRPC else RestBinding)(candidate, self._client, self._route)

    def veil(self) -> Words:
        return lambda text: discreet(text, self._addresses, self._route)

    def _discreet(self, error: SovaError) -> str:
        return self.veil()(str(error))


def _names(named: list[URL], given: URL) -> bool:
    return any(url.path.rstrip("/") == given.path.rstrip("/") for url in named)

"""What a node offers to the protocols that call its agents, and what they all do alike over HTTP."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from yarl import URL

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings, Timeouts
from sova.directory.veil import discreet as discreet
from sova.formats.reader import clipped
from sova.model import errors, json
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import CallerFault, InvalidAgentResponse, SovaError
from sova.model.json import Object
from sova.net.client import Client, Response, Route
from sova.net.coap.sequences import Sequences
from sova.net.mqtt import MqttSettings
from sova.protocols.slim import SlimSettings
from sova.security import attribution
from sova.security.identity.identities import Identities
from sova.security.logins import Logins
from sova.security.oauth import OAuthClient, OAuthTokens

MAX_ERROR_BYTES = 1024 * 1024
MAX_WORDS = 4000
"""Characters of an agent's account of a failure that are passed on."""
AILING = (502, 503, 504)
"""The statuses by which a proxy says that nothing is behind it."""


class Reach:
    def __init__(self, client: Client, logins: Logins | None = None) -> None:
        self.client, self.logins = client, logins
        self.mqtt: MqttSettings | None = None
        """Its login is also for agents on the same broker."""
        self.slim: SlimSettings | None = None
        self.ways_over_slim: Callable[[Description, Route, Timeouts], Iterable[Any]] = lambda *_: ()
        """For an A2A agent that is reached over HTTP, and whose card has a SLIM name too."""
        self.identities: Identities | None = None
        """For a transport that checks who an agent is. None if there is no node."""
        self.sequences: Sequences | None = None
        """For OSCORE. None if there is no node."""
        self.cluster = Cluster()
        self.node_name = ""
        """It outlasts a restart, so a session elsewhere may be kept under it. Empty if there is no node."""
        self._renewals = Background()
        self._tokens: WeakValueDictionary[tuple[OAuthClient, tuple[str, ...]], OAuthTokens] = WeakValueDictionary()

    def route(self, url: URL, settings: AgentSettings, trusts: Callable[[URL], bool]) -> Route:
        """To the replica at `url`. Nothing is trusted unless an operator named that URL, and not just a description."""
        auth, replicas = settings.auth, settings.replicas
        route = Route(
            trusts if replicas else lambda _: False, auth.as_headers(), settings.tls, settings.timeouts.connect
        )
        if auth.identity:
            route = replace(route, attestation=partial(attribution.headers_for, replicas))
        if auth.oauth:
            tokens = OAuthTokens(auth.oauth, replicas, self.client, self._renewals)
            return replace(route, credential=self._tokens.setdefault((auth.oauth, replicas), tokens).credential)
        return self.logins.attach(route, replicas) if self.logins else route

    async def close(self) -> None:
        await self._renewals.close()


class Upstream:
    """One replica over HTTP. Only its own origin is shown its credentials."""

    def __init__(self, url: str, settings: AgentSettings, reach: Reach) -> None:
        self.url = URL(url)
        own = origin_of(self.url)
        self.route = reach.route(self.url, settings, lambda it: origin_of(it) == own)
        self._client = reach.client

    async def request(self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        return await self._client.request(method, url, self.route, headers, body)

    def discreet(self, text: str) -> str:
        """Without the agent's address, or the credentials that it was shown."""
        return discreet(text, [str(self.url)], self.route)

    def words(self, text: str) -> str:
        """Its account of a failure, fit to pass on. It is cut last, or the start of a secret could be left."""
        return clipped(self.discreet(text), MAX_WORDS)

    async def ping(self) -> None:
        """For a protocol with nothing to fetch. Servers answer this in their own ways, and none by running an agent."""
        with await self.request("OPTIONS", self.url, {}) as response:
            require_up(response)


class Misplaced(Endpoint):
    """A description from outside may name any URL, and must not keep Sova from starting."""

    def __init__(self, problem: str) -> None:
        self._problem = f"its URL cannot be used: {problem}"

    async def describe(self) -> Description:
        raise errors.NothingThere(self._problem)

    def send(self, request: Request, errand: Errand) -> Reports:
        raise errors.NothingThere(self._problem)


async def meet(endpoint: Endpoint, timeouts: Timeouts) -> None:
    """Fetches the description that a call needs. However that fails, the call itself has not been sent."""
    try:
        async with asyncio.timeout(min(timeouts.connect, timeouts.answer / 2)):
            await endpoint.describe()
    except (errors.AgentFault, TimeoutError) as error:
        raise errors.Unreachable(f"its description cannot be fetched: {str(error) or 'it does not answer'}") from None


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


def require_up(response: Response) -> None:
    if response.status in AILING:
        raise errors.Unreachable(str(read_http_status(response.status)))


def is_stream(response: Response) -> bool:
    return response.headers.get("Content-Type", "").startswith("text/event-stream")


def read_object(data: bytes) -> Object:
    try:
        body = json.decode(data)
    except CallerFault as error:
        raise InvalidAgentResponse(f"the agent's answer cannot be read: {error}") from None
    if type(body) is not dict:
        raise InvalidAgentResponse("the agent's answer is not a JSON object")
    return body


async def refusal(response: Response, read: Callable[[Object, int], SovaError | None]) -> SovaError:
    """For an answer with an error status. `read` finds the protocol's own error in the body, if there is one."""
    if response.status not in (401, 403, 429):
        try:
            body = read_object(await response.read(MAX_ERROR_BYTES))
        except SovaError:
            return read_http_status(response.status)
        if error := read(body, response.status):
            return error
    return read_http_status(response.status)


def read_http_status(status: int) -> SovaError:
    """For an answer with no error of the protocol's in it. A 5xx may come from a proxy after the agent has acted."""
    problem = f"it answered with HTTP status {status}"
    if status in (401, 403, 407):
        return errors.Unreachable(f"{problem}; check its `auth` setting, or sign in with `sova login`")
    if status == 429:
        return errors.Overloaded("the agent is overloaded; try again later")
    if status == 413:
        return errors.TooLarge("the message is too large for the agent")
    if status in (400, 415, 422):
        return errors.InvalidRequest(f"the agent refused the request with HTTP status {status}")
    if status in (404, 405, 410, 421, 426, 501):
        return errors.NothingThere(problem)
    return errors.OutcomeUnknown(f"the agent answered with HTTP status {status}")

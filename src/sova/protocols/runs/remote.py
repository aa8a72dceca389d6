"""A server of runs over HTTP, and which of its agents is meant."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

from yarl import URL

from sova.directory.endpoint import Errand
from sova.directory.settings import AgentSettings
from sova.model import errors, json
from sova.model.errors import CallerFault, InvalidAgentResponse, SovaError
from sova.model.lifecycle import PAUSED
from sova.model.task import MAX_TASK_BYTES
from sova.net import sse
from sova.net.client import Response
from sova.protocols.chat.content import shaped
from sova.protocols.upstream import MAX_ERROR_BYTES, Reach, Upstream, read_http_status

T = TypeVar("T")

MAX_NAMED = 10
FIRST_DOUBT, LAST_DOUBT = 0.1, 5.0
"""Seconds of silence after which a stream's run is looked up. Both makers' servers can fail to send the last events."""
JSON = {"Content-Type": "application/json", "Accept": "application/json"}
_AN_AGENT = re.compile(r"(.*)/agents(?:/([^/]+)(?:/descriptor)?)?")


class Remote:
    def __init__(self, url: str, settings: AgentSettings, reach: Reach, words_of: Callable[[Any], str]) -> None:
        """`words_of` finds the protocol's own error in a body. The URL may be that of the server, or of one agent."""
        self._upstream, self._words_of = Upstream(url, settings, reach), words_of
        path = self._upstream.url.raw_path.rstrip("/")
        named = _AN_AGENT.fullmatch(path)
        self._base = named[1] if named else path
        self.agent = self._upstream.url.with_path(named[2], encoded=True).name if named and named[2] else ""
        """The one that the URL names."""
        self.discreet = self._upstream.words

    @property
    def address(self) -> str:
        return str(self.url("").with_query(None))

    def url(self, path: str) -> URL:
        return self._upstream.url.with_path(self._base + path, encoded=True, keep_query=True)

    async def open(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] = JSON, **query: str
    ) -> Response:
        """Raises the error of an answer that is no success."""
        url = self.url(path).update_query(query) if query else self.url(path)
        response = await self._upstream.request(method, url, headers, None if body is None else json.encode(body))
        if not 200 <= response.status < 300:
            with response:
                raise await self._refusal(response)
        return response

    async def ask(
        self,
        shape: type[T],
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] = JSON,
        **query: str,
    ) -> T:
        with await self.open(method, path, body, headers, **query) as response:
            return read(await response.read(MAX_TASK_BYTES), shape)

    async def _refusal(self, response: Response) -> SovaError:
        status = response.status
        try:
            words = self._words_of(json.decode(await response.read(MAX_ERROR_BYTES)))
        except SovaError:
            words = ""
        words = self.discreet(words)
        if words and status in (400, 422):
            return errors.InvalidParams(f"the agent refused the request: {words}")
        if status == 409 or (words and status == 403 and re.search(r"await|resume|terminal status", words)):
            # ACP's SDK says 403 for a run that is in the wrong state.
            return errors.Unsupported(f"the agent refused the request: {words or 'it conflicts with another'}")
        if status == 500 and words == "Not implemented":  # As AConP's reference server has it.
            return errors.Unsupported("the agent's server has not implemented that")
        if status == 404 and (words or response.length == 0):
            return NotKnown("it answered with HTTP status 404")
        return read_http_status(status)


class Listener:
    def __init__(self, response: Response) -> None:
        self._response, self._parser, self._doubt = response, sse.Parser(MAX_TASK_BYTES), FIRST_DOUBT

    async def events(self) -> list[bytes] | None:
        """None at the stream's end, and empty when it is time to look the run up."""
        try:
            async with asyncio.timeout(self._doubt):
                return await self._response.events(self._parser)
        except TimeoutError:
            self._doubt = min(2 * self._doubt, LAST_DOUBT)
            return []


class NotKnown(errors.NothingThere):
    """The server itself, and no proxy before it, says that it has no such thing."""


@contextmanager
def forgetting() -> Iterator[None]:
    """Around a request about a run."""
    try:
        yield
    except NotKnown:
        raise errors.TaskNotFound("the agent does not know the run") from None


def require_question(errand: Errand) -> None:
    if errand.rounds()[-1].status.state not in PAUSED:
        raise errors.Unsupported("the agent takes no message while it works; wait for it, or cancel the task")


def read(data: bytes, shape: type[T]) -> T:
    try:
        return shaped(json.decode(data), shape, "the agent's answer", InvalidAgentResponse)
    except CallerFault as error:
        raise InvalidAgentResponse(f"the agent's answer cannot be read: {error}") from None


def segment(name: str) -> str:
    """An id that a server chose, as one step of a path."""
    if not name.strip("."):
        raise InvalidAgentResponse("the agent gave an id that cannot stand in a URL")
    return quote(name, safe="")


def choose(names: Sequence[str], hint: str) -> int:
    """The only agent, or the one that a given description names."""
    if len(names) == 1:
        return 0
    if names.count(hint) == 1:
        return names.index(hint)
    if not names:
        raise errors.Unreachable("its server has no agent")
    some = ", ".join(repr(it[:100]) for it in names[:MAX_NAMED]) + (", ..." if len(names) > MAX_NAMED else "")
    raise errors.Unreachable(f"its server has {len(names)} agents ({some}); end the URL with /agents/ and one of them")

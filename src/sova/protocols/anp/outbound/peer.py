"""Requests to one replica of an ANP agent, signed with the node's DID."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from yarl import URL

from sova import formats
from sova.directory.settings import AgentSettings
from sova.directory.veil import discreet, scrubbed
from sova.formats.reader import clipped
from sova.model import errors, json
from sova.model.content import Part
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.settings import Settings
from sova.model.task import MAX_TASK_BYTES, StatusUpdate
from sova.net.client import Response
from sova.protocols.anp import NAME, identity
from sova.protocols.chat.stream import status
from sova.protocols.upstream import MAX_ERROR_BYTES, MAX_WORDS, Reach, Upstream, read_http_status, read_object

if TYPE_CHECKING:
    from sova.security.own_did import OwnDid

_NONCE = re.compile(r'\bnonce="([\w.~+/=-]{1,256})"', re.ASCII)
_REFUSALS = (-32700, -32600, -32601, -32602, 1010)
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}


class Options(Settings, frozen=True, kw_only=True):
    sign: bool = True
    """Requests are signed with the node's DID, if it has one."""
    encrypt: bool = False
    """The agent is sent encrypted messages, and none of its methods is called."""


class Answer(NamedTuple):
    result: Any = None
    error: Object | None = None


class Peer:
    def __init__(self, url: str, settings: AgentSettings, reach: Reach, own: Callable[[], "OwnDid | None"]) -> None:
        upstream = Upstream(url, settings, reach)
        self.url, self.own, self.options = upstream.url, own, Options.read(settings.options)
        self.addresses = {url}
        """Those that no error may show."""
        self._client, self._named = reach.client, bool(settings.replicas)
        self._route = replace(upstream.route, sign=self._signature) if self.options.sign else upstream.route

    def _signature(self, method: str, url: URL, body: bytes, nonce: str = "") -> Mapping[str, str]:
        own = self.own()
        return own.signature(method, url, body, now=time.time(), nonce=nonce) if own else {}

    async def request(self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        """A verifier may insist on a nonce of its own, which comes with a 401."""
        response = await self._client.request(method, url, self._route, headers, body)
        if response.status != 401 or not (self.options.sign and self.own()):
            return response
        if not (nonce := _NONCE.search(response.headers.get("WWW-Authenticate", ""))):
            return response
        with response:
            route = replace(self._route, sign=partial(self._signature, nonce=nonce[1]))
        return await self._client.request(method, url, route, headers, body)

    async def fetch(self, url: URL) -> bytes:
        """Raises NothingThere if the server is up and has no such document."""
        with await self.request("GET", url, {"Accept": "application/json"}) as response:
            if response.status in (401, 403):
                raise errors.NothingThere(self._shut_out(response.status))
            if response.status != 200:
                kind = errors.Unreachable if response.status in (429, 502, 503, 504) else errors.NothingThere
                raise kind(f"it answered with HTTP status {response.status}")
            if response.headers.get("Content-Type", "").startswith(("text/html", "text/event-stream")):
                raise errors.NothingThere("it is a web page or a stream")
            return await response.read(formats.MAX_BYTES)

    async def call(self, url: URL, method: str, params: Any, trace: Mapping[str, str] | None = None) -> Answer:
        request_id = new_id()
        sent = json.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        with await self.request("POST", url, {**_HEADERS, **trace} if trace else _HEADERS, sent) as response:
            del sent
            code = response.status
            if code in (401, 403):
                raise errors.Unreachable(self._shut_out(code))
            if code in (429, 502, 503, 504):
                raise read_http_status(code)
            try:
                body = read_object(await response.read(MAX_TASK_BYTES if code == 200 else MAX_ERROR_BYTES))
            except errors.InvalidAgentResponse:
                if code == 200:
                    raise
                body = {}
        if type(error := body.get("error")) is dict and (code == 200 or "jsonrpc" in body):
            return Answer(error=error)
        if code != 200:
            raise read_http_status(code)
        if "result" not in body or error is not None or body.get("id") != request_id:
            raise errors.InvalidAgentResponse("the agent's answer is not a JSON-RPC response to the call")
        return Answer(body["result"])

    def _shut_out(self, code: int) -> str:
        if not (self.options.sign and self._named):
            hint = "check `auth` and `options.sign`; Sova signs only for a `url` that you name"
        elif own := self.own():
            hint = f"check that it takes {own.id}, or its `auth` setting"
        else:
            hint = f"check its `auth` setting, and note that {identity.NO_DID}"
        return f"it answered with HTTP status {code}; {hint}"

    def words(self, error: Object) -> str:
        return clipped(self.discreet(str(error.get("message") or "The agent gave no reason.")), MAX_WORDS)

    def discreet(self, text: str) -> str:
        return discreet(text, self.addresses, self._route)

    def failure(self, error: Object) -> StatusUpdate:
        """Never an error that allows a retry: the SDK gives even a refusal's codes for what a method has raised."""
        kept = {"code": error["code"]} if type(error.get("code")) is int else {}
        if "data" in error:
            kept["data"] = scrubbed(error["data"], self.discreet)
        state = State.REJECTED if kept.get("code") in _REFUSALS else State.FAILED
        return status(state, Part(self.words(error)), metadata={NAME: kept})

"""Calls to a partner's agent, which go as A2A to the partner's Sova."""

import hmac
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs
from yarl import URL

from sova.directory.definition import Definition, description_of
from sova.directory.settings import AgentSettings, Document
from sova.discovery.federation.follower import Follower
from sova.formats.a2a import JSONRPC
from sova.model.call import Standing
from sova.model.description import Description, Interface
from sova.model.errors import CallerFault, Forbidden, SovaError, Unauthenticated, Unavailable, Unreachable
from sova.model.files import LINK
from sova.net.client import Client, Response, Route
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.described import DescribedEndpoint
from sova.protocols.a2a.outbound.http import JsonRpcBinding
from sova.protocols.upstream import MAX_ERROR_BYTES, Reach, read_http_status, read_object
from sova.security.attribution import attribution_at
from sova.store.records import AgentRecord

MAX_CROSSINGS = 8
"""From one gateway to another, in a call and in all that its agents call onward for it."""
_PSEUDONYM = re.compile(r"sova-[0-9a-f]{32}-([0-9])")


@dataclass(frozen=True, slots=True)
class Imported(Definition):
    @classmethod
    def of(cls, record: AgentRecord, peer: URL) -> "Imported":
        about = description_of(record) or Description(record.name)
        url = str(peer / "agents" / record.name.rpartition("@")[0])
        ways = [Interface(url, "a2a", JSONRPC, "1.0")] if about.interfaces else []
        settings = AgentSettings(description=Document(record.description or b""), deduplicates=True)
        return cls("peer", settings, structs.replace(about, interfaces=ways))

    @property
    def resident(self) -> bool:
        return False


class PeerReach(Reach):
    """The peer is told a pseudonym for each owner, which also counts the gateways that the call has crossed."""

    def __init__(self, client: Client, follower: Follower, secret: bytes) -> None:
        super().__init__(client)
        self._follower, self._secret = follower, secret

    def route(self, url: URL, settings: AgentSettings, trusts: Callable[[URL], bool]) -> Route:
        return replace(self._follower.route, attestation=self._on_whose_behalf)

    def _on_whose_behalf(self) -> Mapping[str, str]:
        if (call := attribution_at(())) is None:
            raise Forbidden("a partner's agent is called only for a caller")
        crossed = int(match[1]) if (match := _PSEUDONYM.fullmatch(call.who.on_behalf_of)) else 0
        if crossed >= MAX_CROSSINGS:
            raise Forbidden(f"the call has crossed {MAX_CROSSINGS} gateways, so it is probably in a loop")
        owner = call.who.caller(Standing.MEMBER, "").owner
        pseudonym = hmac.digest(self._secret, owner.encode(), "sha256")[:16].hex()
        return {"Sova-On-Behalf-Of": f"sova-{pseudonym}-{crossed + 1}"}


class _PeerBinding(JsonRpcBinding):
    async def _refusal(self, response: Response) -> SovaError:
        """What the peer refuses one caller is that caller's error, and must not count against the agent's health."""
        with suppress(SovaError, LookupError, TypeError):
            error = read_object(await response.read(MAX_ERROR_BYTES))["error"]
            kind = SovaError.named(error["data"][0]["reason"])
            if kind is Unauthenticated:
                return Unreachable("the peer does not know this node's `key`")
            if issubclass(kind, CallerFault | Unavailable):
                return kind(f"the peer says: {str(error['message'])[:1000]}")
        return read_http_status(response.status)


class PeerEndpoint(DescribedEndpoint):
    def _bind(self, candidate: Candidate) -> _PeerBinding:
        return _PeerBinding(candidate, self._client, self._route)

    def route_to_file(self, url: URL) -> Route | None:
        """The peer gives each pseudonym its own files and no others."""
        return self._route if LINK.fullmatch(str(url)) and self._route.trusts(url) else None

    async def describe(self) -> Description:
        """Nothing is sent, and it never fails: in a partition an entry is still found, whether in use or not."""
        return self._about_it

"""Seats at a peer's agent. It is a driver, so the keeper records, renews and releases them like any reservation."""

import asyncio
import json as plain_json
import time
from typing import Self

from msgspec.structs import asdict
from yarl import URL

from sova.discovery.federation.settings import PeerSettings
from sova.infrastructure.driver import Declined, Demand, Driver, DriverError, Grant, Offer, Recipe, Standing
from sova.model import json
from sova.model.errors import SovaError, Unavailable
from sova.model.json import Object
from sova.net.client import Client, Route
from sova.protocols.upstream import origin_of, read_object
from sova.systems.guests import LEASE

PATIENCE = 1.5
"""Seconds. A rebinding may be waiting for the answer."""
MAX_ANSWER = 1 << 20


class PeerSeats(Driver):
    incidental = ("key", "tls")

    def __init__(self, peer: PeerSettings, agent: str, client: Client) -> None:
        """`agent` is its name at the peer."""
        self._peer, self._agent, self._client = peer, agent, client
        self._url, key = URL(peer.url.rstrip("/")), peer.key.strip()
        credentials = {"Authorization": f"Bearer {key}"} if key else {}
        self._route = Route(lambda url: origin_of(url) == origin_of(self._url), credentials, peer.tls)

    @classmethod
    def build(cls, settings: Object, client: Client) -> Self:
        return cls(PeerSettings.read({it: settings[it] for it in ("url", "key", "tls")}), settings["agent"], client)

    @property
    def recipe(self) -> Recipe:
        tls = self._peer.tls and plain_json.loads(plain_json.dumps(asdict(self._peer.tls), default=str))
        return Recipe("peer", {"url": str(self._peer.url), "key": self._peer.key, "tls": tls, "agent": self._agent})

    async def offer(self) -> Offer:
        return Offer("compute", "Seats at a peer's agent")

    async def enquire(self, seats: int, besides: int, instead_of: list[str]) -> None:
        """Raises DriverError if the peer would not grant them. It reserves nothing."""
        await self._ask(
            "POST", {"agent": self._agent, "seats": seats, "besides": besides, "instead_of": instead_of}, "enquiries"
        )

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        assert demand.claim is not None
        asked_at = time.time()
        answer = await self._ask("PUT", {"agent": self._agent, "seats": demand.replicas}, demand.claim.id)
        if type(lease := answer.get("lease")) is not int or lease < 1:
            raise DriverError("the peer's answer gives no lease")
        return Grant(Standing.GRANTED, {"id": demand.claim.id}, expires_at=asked_at + min(lease, LEASE))

    async def find(self, demand: Demand) -> Grant | None:
        """This node chooses the id, and releasing what was never granted does no harm."""
        claim = demand.claim
        assert claim is not None
        return Grant(Standing.REQUESTED, {"id": claim.id}, expires_at=claim.at + PATIENCE + LEASE)

    async def status(self, held: Grant) -> Grant:
        return held

    async def release(self, held: Grant) -> None:
        await self._ask("DELETE", None, held.handle["id"])

    async def _ask(self, method: str, body: Object | None, name: str) -> Object:
        url, headers = self._url / "api" / "reservations" / name, {"Content-Type": "application/json"}
        try:
            async with asyncio.timeout(PATIENCE):
                with await self._client.request(
                    method, url, self._route, headers, (body and json.encode(body)) or None
                ) as it:
                    answer = read_object(await it.read(MAX_ANSWER))
        except Unavailable:
            raise Declined("the peer cannot be reached") from None
        except (SovaError, TimeoutError):
            raise DriverError("the peer gave no usable answer") from None
        if it.status != 200:
            said = error.get("message") if type(error := answer.get("error")) is dict else None
            raise (Declined if it.status < 500 else DriverError)(f"the peer refuses: {str(said or it.status)[:300]}")
        return answer

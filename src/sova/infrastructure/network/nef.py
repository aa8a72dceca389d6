"""3GPP TS 29.122 AsSessionWithQoS: a subscription gives one device's flows a QoS reference, until it is deleted.

Reading it shows only that it exists. Whether the network keeps its promise is told by callbacks alone.
"""

import re
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sova.infrastructure.driver import Claim, Demand, DriverError, Grant, Standing
from sova.infrastructure.network.flows import FlowSettings
from sova.infrastructure.network.operator import OperatorDriver, segment
from sova.model.json import Object
from sova.model.settings import BadSetting, Settings

API = "3gpp-as-session-with-qos/v1"
NOWHERE = "https://sova.invalid"
"""The API needs a destination for news even if there is none."""
_EVENTS = {
    "SUCCESSFUL_RESOURCES_ALLOCATION": (Standing.GRANTED, ""),
    "QOS_GUARANTEED": (Standing.GRANTED, ""),
    "RECOVERY_OF_BEARER": (Standing.GRANTED, ""),
    "QOS_NOT_GUARANTEED": (Standing.DEGRADED, "the network cannot guarantee the quality just now"),
    "LOSS_OF_BEARER": (Standing.DEGRADED, "the network has lost the bearer"),
    "FAILED_RESOURCES_ALLOCATION": (Standing.ENDED, "the network could not allocate the resources"),
    "RELEASE_OF_BEARER": (Standing.ENDED, "the network has released the bearer"),
    "SESSION_TERMINATION": (Standing.ENDED, "the network has ended the session"),
}


class Snssai(Settings, frozen=True, kw_only=True):
    sst: int
    """The slice/service type, from 0 to 255."""
    sd: str = ""
    """The slice differentiator, as six hexadecimal digits."""

    def __post_init__(self) -> None:
        if not (0 <= self.sst <= 255 and re.fullmatch("([0-9A-Fa-f]{6})?", self.sd)):
            raise ValueError("expected an `sst` of 0 to 255, and perhaps an `sd` of six hexadecimal digits")


class NefSettings(FlowSettings, frozen=True, kw_only=True):
    af_id: str
    """The SCS/AS identifier that the operator gave."""
    qos_reference: str
    """The operator's name for the quality of service."""
    dnn: str = ""
    """The name of the data network, as the operator gave it."""
    snssai: Snssai | None = None
    """The network slice, as the operator gave it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.device.address or (":" in self.device.address) != (self.server.network.version == 6):
            raise BadSetting(("device",), "a NEF needs its `address`, of the same IP version as `server`")


class _Subscription(Struct, rename="camel"):
    notification_destination: str = ""
    self: str = ""


class _Report(Struct):
    event: str


class _News(Struct, rename="camel"):
    transaction: str
    event_reports: list[_Report]


class Nef(OperatorDriver[NefSettings]):
    takes = NefSettings
    summary = "Quality of service from a 5G core network, for a device's flows"

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        claim = demand.claim
        assert claim is not None
        if held is not None:
            if (
                held.handle["callback"] == claim.callback
                and (kept := await self.status(held)).standing != Standing.ENDED
            ):
                return kept
            await self.release(held)
        answer = await self.ask("POST", self._path(), self._subscription(claim))
        return self._grant(answer.location or answer.read(_Subscription).self, claim)

    async def find(self, demand: Demand) -> Grant | None:
        claim = demand.claim
        assert claim is not None
        answer = await self.ask("GET", self._path(), bear=(404,))
        found = [] if answer.status == 404 else answer.read(list[_Subscription])
        own = (it for it in found if it.notification_destination == _destination(claim))
        return next((self._grant(it.self, claim) for it in own), None)

    async def status(self, held: Grant) -> Grant:
        if held.standing is not Standing.ENDED and (await self.ask("GET", self._path(held), bear=(404,))).status == 404:
            return Grant(Standing.ENDED, held.handle, "the operator no longer has the subscription")
        return held

    async def release(self, held: Grant) -> None:
        await self.ask("DELETE", self._path(held), bear=(404,))

    def on_news(self, held: Grant, news: Any) -> Grant:
        try:
            told = msgspec.convert(news, _News)
        except msgspec.ValidationError:
            return held
        if _id_of(told.transaction) == held.handle["id"]:  # Or it is late news of an earlier subscription.
            for standing, detail in filter(None, (_EVENTS.get(it.event) for it in told.event_reports)):
                held = replace(held, standing=standing, detail=detail)
        return held

    def _subscription(self, claim: Claim) -> Object:
        it = self.settings
        device = f"{it.device.address} {it.device_ports or ''}".strip()
        server = f"{it.server_address} {it.server_ports or ''}".strip()
        # TS 29.214, 5.3.8: "out" is toward the device. 6 is TCP.
        rules = [f"permit out 6 from {server} to {device}", f"permit in 6 from {device} to {server}"]
        body = {
            "notificationDestination": _destination(claim),
            "supportedFeatures": "0",
            f"ueIpv{it.server.network.version}Addr": str(it.device.address),
            "flowInfo": [{"flowId": 1, "flowDescriptions": rules}],
            "qosReference": it.qos_reference,
            "dnn": it.dnn,
            "snssai": it.snssai and {"sst": it.snssai.sst} | ({"sd": it.snssai.sd} if it.snssai.sd else {}),
        }
        return {name: value for name, value in body.items() if value}

    def _grant(self, link: str, claim: Claim) -> Grant:
        """Only the id is taken from the link, so that the token goes nowhere but to the configured address."""
        if not _id_of(link):
            raise DriverError("the operator did not say where the subscription is")
        handle, marks = {"id": _id_of(link), "callback": claim.callback}, self.settings.marks
        if claim.callback:
            return Grant(Standing.REQUESTED, handle, "accepted, but not confirmed by the network yet", marks=marks)
        return Grant(Standing.GRANTED, handle, "accepted; confirmation needs a `public_url`", marks=marks)

    def _path(self, held: Grant | None = None) -> str:
        one = f"/{segment(held.handle['id'])}" if held else ""
        return f"{API}/{segment(self.settings.af_id)}/subscriptions{one}"


def _destination(claim: Claim) -> str:
    """The API has no credential for news, so the secret is part of the address."""
    return f"{claim.callback}/{claim.secret}" if claim.callback else f"{NOWHERE}/{claim.id}"


def _id_of(link: str) -> str:
    return unquote(link.partition("?")[0].rstrip("/").rpartition("/")[2])

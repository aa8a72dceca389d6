"""CAMARA Quality-on-Demand 1.1: a session gives one device's flows a named profile, for a time."""

import math
import re
import time
from datetime import datetime

from msgspec import Struct

from sova.infrastructure.driver import Claim, Demand, Grant, Standing
from sova.infrastructure.network.camara import seconds_of, sink_fields, sink_of
from sova.infrastructure.network.flows import FlowSettings
from sova.infrastructure.network.operator import OperatorDriver, segment
from sova.model.json import Object
from sova.model.settings import BadSetting, Duration

API = "quality-on-demand/v1"
_ENDINGS = {"DURATION_EXPIRED": "the session has expired", "DELETE_REQUESTED": "the session was deleted"}


class QodSettings(FlowSettings, frozen=True, kw_only=True):
    qos_profile: str
    """The operator's name for a profile, like QOS_E."""
    duration: Duration = Duration(600)
    """How far ahead the session runs, and so the longest that it outlives a node that never comes back."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[a-zA-Z0-9_.-]{3,256}", self.qos_profile):
            raise BadSetting(("qos_profile",), "expected one of the operator's names for a profile, like QOS_E")


class _Session(Struct, rename="camel"):
    session_id: str
    qos_status: str
    duration: int
    qos_profile: str = ""
    application_server: Object = {}
    device_ports: Object | None = None
    application_server_ports: Object | None = None
    sink: str | None = None
    status_info: str = ""
    expires_at: datetime | None = None


class Qod(OperatorDriver[QodSettings]):
    takes = QodSettings
    summary = "Quality on demand from a mobile network operator: stable latency or throughput for a device"
    scopes = " ".join(
        f"quality-on-demand:sessions:{it}" for it in ("create", "read", "update", "delete", "retrieve-by-device")
    )

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        assert demand.claim is not None
        if held is not None:
            if held.handle["sink"] == sink_of(demand.claim) and (kept := await self._extended(held)):
                return kept
            await self.release(held)  # Even a session that has ended stands in the way of a new one.
        body = {"device": self.settings.device.as_camara(), "duration": math.ceil(self.settings.duration)}
        answer = await self.ask("POST", f"{API}/sessions", body | self._flow() | sink_fields(demand.claim))
        return self._grant(answer.read(_Session), sink_of(demand.claim))

    async def find(self, demand: Demand) -> Grant | None:
        assert demand.claim is not None
        body = {"device": self.settings.device.as_camara()}
        answer = await self.ask("POST", f"{API}/retrieve-sessions", body, bear=(404,))
        sessions = [] if answer.status == 404 else answer.read(list[_Session])
        return next((self._grant(it, it.sink) for it in sessions if self._answers(it, demand.claim)), None)

    async def status(self, held: Grant) -> Grant:
        answer = await self.ask("GET", _path(held), bear=(404,))
        if answer.status == 404:
            return Grant(Standing.ENDED, held.handle, "the operator no longer has the session")
        return self._grant(answer.read(_Session), held.handle["sink"])

    async def release(self, held: Grant) -> None:
        await self.ask("DELETE", _path(held), bear=(404,))

    async def _extended(self, held: Grant) -> Grant | None:
        """None if it has ended, or has run for as long as its profile allows."""
        grant = await self.status(held)
        if grant.standing is not Standing.GRANTED or grant.expires_at is None:
            return None if grant.standing is Standing.ENDED else grant
        lacking = self.settings.duration - (grant.expires_at - time.time())
        if lacking < self.settings.duration / 2:
            return grant
        body = {"requestedAdditionalDuration": math.ceil(lacking)}
        answer = await self.ask("POST", f"{_path(held)}/extend", body, bear=(400, 404, 409))
        if answer.status >= 400:
            return None
        longer = self._grant(answer.read(_Session), held.handle["sink"])
        return longer if (longer.expires_at or math.inf) > grant.expires_at else None

    def _flow(self) -> Object:
        it = self.settings
        ports = {"devicePorts": it.device_ports, "applicationServerPorts": it.server_ports}
        return {
            "qosProfile": it.qos_profile,
            "applicationServer": {f"ipv{it.server.network.version}Address": it.server_address},
            **{name: {"ranges": [{"from": span.first, "to": span.last}]} for name, span in ports.items() if span},
        }

    def _answers(self, it: _Session, claim: Claim) -> bool:
        """With no sink to tell it by, it is this client's session for these very flows."""
        if it.sink or sink_of(claim):
            return it.sink == sink_of(claim)
        flow = map(self._flow().get, ("qosProfile", "applicationServer", "devicePorts", "applicationServerPorts"))
        return list(flow) == [it.qos_profile, it.application_server, it.device_ports, it.application_server_ports]

    def _grant(self, it: _Session, sink: str | None) -> Grant:
        handle, marks = {"id": it.session_id, "sink": sink}, self.settings.marks
        if it.qos_status == "REQUESTED":
            return Grant(Standing.REQUESTED, handle, "requested, but not granted yet", marks=marks)
        if it.qos_status == "AVAILABLE":
            return Grant(Standing.GRANTED, handle, expires_at=seconds_of(it.expires_at), marks=marks)
        return Grant(Standing.ENDED, handle, _ENDINGS.get(it.status_info, "the network has ended the session"))


def _path(held: Grant) -> str:
    return f"{API}/sessions/{segment(held.handle['id'])}"

"""CAMARA Network Slice Booking 0.2 and Assignment 0.1: a slice of the mobile network, for an area and a period.

A booking cannot be changed or extended, so the next one replaces it. There is no `find`: the API lists bookings only
by their devices, and one whose answer was lost has none. Only its callback tells of it, and failing that, it lasts
until its end date.
"""

import math
import time
from datetime import datetime
from typing import Any

from msgspec import Struct, ValidationError, convert
from msgspec.structs import replace

from sova.infrastructure.driver import Demand, Grant, Standing
from sova.infrastructure.network.camara import seconds_of, sink_fields, sink_of, timestamp
from sova.infrastructure.network.flows import Device
from sova.infrastructure.network.operator import OperatorDriver, OperatorSettings, segment
from sova.model.json import Object
from sova.model.settings import BadSetting, Duration, Settings

BOOKING, ASSIGNMENT = "network-slice-booking/v0.2rc1", "network-slice-assignment/v0.1rc1"
MAX_DEVICES = 20
MAX_RATE_VALUE = 1024
_UNASSIGNED = "booked, but a device has no place in it yet"


class Degrees(float):
    @classmethod
    def parse(cls, value: object) -> "Degrees":
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError("expected a number of degrees")
        return cls(value)


class Area(Settings, frozen=True, kw_only=True):
    latitude: Degrees
    """Of the circle's centre, in degrees north."""
    longitude: Degrees
    """Of the circle's centre, in degrees east."""
    radius: int
    """Of the circle, in metres."""

    def __post_init__(self) -> None:
        if not (abs(self.latitude) <= 90 and abs(self.longitude) <= 180 and self.radius >= 1):
            raise ValueError("expected a latitude within 90, a longitude within 180 and a radius of 1 metre or more")


class BookingSettings(OperatorSettings, frozen=True, kw_only=True):
    area: Area
    """The circle that the slice covers."""
    devices: tuple[Device, ...]
    """The 1 to 20 devices to assign to the slice."""
    duration: Duration = Duration(86400)
    """How long each booking lasts. The next replaces it when a third of that is left."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.devices) <= MAX_DEVICES:
            raise BadSetting(("devices",), f"expected 1 to {MAX_DEVICES}")


class _Period(Struct, rename="camel"):
    end_date: datetime | None = None


class _Slice(Struct, rename="camel"):
    slice_id: str
    service_time: _Period


class _News(Struct):
    data: _Slice


class _Devices(Struct, rename="camel"):
    device_list: list[Object]


class _Assignment(Struct, rename="camel"):
    status: str
    status_info: str = ""


class Booking(OperatorDriver[BookingSettings]):
    takes = BookingSettings
    summary = "A 5G network slice, booked from a mobile network operator for an area"
    scopes = " ".join(
        [
            *(f"network-slice-booking:slices:{it}" for it in ("create", "get", "delete")),
            *(f"network-slice-assignment:devices:{it}" for it in ("assign", "get")),
        ]
    )

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        """Devices are left to `status`, so that the booking is recorded as soon as it can be."""
        claim, it, terms = demand.claim, self.settings, self._terms(demand)
        assert claim is not None
        if held is not None:
            lasts = (held.expires_at or math.inf) - time.time() > it.duration / 2
            if lasts and held.handle["terms"] == terms and (kept := await self.status(held)).standing != Standing.ENDED:
                return kept
            await self.release(held)
        centre = {"latitude": float(it.area.latitude), "longitude": float(it.area.longitude)}
        body = {
            "serviceTime": {"startDate": timestamp(claim.at), "endDate": timestamp(claim.at + it.duration)},
            "serviceArea": {"areaType": "CIRCLE", "center": centre, "radius": it.area.radius},
            "sliceQosProfile": terms["profile"],
        }
        answer = await self.ask("POST", f"{BOOKING}/slices", body | sink_fields(claim))
        return _booked(answer.read(_Slice), terms)

    async def status(self, held: Grant) -> Grant:
        path = f"{ASSIGNMENT}/slices/{segment(held.handle['id'])}/devices"
        if (await self.ask("GET", _path(held), bear=(404,))).status == 404:
            return replace(held, standing=Standing.ENDED, detail="the operator no longer has the booking")
        # The API's schema lists each device bare, and its examples put it under `device`.
        present = [it.get("device", it) for it in (await self.ask("GET", path)).read(_Devices).device_list]
        outcomes = [
            (await self.ask("POST", path, {"device": device})).read(_Assignment)
            for device in map(Device.as_camara, self.settings.devices)
            if not any(type(it) is dict and it.get(name) == value for it in present for name, value in device.items())
        ]
        lacking = [
            it.status for it in outcomes if it.status != "SUCCESS" and it.status_info != "DEVICE_ALREADY_ASSIGNED"
        ]
        if "FAILURE" in lacking:
            return replace(
                held, standing=Standing.DEGRADED, detail="the operator refuses a device a place in the slice"
            )
        if lacking:
            return replace(held, standing=Standing.REQUESTED, detail=_UNASSIGNED)
        return replace(held, standing=Standing.GRANTED, detail="")

    async def release(self, held: Grant) -> None:
        await self.ask("DELETE", _path(held), bear=(404,))

    async def release_stray(self, held: Grant | None, news: Any) -> None:
        """Only a booking of this reservation's has its callback and its secret."""
        try:
            told = _booked(convert(news, _News).data, {})
        except ValidationError:
            return
        if held is None or told.handle["id"] != held.handle["id"]:
            await self.release(told)

    def _terms(self, demand: Demand) -> Object:
        it = self.settings
        profile: Object = {"maxNumOfDevices": len(it.devices)}
        if bandwidth := demand.bandwidth or it.bandwidth:
            profile |= dict.fromkeys(("downStreamRatePerDevice", "upStreamRatePerDevice"), _rate(bandwidth))
        if it.delay:
            budget = {"value": max(1, round(it.delay * 1e3)), "unit": "Milliseconds"}
            profile |= dict.fromkeys(("downStreamDelayBudget", "upStreamDelayBudget"), budget)
        return {"profile": profile, "sink": demand.claim and sink_of(demand.claim)}


def _rate(bits: float) -> Object:
    """Rounded up, in the finest unit that the API's small numbers allow."""
    rates = ((math.ceil(bits / 1000**power), unit) for power, unit in enumerate(("bps", "kbps", "Mbps", "Gbps")))
    return next({"value": value, "unit": unit} for value, unit in rates if value <= MAX_RATE_VALUE)


def _booked(it: _Slice, terms: Object) -> Grant:
    return Grant(
        Standing.REQUESTED, {"id": it.slice_id, "terms": terms}, _UNASSIGNED, seconds_of(it.service_time.end_date)
    )


def _path(held: Grant) -> str:
    return f"{BOOKING}/slices/{segment(held.handle['id'])}"

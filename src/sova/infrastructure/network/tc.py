"""Gives each slice a class of Linux traffic control, for what leaves by one interface."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from sova.infrastructure.driver import Declined, Demand, DriverError, Grant, Standing
from sova.infrastructure.network.dscp import CODES
from sova.infrastructure.network.htb import LINK, MAJOR, MINORS, UNMARKED, Htb, class_id
from sova.infrastructure.service import NetworkDriver, ServiceSettings
from sova.model.ids import digest
from sova.model.settings import BadSetting
from sova.net.lane import Marks

T = TypeVar("T")

_one_at_a_time = threading.Lock()
"""Or one slice could take the qdisc away while another adds its class."""


class TcSettings(ServiceSettings, frozen=True, kw_only=True):
    interface: str
    """The network interface to shape, like eth0. All that leaves by it is limited to `bandwidth`."""
    dscp: bool = False
    """Also marks packets by profile, and sorts by that mark whoever sent them. Calls to agents over gRPC need it."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.@-]{0,14}", self.interface, re.ASCII):
            raise BadSetting(("interface",), "expected the name of a network interface, like eth0")
        if self.bandwidth is None:
            raise ValueError("`bandwidth` is missing; give a little less than the link carries")

    @property
    def occupies(self) -> str:
        return f"the interface {self.interface}"


class Tc(NetworkDriver[TcSettings]):
    takes = TcSettings
    local = True
    summary = "Guaranteed bandwidth and priority on the gateway's own network link"
    incidental = (*NetworkDriver.incidental, "dscp")

    async def prepare(self) -> None:
        if not self._has_interface():
            raise BadSetting(("interface",), "this machine has no such interface; `ip link` lists them")
        try:
            await self._with(Htb.check)
        except DriverError as error:
            raise ValueError(str(error)) from None

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        minor = held.handle["minor"] if held else _minor(demand)
        dscp, link = CODES.get(demand.profile, 0) if self.settings.dscp else 0, self.settings.bandwidth or 0

        def put(htb: Htb) -> int:
            if held is None and minor in htb.classes():
                raise Declined(f"the class {class_id(minor)} is somebody else's")
            mtu = htb.mtu()
            htb.put(minor, link=link, rate=demand.bandwidth, priority=demand.priority, dscp=dscp)
            return mtu

        handle, marks = {"minor": minor, "mtu": await self._with(put)}, Marks(dscp, MAJOR << 16 | minor)
        return Grant(Standing.GRANTED, handle, f"class {class_id(minor)}", marks=marks)

    async def find(self, demand: Demand) -> Grant | None:
        """The class that holds this claim's place, or else the bare qdisc that was made for it."""
        minor, classes = _minor(demand), await self._with(Htb.classes) if self._has_interface() else set()
        return Grant(Standing.REQUESTED, {"minor": minor}) if minor in classes or classes <= {LINK, UNMARKED} else None

    async def status(self, held: Grant) -> Grant:
        if not await self._with(Htb.classes) >= {LINK, UNMARKED, held.handle["minor"]}:
            return replace(held, standing=Standing.ENDED, detail="its class has been removed from the interface")
        if await self._with(Htb.mtu) != held.handle.get("mtu"):
            return replace(held, standing=Standing.ENDED, detail="the interface's MTU has changed")
        return held

    async def release(self, held: Grant) -> None:
        if self._has_interface():
            await self._with(lambda htb: htb.remove(held.handle["minor"]))

    def _has_interface(self) -> bool:
        return any(name == self.settings.interface for _, name in socket.if_nameindex())

    async def _with(self, work: Callable[[Htb], T]) -> T:
        def alone() -> T:
            with _one_at_a_time:
                return work(Htb(self.settings.interface))

        return await asyncio.to_thread(alone)


def _minor(demand: Demand) -> int:
    """Spread widely, so that two nodes can share an interface."""
    assert demand.claim is not None
    return MINORS[int.from_bytes(digest(demand.claim.id, repr(demand.claim.at))) % len(MINORS)]

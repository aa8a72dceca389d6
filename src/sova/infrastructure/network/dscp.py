"""Marks a slice's packets with a DSCP code point. Whether anything honours it is up to the network."""

from sova.infrastructure.driver import Demand, Grant, Standing
from sova.infrastructure.service import NetworkDriver, ServiceSettings
from sova.infrastructure.settings import Profile
from sova.model.settings import BadSetting
from sova.net.lane import Marks

CODES: dict[Profile | None, int] = {"urllc": 46, "embb": 10, "mmtc": 8}
"""EF, AF11 and CS1."""


class DscpSettings(ServiceSettings, frozen=True, kw_only=True):
    code: int | None = None
    """A DSCP code point from 0 to 63, in place of the profile's."""

    def __post_init__(self) -> None:
        if self.code is not None and not 0 <= self.code <= 63:
            raise BadSetting(("code",), "expected 0 to 63")

    def check(self, demand: Demand) -> None:
        if self.code is None and demand.profile is None:
            raise ValueError("DSCP marking needs a `profile` for the slice, or a `code` for the service")


class Dscp(NetworkDriver[DscpSettings]):
    takes = DscpSettings
    local = True
    summary = "Priority marking of network packets with DSCP"

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        code = CODES[demand.profile] if self.settings.code is None else self.settings.code
        return Grant(Standing.GRANTED, detail=f"code point {code}", marks=Marks(dscp=code))

    async def status(self, held: Grant) -> Grant:
        return held

    async def release(self, held: Grant) -> None:
        """The marks go with the grant."""

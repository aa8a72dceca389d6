"""The one interface behind which network and compute services stand. Drivers register under `sova.drivers`."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Literal

from sova.infrastructure.settings import Profile
from sova.model.content import Value
from sova.model.description import Cost
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.lane import Marks


class DriverError(SovaError, reason="INFRASTRUCTURE_FAILED"):
    """The service could not be reached, or refused. The message holds no secret."""


class Offer(Value):
    """What a service can give. What is not known is left out."""

    kind: Literal["network", "compute"]
    summary: str
    profile: Profile | None = None
    bandwidth: float | None = None
    """Bits a second."""
    delay: float | None = None
    """Seconds, one way."""
    replicas: int | None = None
    cost: Cost | None = None


class Demand(Value):
    """What a slice asks of a network, or an agent of compute."""

    holder: str
    """The name of that slice or agent."""
    profile: Profile | None = None
    priority: int = 0
    bandwidth: float | None = None
    replicas: int | None = None


class Standing(StrEnum):
    REQUESTED = "requested"
    """Asked for, and not granted yet."""
    GRANTED = "granted"
    DEGRADED = "degraded"
    """Held, but the service cannot be reached or does not keep its promise."""
    ENDED = "ended"
    """By the service."""


class Grant(Value):
    """It is stored, so that another process can renew or release it."""

    standing: Standing
    handle: Object = {}
    """Whatever the driver needs in order to find it again."""
    detail: str = ""
    expires_at: float | None = None
    marks: Marks | None = None
    """What the slice's packets must bear to get it."""


class Driver(ABC):
    """Every method raises DriverError, and may be repeated after a crash at any point."""

    @abstractmethod
    async def offer(self) -> Offer: ...

    @abstractmethod
    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        """Given what is held already, renews that, or changes it to meet the demand."""

    @abstractmethod
    async def status(self, held: Grant) -> Grant: ...

    @abstractmethod
    async def release(self, held: Grant) -> None: ...

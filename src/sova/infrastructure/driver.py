"""The one interface behind which network and compute services stand. Drivers register under `sova.drivers`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar, Literal, Self

from sova.infrastructure.settings import Profile
from sova.model.content import Value
from sova.model.description import Cost
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.client import Client
from sova.net.lane import Marks


class DriverError(SovaError, reason="INFRASTRUCTURE_FAILED"):
    """The service could not be reached, or refused. The message holds no secret."""


class Declined(DriverError):
    """The service has certainly made nothing new."""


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


class Claim(Value):
    """One asking. It is stored beforehand, so what a driver derives from it can be found again after a crash."""

    id: str = ""
    """Of the reservation."""
    at: float = 0.0
    callback: str = ""
    """Where the service may send news. Empty without a `public_url`."""
    secret: str = ""
    """What news must bear: as a bearer token, or as one more segment of the path."""


class Demand(Value):
    """What a slice asks of a network, or an agent of compute."""

    holder: str
    """The name of that slice or agent."""
    profile: Profile | None = None
    priority: int = 0
    bandwidth: float | None = None
    replicas: int | None = None
    claim: Claim | None = None
    """The keeper adds it."""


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

    incidental: ClassVar[tuple[str, ...]] = ()
    """Settings that may change while a reservation stays where it is, such as credentials."""
    local: ClassVar[bool] = False
    """What it reserves belongs to this machine, so each node of a cluster makes its own."""

    @classmethod
    def build(cls, settings: Object, client: Client) -> Self:
        """From a Recipe, in order to release what an earlier process held."""
        raise DriverError("this driver cannot be built from stored settings")

    @abstractmethod
    async def offer(self) -> Offer: ...

    @abstractmethod
    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        """Given what is held already, renews that, or changes it to meet the demand."""

    @abstractmethod
    async def status(self, held: Grant) -> Grant: ...

    @abstractmethod
    async def release(self, held: Grant) -> None: ...

    async def find(self, demand: Demand) -> Grant | None:
        """What `reserve` made of this very demand, if its answer was lost in a crash or a failure."""
        return None

    async def release_stray(self, held: Grant | None, news: Any) -> None:  # noqa: B027
        """For a service with no way to `find`: releases what a callback tells of, unless that is what is held."""

    def on_news(self, held: Grant, news: Any) -> Grant:
        """Takes the JSON body of a callback. `status` is asked next in any case."""
        return held


@functools.cache
def installed_drivers() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(entry_points(group="sova.drivers"), key=lambda it: it.name)}


class Recipe(Value):
    """How to make a driver again once its settings have left the config. It is stored sealed."""

    driver: str
    """The name of its entry point."""
    settings: Object = {}

    @property
    def kind(self) -> type[Driver]:
        """`Driver` itself, if that one is no longer installed."""
        entry = installed_drivers().get(self.driver)
        return entry.load() if entry else Driver

    def build(self, client: Client) -> Driver:
        if self.driver not in installed_drivers():
            raise DriverError(f"the driver {self.driver!r} is no longer installed")
        return self.kind.build(self.settings, client)

    def without(self, names: tuple[str, ...]) -> "Recipe":
        return Recipe(self.driver, {name: it for name, it in self.settings.items() if name not in names})

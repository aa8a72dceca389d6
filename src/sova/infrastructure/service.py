"""A service as the config names it: its description, and its driver's own settings."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from sova.infrastructure.driver import Demand, Driver, Offer, Recipe, installed_drivers
from sova.infrastructure.settings import Bandwidth, Profile, SliceSettings, with_profile_in_small_letters
from sova.model.description import Cost
from sova.model.json import Object
from sova.model.settings import BadSetting, Duration, Settings, suggest, within
from sova.net.client import Client
from sova.security.policy import Visibility


class Price(Cost):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return msgspec.convert(value, cls)
        except msgspec.ValidationError:
            raise ValueError("expected something like {amount: 0.4, currency: EUR, per: hour}") from None


class ServiceSettings(Settings, frozen=True, kw_only=True):
    """What every service takes. A driver adds its own."""

    driver: str
    """What provides it: `dscp`, `tc`, `camara-qod`, `camara-slice`, `nef`, or an installed driver."""
    summary: str = ""
    """What it is, in words. By default, its driver's summary."""
    profile: Profile | None = None
    """The kind of traffic that it is for. A slice with no profile of its own asks for this one."""
    bandwidth: Bandwidth | None = None
    """What it offers, like 1Gbit/s. The slices that use it may ask for no more in all."""
    delay: Duration | None = None
    """Its delay one way. A slice booking asks for this."""
    cost: Price | None = None
    """Its price, like {amount: 0.4, currency: EUR, per: hour}."""
    callers: tuple[str, ...] = ()
    """Who may see it, besides admins and the callers of the slices that use it."""
    visibility: Visibility | None = None
    """Makes it a directory entry, for all who may see an agent with that visibility."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return with_profile_in_small_letters(value)

    @property
    def occupies(self) -> str:
        """What no other service can manage beside it, in words."""
        return ""

    def check(self, demand: Demand) -> None:
        """Raises ValueError if a slice asks for what the service cannot give."""

    def stored(self, given: Object) -> Object:
        """The settings as they were written, in a form that reads the same from any folder."""
        return given


S = TypeVar("S", bound=ServiceSettings)


class NetworkDriver(Driver, Generic[S]):
    """A driver that `infrastructure` can name, and slices use."""

    takes: type[S]
    summary: ClassVar[str]
    exclusive: ClassVar[bool] = False
    """It treats one set of flows, and so can serve only one slice."""
    incidental = tuple(name for name in ServiceSettings.__struct_fields__ if name != "driver")

    def __init__(self, settings: S, client: Client) -> None:
        self.settings = settings

    @classmethod
    def build(cls, settings: Object, client: Client) -> Self:
        return cls(cls.takes.read(settings), client)

    async def prepare(self) -> None:
        """Raises ValueError or BadSetting if this machine cannot do it. It changes nothing, and asks no operator."""

    async def offer(self) -> Offer:
        return self.described(self.settings)

    @classmethod
    def described(cls, it: ServiceSettings) -> Offer:
        bandwidth, delay = (number and float(number) for number in (it.bandwidth, it.delay))
        cost = it.cost and Cost(it.cost.amount, it.cost.currency, it.cost.per)
        return Offer("network", it.summary or cls.summary, it.profile, bandwidth, delay, cost=cost)


@dataclass(frozen=True, slots=True)
class Service:
    kind: type[NetworkDriver[Any]]
    settings: ServiceSettings
    recipe: Recipe

    @classmethod
    def parse(cls, value: Any) -> Self:
        given = {"driver": value} if isinstance(value, str) else value
        if not isinstance(given, Mapping) or not isinstance(name := given.get("driver"), str):
            raise ValueError("`driver` is missing; add it, as in {driver: dscp}")
        if name not in installed_drivers():
            raise BadSetting(("driver",), f"there is no such driver; {suggest(name, list(installed_drivers()))}")
        if not issubclass(kind := installed_drivers()[name].load(), NetworkDriver):
            raise BadSetting(("driver",), "that is a compute driver, which an agent's own settings choose")
        settings = kind.takes.read(given)
        return cls(kind, settings, Recipe(name, json.loads(json.dumps(settings.stored(dict(given)), default=str))))

    @property
    def offer(self) -> Offer:
        return self.kind.described(self.settings)

    def demand(self, name: str, its: SliceSettings) -> Demand:
        return Demand(name, its.profile or self.settings.profile, its.priority, its.bandwidth and float(its.bandwidth))

    def entry(self, name: str) -> Object:
        """The settings of its directory entry, which cannot be called."""
        it = self.settings
        terms = {"Profile": it.profile, "Bandwidth": it.bandwidth, "Delay": it.delay and f"{it.delay * 1e3:g} ms"}
        about = [self.offer.summary.rstrip("."), *(f"{term}: {value}" for term, value in terms.items() if value)]
        tags = ["infrastructure", "network", *filter(None, [it.profile])]
        card = {"name": name, "description": ". ".join(about) + ".", "tags": tags}
        facts = {"cost": msgspec.to_builtins(it.cost)} if it.cost else None
        return {"description": card, "visibility": it.visibility, "facts": facts}


def check_uses(slices: Mapping[str, SliceSettings], services: Mapping[str, Service]) -> None:
    taken: dict[str, float] = defaultdict(float)
    first: dict[str, str] = {}
    occupant: dict[str, str] = {}
    for name, its in slices.items():
        for used in dict.fromkeys(its.uses):
            if (service := services.get(used)) is None:
                advice = suggest(used, list(services)) if services else "add it there"
                raise BadSetting((name, "uses"), f"`infrastructure` has no such service; {advice}")
            if first.setdefault(used, name) != name and service.kind.exclusive:
                problem = f"{used!r} treats one set of flows, and {first[used]!r} uses it; give each slice its own"
                raise BadSetting((name, "uses"), problem)
            if (place := service.settings.occupies) and (other := occupant.setdefault(place, used)) != used:
                raise BadSetting((name, "uses"), f"{other!r} and {used!r} both manage {place}; use only one of them")
            taken[used] += its.bandwidth or 0
            if (offered := service.settings.bandwidth) and taken[used] > offered:
                problem = f"with this the slices take {Bandwidth(taken[used])} of {used!r}, which offers {offered}"
                raise BadSetting((name, "bandwidth"), problem)
            with within(name, "uses"):
                service.settings.check(service.demand(name, its))

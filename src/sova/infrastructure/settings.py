"""What an operator says of a slice. A profile is a preset of the other settings, and nothing more."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal, Self, TypeAlias

from sova.model.settings import BadSetting, Duration, Settings

Profile: TypeAlias = Literal["urllc", "embb", "mmtc"]

DEFAULT_SLICE = "default"
"""Of every caller that has no other. It exists whether or not it is configured."""
PROFILES: dict[Profile, dict[str, Any]] = {
    "urllc": {"priority": 3, "weight": 16, "wait": "5s"},
    "embb": {"priority": 2, "weight": 8},
    "mmtc": {"priority": 1, "weight": 1},
}
_NUMBER = r"(\d{1,12}(?:\.\d{1,6})?) ?"


class Share(Fraction):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not (match := re.fullmatch(f"{_NUMBER}%", str(value).strip())):
            raise ValueError("expected a percentage of each agent's seats, like 25%")
        return cls(Fraction(match[1]) / 100)

    def __str__(self) -> str:
        return f"{float(self * 100):g}%"


class Rate(float):
    """Calls a second, written like 50/s, 600/m or 1000/h. That many may come at once."""

    burst: float

    @classmethod
    def parse(cls, value: Any) -> Self:
        match = re.fullmatch(r"(\d{1,9}) ?/ ?(s|sec|second|m|min|minute|h|hour|d|day)", str(value).strip())
        if not match or not int(match[1]):
            raise ValueError("expected calls in a length of time, like 50/s, 600/m or 1000/h")
        rate = cls(int(match[1]) / Duration.parse(f"1{match[2][0]}"))
        rate.burst = int(match[1])
        return rate


class Bandwidth(float):
    """Bits a second."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        """A capital B alone means bytes, and so does `mbps` to `tc`."""
        match = re.fullmatch(f"{_NUMBER}([kKmMgG])(?:[bB]it(?:/s)?|b/s|(?<![mg])bps)", str(value).strip())
        if not match or not 1e3 <= (bits := float(match[1]) * 1000 ** " KMG".index(match[2].upper())) <= 1e12:
            raise ValueError("expected bits a second, like 500kbit/s, 5Mbit/s or 1Gbit/s")
        return cls(bits)

    def __str__(self) -> str:
        size, prefix = next((it for it in ((1e9, "G"), (1e6, "M")) if self >= it[0]), (1e3, "k"))
        return f"{self / size:g}{prefix}bit/s"


def with_profile_in_small_letters(settings: Any) -> Any:
    """3GPP writes URLLC, eMBB and mMTC."""
    if isinstance(settings, Mapping) and isinstance(profile := settings.get("profile"), str):
        return {**settings, "profile": profile.lower()}
    return settings


class SliceSettings(Settings, frozen=True, kw_only=True):
    profile: Profile | None = None
    """A preset. `urllc` is priority 3, weight 16 and a wait of 5s; `embb` is priority 2 and weight 8; `mmtc` is
    priority 1 and weight 1.
    """
    reserve: Share = Share(0)
    """The share of each replica's seats that no other slice may take, like 25%."""
    weight: int = 4
    """Its claim on the seats that are not reserved, against the weights of the other slices that wait."""
    priority: int = 2
    """When the gateway itself is the bottleneck, slices of lower priority are held back first."""
    queue: int | None = None
    """Tasks that may wait for each agent, if fewer than the agent's own limit."""
    wait: Duration | None = None
    """The longest wait for a seat, if shorter than the agent's own limit."""
    rate: Rate | None = None
    """Calls of the whole slice over all agents, like 50/s, 600/m or 1000/h. That many may come at once."""
    caller_rate: Rate | None = None
    """Calls of each caller over all agents, like 50/s, 600/m or 1000/h. That many may come at once."""
    durable: bool = True
    """False lets a task go ahead before it is stored, so that a crash may lose its last moments."""
    uses: tuple[str, ...] = ()
    """The services from `infrastructure` at which it holds a reservation."""
    bandwidth: Bandwidth | None = None
    """What it asks of each service in `uses`, like 5Mbit/s."""
    slow: bool | None = None
    """Its callers' links are slow, so answers are compressed. By default, if `bandwidth` is 10Mbit/s or less."""

    @property
    def compresses(self) -> bool:
        return bool(self.bandwidth and self.bandwidth <= 10e6) if self.slow is None else self.slow

    @classmethod
    def expand(cls, value: Any) -> Any:
        value = with_profile_in_small_letters({"profile": value} if isinstance(value, str) else value)
        if not isinstance(value, Mapping) or not isinstance(value.get("profile"), str):
            return value
        preset = {name: it for name, it in PROFILES.get(value["profile"], {}).items() if value.get(name) is None}
        return {**value, **preset}

    def __post_init__(self) -> None:
        if not 1 <= self.weight <= 1_000_000:
            raise BadSetting(("weight",), "expected 1 to 1,000,000")
        if self.queue is not None and self.queue < 0:
            raise BadSetting(("queue",), "expected 0 or more")
        if self.bandwidth and not self.uses:
            raise BadSetting(("bandwidth",), "only a service can give that; name one from `infrastructure` in `uses`")


def check_reservations(slices: Mapping[str, SliceSettings]) -> None:
    total = Share(0)
    for name, it in slices.items():
        if (total := Share(total + it.reserve)) > 1:
            raise BadSetting(
                (name, "reserve"), f"with this the slices reserve {total} of the seats; at most 100% can be"
            )

from typing import Literal, TypeAlias

from sova.model.settings import BadSetting, Duration, Settings

Signal: TypeAlias = Literal["rate", "errors", "sizes", "targets"]


class Exempt(Settings, frozen=True, kw_only=True):
    callers: tuple[str, ...] = ()
    """Names from `callers`, or of issued keys."""
    slices: tuple[str, ...] = ()
    """Slices, all of whose callers are exempt."""


class QuarantineSettings(Settings, frozen=True, kw_only=True):
    callers: tuple[Signal, ...] = ()
    """The alerts that put a caller in quarantine."""
    agents: tuple[Literal["errors", "sizes"], ...] = ()
    """The alerts that put an agent in quarantine."""
    lasts: Duration = Duration(900)
    """How long a quarantine lasts, unless an admin ends it."""
    witnesses: int = 3
    """Named callers who must each have seen an agent misbehave in one window, from 1 to 32."""
    exempt: Exempt = Exempt()
    """Besides admins, these are never in quarantine, and still reach an agent that is."""

    def __post_init__(self) -> None:
        if not 1 <= self.witnesses <= 32:
            raise BadSetting(("witnesses",), "expected 1 to 32")


class ConductSettings(Settings, frozen=True, kw_only=True):
    half_life: Duration = Duration(3600)
    """The time in which a call loses half of its weight in an agent's reputation."""
    window: Duration = Duration(60)
    """The period over which calls are counted and compared with the usual. A second or more."""
    warm_up: int = 30
    """Windows with a call in them, before anything is thought unusual."""
    factor: int = 5
    """How many times the usual is unusual."""
    quarantine: QuarantineSettings = QuarantineSettings()
    """Which alerts shut a caller or an agent out. By default none does."""

    def __post_init__(self) -> None:
        if self.window < 1:
            raise BadSetting(("window",), "expected a second or more")
        if self.warm_up < 1:
            raise BadSetting(("warm_up",), "expected 1 or more")
        if self.factor < 2:
            raise BadSetting(("factor",), "expected 2 or more")

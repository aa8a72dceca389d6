from typing import Literal, TypeAlias

from sova.model.settings import BadSetting, Duration, Settings

Signal: TypeAlias = Literal["rate", "errors", "sizes", "targets"]


class Exempt(Settings, frozen=True, kw_only=True):
    callers: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()


class QuarantineSettings(Settings, frozen=True, kw_only=True):
    callers: tuple[Signal, ...] = ()
    """The alerts that put a caller in quarantine."""
    agents: tuple[Literal["errors", "sizes"], ...] = ()
    """The same for an agent. How often it is called is not its doing."""
    lasts: Duration = Duration(900)
    witnesses: int = 3
    """Callers that must each have seen an agent misbehave."""
    exempt: Exempt = Exempt()
    """Besides admins, these are never in quarantine, and still reach an agent that is."""

    def __post_init__(self) -> None:
        if not 1 <= self.witnesses <= 32:
            raise BadSetting(("witnesses",), "expected 1 to 32")


class ConductSettings(Settings, frozen=True, kw_only=True):
    half_life: Duration = Duration(3600)
    """Of reputation. An agent that is passed over gets no calls with which to clear its name, so time does."""
    window: Duration = Duration(60)
    warm_up: int = 30
    """Windows with a call in them, before anything is thought unusual."""
    factor: int = 5
    """How many times the usual is unusual."""
    quarantine: QuarantineSettings = QuarantineSettings()

    def __post_init__(self) -> None:
        if self.window < 1:
            raise BadSetting(("window",), "expected a second or more")
        if self.warm_up < 1:
            raise BadSetting(("warm_up",), "expected 1 or more")
        if self.factor < 2:
            raise BadSetting(("factor",), "expected 2 or more")

"""The one interface behind which checks on content stand. Guards register under `sova.guards`."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

from sova.model.settings import BadSetting, Settings
from sova.net.client import Client
from sova.security.guards.content import Content, Place
from sova.security.policy import Target
from sova.security.rights import EVERYTHING, Right, covering
from sova.security.trust.levels import LEVELS, Level, reaches


class GuardSettings(Settings, frozen=True, kw_only=True):
    """What every guard takes. A guard adds its own, and may have other defaults."""

    guard: str
    """Its kind. By default, its name."""
    agents: tuple[Right, ...] = EVERYTHING
    """The agents that it covers. A name may end in `*`."""
    below: Level | None = None
    """It covers only agents that are trusted less than this."""
    checks: tuple[Place, ...] = ("messages", "results")
    """What it reads."""
    action: Literal["flag", "block"] = "block"
    """What a finding leads to."""
    fail: Literal["closed", "open"] = "closed"
    """For content that could not be checked: `closed` takes the `action`, and `open` passes it."""

    def __post_init__(self) -> None:
        if any(it.skill != "*" for it in self.agents):
            raise BadSetting(("agents",), "name whole agents here")
        if not self.checks:
            raise BadSetting(("checks",), "name one or more of messages, results and descriptions")

    def covers(self, agent: Target) -> bool:
        trusted = self.below is not None and reaches(agent.trust or LEVELS[0], self.below)
        return not trusted and covering(self.agents, agent.name, None) is not None


class CannotCheck(Exception):
    """The message says why, and holds no content or address."""


@dataclass(frozen=True, slots=True)
class Means:
    client: Client
    keys: Collection[str] = ()
    """Of the callers in the config."""


S = TypeVar("S", bound=GuardSettings)


class Guard(ABC, Generic[S]):
    takes: type[S]
    reads_skill: ClassVar[bool] = False
    """It needs `Content.skill`, and a function's arguments as `data`, for which a message may have to be parsed."""

    def __init__(self, settings: S, means: Means) -> None:
        self.settings, self.means = settings, means

    @abstractmethod
    async def check(self, content: Content) -> str:
        """What is wrong, as in "it holds a private key", or nothing. Raises CannotCheck.

        Callers and the audit log are told this, so it must not quote the content.
        """

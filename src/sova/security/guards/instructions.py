"""Flags what looks like instructions for a model, hidden from people."""

from typing import Literal

from sova.security.guards.content import Content, Place
from sova.security.guards.guard import Guard, GuardSettings
from sova.security.guards.hidden import SIGNS


class InstructionsSettings(GuardSettings, frozen=True, kw_only=True):
    checks: tuple[Place, ...] = ("messages", "results", "descriptions")
    """What it reads."""
    action: Literal["flag", "block"] = "flag"
    """What a finding leads to."""


class Instructions(Guard[InstructionsSettings]):
    takes = InstructionsSettings

    async def check(self, content: Content) -> str:
        signs = await content.compute(lambda: list(SIGNS.found_in(content.read().text)))
        return f"it holds {' and '.join(signs)}" if signs else ""

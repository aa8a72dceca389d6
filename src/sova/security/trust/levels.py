"""How far an entry is believed."""

from typing import Literal, TypeAlias, get_args

Level: TypeAlias = Literal["unverified", "accepted", "verified", "trusted"]

LEVELS: tuple[Level, ...] = get_args(Level)
"""Lowest first. The operator accepts, a pinned root verifies, and only an agent's `trust` setting makes it trusted."""


def reaches(level: str, least: str) -> bool:
    return LEVELS.index(level) >= LEVELS.index(least)

"""What is presented for a description, and what was found of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sova.model.description import Description
from sova.net.client import Route
from sova.security.rights import Right, covering
from sova.security.trust.settings import Badge, TrustSettings

Read: TypeAlias = Callable[[bytes], list[Description]]
"""Reads a description in any format, which may tell of several agents. Raises InvalidParams."""


class Presented(NamedTuple):
    document: bytes
    badges: Sequence[tuple[Badge, Route]] = ()
    """Each with the way to fetch it, if it is a URL."""
    url: str = ""
    """Where an outside agent is to be called. Anyone can serve a copy of a signed card, so the card must name this."""
    hurried: bool = False
    """A start or a reload is waiting, so a slow host counts as down until it has answered."""

    @property
    def has_evidence(self) -> bool:
        return bool(self.document) and bool(
            self.badges or b'"signatures"' in self.document or b'"proof"' in self.document
        )


class Vouch(NamedTuple):
    root: str
    how: str
    thumbprint: str
    scopes: tuple[tuple[Right, ...], ...]

    def covers(self, name: str) -> bool:
        return all(covering(it, name, None) for it in self.scopes)


@dataclass(slots=True)
class Appraisal:
    document: bytes
    settings: TrustSettings
    """It holds only for that document, and under these settings."""
    vouches: list[Vouch] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    key_ids: list[str] = field(default_factory=list)
    """Those that the document's own signatures name, believed or not."""

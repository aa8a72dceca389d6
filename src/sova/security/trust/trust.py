"""The part of the security plane that verifies descriptions and signs Sova's own. Both load on first use."""

from __future__ import annotations

import functools
import time
from math import inf
from typing import TYPE_CHECKING, Protocol

from sova.background import Background
from sova.security.plane import Plane
from sova.security.trust.appraisal import Appraisal, Presented, Read
from sova.security.trust.settings import TrustSettings

if TYPE_CHECKING:
    from sova.security.trust.issuer import Issuer
    from sova.security.trust.verifier import Verifier

TICK = 1.0
RECHECK_AFTER_FAILURE = 30.0
"""Seconds. An entry that lost its level to an outage does not wait out the whole of `recheck`."""


class Entries(Protocol):
    async def recheck(self, *, hurried: bool) -> None:
        """Judges again each entry whose standing rests on evidence or on a rule."""

    async def edition(self, name: str) -> tuple[str, int] | None:
        """The id and edition of an entry that is served and not held."""


class Trust:
    entries: Entries
    """The directory supplies this."""

    def __init__(self, plane: Plane) -> None:
        self.settings, self.audit = TrustSettings(), plane.audit
        self.clock = time.time
        self._plane = plane
        self._verifier: Verifier | None = None
        self._checked_at = -inf
        self._background = Background()
        self._background.repeat(self.keep_up, every=TICK)
        self._configured = False

    async def configure(self, settings: TrustSettings) -> None:
        """Returns once no entry stands on a root or a rule that is gone."""
        self.settings = settings
        if self._verifier:
            self._verifier.documents.expire()
        await self._recheck(hurried=True)
        self._configured = True

    async def keep_up(self) -> None:
        if not self._configured:
            return
        settings, signer, now = self.settings, self._plane.signer, self.clock()
        due = settings.rotate and now - signer.kept[0].created_at >= settings.rotate
        if due and await signer.rotate(only=signer.key_id):
            self.audit.note("change", action="rotate_signing_key", reason="`trust.rotate`", id=signer.key_id)
        documents = self._verifier.documents if self._verifier else None
        unsettled = documents and documents.unsettled_until > self._checked_at
        failed = documents and documents.failed_at >= self._checked_at
        if unsettled or now - self._checked_at >= min(settings.recheck, RECHECK_AFTER_FAILURE if failed else inf):
            await self._recheck(hurried=False)

    async def _recheck(self, *, hurried: bool) -> None:
        began = self.clock()
        await self.entries.recheck(hurried=hurried)
        self._checked_at = began

    async def appraise(self, presented: Presented, read: Read, *, lenient: bool = False) -> Appraisal:
        """`lenient` is for a document that is verified already: an outage may then keep its level, but gives none."""
        if not presented.has_evidence:
            return Appraisal(presented.document, self.settings)
        if self._verifier is None:
            from sova.security.trust.verifier import Verifier

            self._verifier = Verifier(self._plane.client, lambda: self.clock())
        return await self._verifier.appraise(presented, self.settings, read, lenient=lenient)

    @functools.cached_property
    def issuer(self) -> Issuer:
        from sova.security.trust.issuer import Issuer

        return Issuer(self._plane.signer, self._plane.vault.key_for("badges"), lambda: self.clock())

    async def stands(self, name: str, serial: str) -> bool:
        """Whether the badges with this serial are of the entry as it is now."""
        edition = await self.entries.edition(name)
        return edition is not None and self.issuer.serial(*edition) == serial

    async def close(self) -> None:
        await self._background.close()
        if self._verifier:
            await self._verifier.documents.close()

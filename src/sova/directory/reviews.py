"""Changes to an entry's standing that come from no new description: an admin's word, revocation, and time."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from sova.directory.definition import Definition
from sova.directory.judge import Judge, grounds_of, review_of
from sova.directory.lead import subject_of
from sova.directory.listings import absent
from sova.directory.registry import Registry, retried
from sova.directory.roster import Roster
from sova.model import json
from sova.model.errors import ConfigError, InvalidParams
from sova.security.policy import HELD
from sova.security.trust.review import Review
from sova.security.vault import Vault
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)

PAGE, PAGE_PATIENCE, MAX_WAITING = 32, 0.05, 1024
"""Entries that are checked at once, the seconds until the next are begun, and how many may be waiting for hosts."""


class Reviews:
    def __init__(self, registry: Registry, roster: Roster, judge: Judge, vault: Vault) -> None:
        self._registry, self._roster, self._judge, self._vault = registry, roster, judge, vault

    async def get(self, name: str) -> AgentRecord:
        if (record := await self._registry.record(name, whole=True)) is None or record.left_at:
            raise absent(name)
        return record

    async def edition(self, name: str) -> tuple[str, int] | None:
        record = await self._registry.record(name)
        return None if record is None or record.left_at or record.visibility == HELD else (record.id, record.edition)

    async def accept(self, name: str, version: str) -> AgentRecord:
        def accepted(record: AgentRecord, review: Review) -> Review:
            if review.current is None:
                raise InvalidParams(f"{name!r} has no description yet, so there is nothing to accept")
            if version != grounds_of(record).version:
                raise InvalidParams(f"that is not the version that {name!r} has now; see `sova trust show {name}`")
            return replace(review, accepted=review.current, rule="", rejected=False)

        return await self._decide(name, accepted)

    async def reject(self, name: str) -> AgentRecord:
        """It stays held until an admin accepts it, whatever it becomes and whichever rule fits."""
        return await self._decide(name, lambda _, review: replace(review, rejected=True))

    async def _decide(self, name: str, decide: Callable[[AgentRecord, Review], Review]) -> AgentRecord:
        def decided(record: AgentRecord) -> AgentRecord:
            if (review := review_of(record)) is None:
                raise InvalidParams(f"{name!r} is not under review; only outside agents and those with `review` are")
            return replace(record, review=json.encode(decide(record, review)))

        await self._judge_again(await self.get(name), lambda it: it)  # The version is of the evidence as it is now.
        if (record := await self._judge_again(await self.get(name), decided)) is None:
            raise InvalidParams(f"{name!r} has just changed; see `sova trust show {name}`")
        return record

    async def recheck(self, *, hurried: bool) -> None:
        """A `hurried` one follows a reading of the config, on any node that has the newest. The rest are the lead's."""
        if not (hurried or self._registry.lead.holds):
            return
        after, waiting = "", set[asyncio.Task[None]]()
        try:
            while (names := await self._registry.entries.with_grounds(after, PAGE)) or waiting:
                after = names[-1] if names else after
                waiting.update(asyncio.create_task(self._recheck(it, hurried)) for it in names)
                goes_on = names and len(waiting) < MAX_WAITING
                done, waiting = await asyncio.wait(waiting, timeout=PAGE_PATIENCE if goes_on else None)
                await asyncio.gather(*done)
        finally:
            for it in waiting:
                it.cancel()

    async def _recheck(self, name: str, hurried: bool) -> None:
        if (record := await self._registry.record(name, whole=True)) and not record.left_at:
            if not self._registry.lead.rules(subject_of(name, record.source, record.identity)):
                return
            try:
                await self._judge_again(record, lambda it: it, hurried=hurried)
            except ConfigError as error:  # It is not served either.
                log.warning("the added agent %r cannot be checked: %s", name, error)

    def _definition(self, record: AgentRecord) -> Definition | None:
        """None for one from the config that is not served yet, which is judged when it is."""
        if agent := self._roster.get(record.name):
            return agent.definition
        return Definition.stored(record, self._vault) if record.source == "api" else None

    @retried
    async def _judge_again(
        self, seen: AgentRecord, edit: Callable[[AgentRecord], AgentRecord], *, hurried: bool = False
    ) -> AgentRecord | None:
        """None if it was replaced meanwhile, and so has been judged anyway."""
        registry, judge = self._registry, self._judge
        if (definition := self._definition(seen)) is None:
            return None
        appraisal = await judge.appraise(definition, seen.original, seen, hurried=hurried)
        async with registry.lock:
            earlier, agent = await registry.record(seen.name, whole=True), self._roster.get(seen.name)
            if earlier is None or _basis(earlier) != _basis(seen) or appraisal.settings is not judge.trust.settings:
                return None
            if agent and agent.settings != definition.settings and earlier.source != "api":
                return None
            if (record := judge.judged(edit(earlier), definition, earlier, appraisal)) == earlier:
                return record
            indexed = await registry.save([(earlier, record)])
            if agent := self._roster.get(record.name):
                agent.stand(record)
        await indexed
        return record


def _basis(record: AgentRecord) -> tuple[object, ...]:
    return record.id, record.source, record.settings, record.original, record.left_at

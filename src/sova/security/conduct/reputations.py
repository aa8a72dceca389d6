"""Every agent's reputation, by the agent's id, kept across restarts and merged among nodes."""

import functools

import msgspec

from sova.background import paced
from sova.security.conduct.reputation import Reputation
from sova.store.catalog import Catalog

MAX_AGENTS = 10_000
"""Past this, that of the agent which was called longest ago is forgotten."""
_PREFIX = "reputation/"


class Reputations:
    def __init__(self, catalog: Catalog, half_life: float) -> None:
        self._half_life, self._catalog = half_life, catalog
        self._known: dict[str, Reputation] = {}
        self._unsaved: set[str] = set()

    async def load(self) -> None:
        async for name, it in paced((await self._catalog.facts(_PREFIX)).items()):
            if (agent_id := name.removeprefix(_PREFIX)) in self._known or len(self._known) < MAX_AGENTS:
                _merged(self._known.setdefault(agent_id, Reputation(self._half_life)), it)

    def add(self, agent_id: str, reporter: str, *, failed: bool, now: float) -> None:
        known = self._known
        it = known[agent_id] = known.pop(agent_id) if agent_id in known else Reputation(self._half_life)
        it.add(reporter, failed=failed, now=now)
        self._unsaved.add(agent_id)
        if len(self._known) > MAX_AGENTS:
            self._forget(next(iter(self._known)))

    def of(self, agent_id: str) -> Reputation | None:
        return self._known.get(agent_id)

    def decay_by(self, half_life: float) -> None:
        self._half_life = half_life
        for it in self._known.values():
            it.half_life = half_life

    def ids(self) -> list[str]:
        return list(self._known)

    def forget_if_faded(self, agent_id: str, *, now: float) -> None:
        if (it := self.of(agent_id)) and not it.repute(now=now).reporters:
            self._forget(agent_id)

    def _forget(self, agent_id: str) -> None:
        del self._known[agent_id]
        self._unsaved.add(agent_id)

    async def save(self) -> None:
        for agent_id in list(self._unsaved):
            self._unsaved.discard(agent_id)
            try:
                if it := self._known.get(agent_id):
                    await self._catalog.revise_fact(_PREFIX + agent_id, functools.partial(_written, it))
                else:
                    await self._catalog.remove_fact(_PREFIX + agent_id)
            except BaseException:
                self._unsaved.add(agent_id)
                raise


def _merged(own: Reputation, stored: str | None) -> Reputation:
    if stored:
        own.merge(msgspec.json.decode(stored, type=Reputation))
    return own


def _written(own: Reputation, stored: str | None) -> str:
    return msgspec.json.encode(_merged(own, stored)).decode()

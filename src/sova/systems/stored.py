"""Manifests and plans in the store, and which of them this node has seen."""

from collections.abc import Iterable

from sova.cluster import Cluster
from sova.model import json
from sova.model.json import Object
from sova.store.bulletins import Overtaken
from sova.store.catalog import Catalog
from sova.systems.system import Kept, System

SHARED = _APPLIED = "systems"
_KEPT = "system/"
_decode_kept = json.decoder(Kept).decode


class Stored:
    def __init__(self, catalog: Catalog, cluster: Cluster) -> None:
        self.applied: Object = {}
        """Manifests as they were given."""
        self.plans: dict[str, str] = {}
        self.fresh: set[str] = set()
        """The systems whose stored plans this node has yet to take."""
        self._catalog, self._cluster = catalog, cluster
        self._applied: str | None = None

    async def read(self) -> None:
        """Plans come first, as they are written last."""
        plans = {key.removeprefix(_KEPT): it for key, it in (await self._catalog.facts(_KEPT)).items()}
        self._applied = await self._catalog.fact(_APPLIED)
        self.applied = json.decode((self._applied or "{}").encode())
        self.fresh = {name for name, it in plans.items() if name in self.fresh or self.plans.get(name) != it}
        self.plans = plans

    def take(self, name: str) -> Kept:
        self.fresh.discard(name)
        return _decode_kept(self.plans[name])

    async def apply(self, applied: Object) -> None:
        """Raises Overtaken if another node has applied something since these were read."""
        if not await self._catalog.swap_fact(_APPLIED, self._applied, text := json.encode(applied).decode()):
            raise Overtaken
        self._applied, self.applied = text, applied

    async def keep(self, systems: Iterable[System]) -> None:
        for system in systems:
            await self._catalog.set_fact(_KEPT + system.name, text := json.encode(system.kept()).decode())
            self.plans[system.name] = text
            self.fresh.discard(system.name)
        await self._cluster.changed(SHARED)

    async def forget(self, name: str) -> None:
        await self._catalog.remove_fact(_KEPT + name)
        self.plans.pop(name, None)
        self.fresh.discard(name)
        await self._cluster.changed(SHARED)

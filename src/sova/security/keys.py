"""API keys: the admin's, those in the config, and those issued by `sova keys`. Only hashes are kept."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Mapping, Sequence

from sova.cluster import Cluster
from sova.model.call import Caller, Standing
from sova.model.errors import NotFound
from sova.security.callers import CallerSettings
from sova.security.vault import SECRET_PREFIX, new_secret
from sova.store.catalog import Catalog
from sova.store.records import KeyRecord

log = logging.getLogger(__name__)

ISSUER = "key"
_STATE = "keys"
_EVER_KEYED = "callers-configured"
_LISTED = "keys-with-lists"
_WIDEST_FIRST = (Standing.ADMIN, Standing.MEMBER, Standing.PEER)


def hash_of(key: str) -> bytes:
    """Keys are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(key.strip().encode()).digest()


class Keyring:
    def __init__(self, catalog: Catalog, admin_key: str, cluster: Cluster) -> None:
        self._catalog, self._cluster = catalog, cluster
        self.admin = Caller("sova", "admin", Standing.ADMIN, proof="key")
        self._admin = {hash_of(admin_key): self.admin}
        self._named: dict[str, Caller] = {}
        self._configured: dict[bytes, Caller] = {}
        self._entries: Mapping[str, CallerSettings] = {}
        self._callers = dict(self._admin)
        self._listed: set[str] = set()
        """The ids of the issued keys that an `allow` list limits, or did when its entry was removed."""
        self._changing = asyncio.Lock()
        self.issued: list[KeyRecord] = []
        self.ever_used = False
        """Whether any caller was ever configured or issued a key. Revoking them all does not undo it."""
        cluster.share(_STATE, self.load)
        cluster.on_members(self.show_admin_key)

    async def load(self) -> None:
        async with self._changing:
            issued = await self._catalog.keys()  # First, since a key is listed before it is stored.
            self.ever_used = await self._catalog.fact(_EVER_KEYED) is not None
            self.issued, self._listed = issued, set((await self._catalog.fact(_LISTED) or "").split())
            self._index()

    async def show_admin_key(self) -> None:
        """Each data folder has its own, which all nodes take for as long as one that has it is alive."""
        for hashed in self._admin:
            await self._cluster.take(_admin_duty(hashed))

    async def catch_up(self) -> None:
        await self._cluster.catch_up(_STATE)

    def caller(self, key: str) -> Caller | None:
        return self.by_hash(hash_of(key))

    async def newcomer(self, key: str) -> Caller | None:
        """For a key that is unknown here. Another node may have issued it a moment ago."""
        if key.strip().startswith(SECRET_PREFIX):
            await self.catch_up()
        return self.caller(key)

    def by_hash(self, hashed: bytes) -> Caller | None:
        return self._callers.get(hashed) or (self.admin if self._cluster.holder(_admin_duty(hashed)) else None)

    def is_issued(self, key: str) -> bool:
        """Any node can revoke such a key."""
        return (
            (hashed := hash_of(key)) in self._callers and hashed not in self._configured and hashed not in self._admin
        )

    def named(self, name: str) -> Caller | None:
        """A grant does not say with which of a caller's keys it was made, so this is the one that may do least."""
        return self._named.get(name)

    def awaited(self, name: str) -> Caller | None:
        """The caller that a key would be, if it were issued in the name of this entry."""
        return self._caller(name, Standing.MEMBER) if name in self._entries else None

    def is_suspended(self, key: KeyRecord) -> bool:
        """Removing a caller's entry takes its list away, which must not open every agent to its keys."""
        return key.id in self._listed and key.caller not in self._entries

    async def configure(self, callers: Mapping[str, CallerSettings]) -> None:
        await self.catch_up()
        async with self._changing:
            if callers:
                await self._mark_used()
            await self._mark_listed(self.issued, callers)
            self._entries = callers
            keyed = {name: it for name, it in callers.items() if it.key}
            self._configured = {hash_of(it.key): self._caller(name, it.standing) for name, it in keyed.items()}
            self._index()
        for name in sorted({it.caller for it in self.issued if self.is_suspended(it)}):
            log.warning("the keys of %r are refused, since `callers` no longer has its entry; revoke them", name)

    async def issue(self, caller: str, standing: Standing) -> tuple[KeyRecord, str]:
        """Returns the key itself, for the only time. Keys of one name share that caller's tasks."""
        await self._mark_used()
        key = new_secret()
        record = KeyRecord(secrets.token_hex(6), caller, standing.name.lower(), hash_of(key), time.time())
        async with self._cluster.changing(_STATE), self._changing:
            await self._mark_listed([record], self._entries)
            await self._catalog.add_key(record)
            self.issued.append(record)
            self._index()
        return record, key

    async def revoke(self, id_or_caller: str) -> list[KeyRecord]:
        """Revokes one key by its id, or all of a caller's."""
        await self.catch_up()
        async with self._cluster.changing(_STATE), self._changing:
            revoked = [record for record in self.issued if id_or_caller in (record.id, record.caller)]
            if not revoked:
                raise NotFound("no issued key has that id or caller; `sova keys` lists them")
            gone = set()
            try:
                for record in revoked:
                    await self._catalog.remove_key(record.id)
                    gone.add(record.id)
            finally:
                self.issued = [it for it in self.issued if it.id not in gone]
                self._index()
        return revoked

    async def _mark_used(self) -> None:
        if not self.ever_used:
            async with self._cluster.changing(_STATE):
                await self._catalog.set_fact(_EVER_KEYED, "true")
                self.ever_used = True

    async def _mark_listed(self, keys: Sequence[KeyRecord], entries: Mapping[str, CallerSettings]) -> None:
        marks = {it.id: entries[it.caller].allow is not None for it in keys if it.caller in entries}

        def marked(stored: str | None) -> str:
            return " ".join(sorted(it for it in {*(stored or "").split(), *marks} if marks.get(it, True)))

        if any(listed != (key_id in self._listed) for key_id, listed in marks.items()):
            self._listed = set((await self._catalog.revise_fact(_LISTED, marked) or "").split())
            await self._cluster.changed(_STATE)

    def _caller(self, name: str, standing: Standing) -> Caller:
        entry = self._entries.get(name)
        its_slice, kind = (entry.slice, entry.kind or "") if entry else ("", "")
        return Caller(ISSUER, name, standing, slice=its_slice, name=name, kind=kind, proof="key")

    def _index(self) -> None:
        in_force = (it for it in self.issued if not self.is_suspended(it))
        issued = {it.hash: self._caller(it.caller, Standing[it.standing.upper()]) for it in in_force}
        self._callers = issued | self._configured | self._admin
        ranked = sorted(self._callers.values(), key=lambda it: _WIDEST_FIRST.index(it.standing))
        self._named = {it.name: it for it in ranked if it.name}


def _admin_duty(hashed: bytes) -> str:
    return f"admin key {hashed.hex()}"

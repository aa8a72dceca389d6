"""API keys: the admin's, those in the config, and those issued by `sova keys`. Only hashes are kept."""

import hashlib
import secrets
import time
from collections.abc import Mapping

from sova.model.call import Caller, Standing
from sova.model.errors import NotFound
from sova.security.callers import CallerSettings
from sova.security.vault import new_secret
from sova.store.catalog import Catalog
from sova.store.records import KeyRecord

ISSUER = "key"
_EVER_KEYED = "callers-configured"


def _hash(key: str) -> bytes:
    """Keys are long and random, so a slow hash would add nothing."""
    return hashlib.sha256(key.strip().encode()).digest()


class Keyring:
    def __init__(self, catalog: Catalog, admin_key: str) -> None:
        self._catalog = catalog
        self.admin = Caller("sova", "admin", Standing.ADMIN, proof="key")
        self._admin = {_hash(admin_key): self.admin}
        self._named: dict[str, Caller] = {}
        self._configured: dict[bytes, Caller] = {}
        self._entries: Mapping[str, CallerSettings] = {}
        self._callers = dict(self._admin)
        self.issued: list[KeyRecord] = []
        self.ever_used = False
        """Whether any caller was ever configured or issued a key. Revoking them all does not undo it."""

    async def load(self) -> None:
        self.issued = await self._catalog.keys()
        self.ever_used = await self._catalog.fact(_EVER_KEYED) is not None
        self._index()

    def caller(self, key: str) -> Caller | None:
        return self._callers.get(_hash(key))

    def named(self, name: str) -> Caller | None:
        return self._named.get(name)

    async def configure(self, callers: Mapping[str, CallerSettings]) -> None:
        if callers:
            await self._mark_used()
        self._entries = callers
        self._configured = {_hash(it.key): self._caller(name, it.standing) for name, it in callers.items() if it.key}
        self._index()

    async def issue(self, caller: str, standing: Standing) -> tuple[KeyRecord, str]:
        """Returns the key itself, for the only time. Keys of one name share that caller's tasks."""
        await self._mark_used()
        key = new_secret()
        record = KeyRecord(secrets.token_hex(6), caller, standing.name.lower(), _hash(key), time.time())
        await self._catalog.add_key(record)
        self.issued.append(record)
        self._index()
        return record, key

    async def revoke(self, id_or_caller: str) -> list[KeyRecord]:
        """Revokes one key by its id, or all of a caller's."""
        revoked = [record for record in self.issued if id_or_caller in (record.id, record.caller)]
        if not revoked:
            raise NotFound(f"no issued key has the id or caller {id_or_caller!r}")
        for record in revoked:
            await self._catalog.remove_key(record.id)
            self.issued = [other for other in self.issued if other is not record]
            self._index()
        return revoked

    async def _mark_used(self) -> None:
        if not self.ever_used:
            await self._catalog.set_fact(_EVER_KEYED, "true")
            self.ever_used = True

    def _caller(self, name: str, standing: Standing) -> Caller:
        entry = self._entries.get(name)
        its_slice, kind = (entry.slice, entry.kind or "") if entry else ("", "")
        return Caller(ISSUER, name, standing, slice=its_slice, name=name, kind=kind, proof="key")

    def _index(self) -> None:
        issued = {it.hash: self._caller(it.caller, Standing[it.standing.upper()]) for it in self.issued}
        self._callers = issued | self._configured | self._admin
        self._named = {it.name: it for it in self._callers.values() if it.name}

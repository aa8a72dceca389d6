"""Keeping a name server in step with the public agents, by RFC 2136 updates signed with TSIG.

Sova must know its own records from the operator's, even after a crash or the loss of its data. So each group of
records is written in one transaction with a receipt, a TXT record of their digests, and one more TXT record lists the
receipts. Sova deletes only what a receipt names, and takes a new name only on condition that nothing is there.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Collection, Iterable
from typing import Any

import dns.asyncquery
import dns.exception
import dns.message
import dns.tsig
import dns.update
from dns.rcode import Rcode
from dns.rdataclass import IN
from dns.rdatatype import RdataType

from sova.discovery.dns import records
from sova.discovery.dns.following import NEWS, Watch
from sova.discovery.dns.records import Record
from sova.discovery.dns.settings import Publishing
from sova.discovery.dns.zone import Groups, Zone
from sova.discovery.window import Window
from sova.model.errors import ConfigError, SovaError, Unreachable
from sova.model.ids import digest

log = logging.getLogger(__name__)

TIMEOUT = 5.0
RECHECK = 900.0
"""Seconds between readings of the zone, which someone may have replaced."""
RETRY, MAX_RETRY = 1.0, 60.0
WITHDRAWAL = 30.0

_TAKEN = (Rcode.YXDOMAIN, Rcode.YXRRSET)


def _mark(record: Record) -> str:
    return f"{record.name} {record.data.rdtype.name} {digest(content=record.data.to_digestable()).hex()}"


class Primary:
    """The zone's server, and what it holds of Sova's."""

    def __init__(self, settings: Publishing) -> None:
        assert settings.server and settings.key
        self._zone, self._server, key = f"{settings.zone}.", settings.server, settings.key
        self._key = dns.tsig.Key(key.name, key.secret, key.algorithm)
        self._register = f"_sova-{digest(key.name).hex()[:8]}.{settings.origin}"
        """Named after the key, so that two nodes with a key each leave each other's records alone."""
        self._ttl = int(settings.ttl)
        self._listed: set[str] = set()
        self._blocked: set[str] = set()
        self.held: dict[str, frozenset[Record]] = {}
        """With every group that may have a receipt."""

    async def _send(self, message: dns.message.Message, *expected: Rcode) -> dns.message.Message:
        message.use_tsig(self._key)
        host, port = self._server.host, self._server.port
        try:
            async with asyncio.timeout(TIMEOUT):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                answer = await dns.asyncquery.tcp(message, str(found[0][4][0]), port=port)
        except (dns.tsig.PeerError, dns.tsig.BadSignature, dns.tsig.BadTime):
            raise Unreachable("it refuses the key; check its name, secret and algorithm, and both clocks") from None
        except (OSError, EOFError):
            raise Unreachable("it does not answer over TCP") from None
        except dns.exception.DNSException as error:
            raise Unreachable(f"the exchange failed: {error}") from None
        if answer.rcode() not in (Rcode.NOERROR, *expected) or not answer.had_tsig:
            raise Unreachable(f"it answers {answer.rcode().name}; let the key update the zone {self._zone}")
        return answer

    async def _read(self, name: str, kind: str) -> list[Record]:
        query = dns.message.make_query(f"{name}.", kind, flags=0)
        answer = await self._send(query, Rcode.NXDOMAIN)
        found = answer.get_rrset(answer.answer, query.question[0].name, IN, RdataType.make(kind))
        return [Record(name, found.ttl, it) for it in found] if found else []

    async def _words(self, name: str) -> list[str]:
        """Of a list that Sova wrote. A wildcard's text is none."""
        texts = (records.joined(it.data) for it in await self._read(name, "TXT"))
        return [it for text in texts if text.startswith("sova=") for it in text[5:].split(",") if it]

    def _write_words(self, update: dns.update.UpdateMessage, name: str, words: Collection[str]) -> None:
        update.delete(f"{name}.", "TXT")
        if words:
            update.add(f"{name}.", self._ttl, records.txt(f"sova={','.join(sorted(words))}"))

    async def load(self) -> None:
        self._listed, held = set(await self._words(self._register)), {}
        for key in self._listed:
            marks = await self._words(f"{key}.{self._register}")
            places: set[Any] = {tuple(it.split()[:2]) for it in marks}
            found = [it for name, kind in places for it in await self._read(name, kind)]
            held[key] = frozenset(it for it in found if _mark(it) in marks)
        self.held = held

    async def list_receipts(self, keys: Iterable[str]) -> None:
        if (wanted := set(keys)) != self._listed:
            update = dns.update.UpdateMessage(self._zone)
            self._write_words(update, self._register, wanted)
            await self._send(update)
            self._listed = wanted

    async def _replace(self, key: str, wanted: frozenset[Record]) -> None:
        held, update = self.held.get(key, frozenset()), dns.update.UpdateMessage(self._zone)
        for name in {it.name for it in wanted} - {it.name for it in held}:
            update.absent(f"{name}.")
        for it in held - wanted:
            update.delete(f"{it.name}.", it.data)
        for it in wanted - held:
            update.add(f"{it.name}.", it.ttl, it.data)
        self._write_words(update, f"{key}.{self._register}", set(map(_mark, wanted)))
        if (await self._send(update, *_TAKEN)).rcode() not in _TAKEN:
            self._blocked.discard(key)
            self.held[key] = wanted
            if not wanted:
                del self.held[key]
            return
        if key not in self._blocked:
            self._blocked.add(key)
            log.warning("%r is not published in DNS, because its name has records that Sova did not write", key)
        if key in self.held:
            await self._replace(key, frozenset())

    async def put(self, groups: Groups) -> None:
        await self.list_receipts({*self._listed, *groups})  # First, so that no receipt is ever unlisted.
        for key, wanted in groups.items():
            if self.held.get(key) != wanted:
                await self._replace(key, wanted)

    async def keep_only(self, keys: Collection[str]) -> None:
        for key in [it for it in self.held if it not in keys]:
            await self._replace(key, frozenset())
        self._blocked.intersection_update(keys)

    async def step(self, zone: Zone) -> None:
        """What is no longer public goes first, and the index names only agents whose records are Sova's."""
        agents = await zone.of_agents(await zone.agents())
        await self.keep_only({*agents, *(it for it in (*self.held, *self._blocked) if it.startswith("_"))})
        await self.put(agents)
        shared = await zone.of_domain([it for it in agents if it in self.held])
        await self.put(shared)
        await self.keep_only({*agents, *shared})
        await self.list_receipts({*agents, *shared})

    async def withdraw(self) -> None:
        try:
            async with asyncio.timeout(WITHDRAWAL):
                await self.load()
                await self.keep_only(())
                await self.list_receipts(())
        except (SovaError, TimeoutError) as error:
            log.warning("Sova's records are still at the name server %s: %s", self._server, error or "it is too slow")


async def keep_in_step(window: Window, settings: Publishing) -> None:
    primary, watch = Primary(settings), Watch(window, (*NEWS, "facts") if settings.digests else NEWS)
    read_until, delay = 0.0, RETRY
    try:
        while True:
            try:
                await watch.mark()
                zone = Zone(window, settings)
                if time.monotonic() >= read_until:
                    await primary.load()
                    read_until = time.monotonic() + RECHECK
                await primary.step(zone)
                delay = RETRY
                await watch.changed(read_until - time.monotonic())
            except SovaError as error:
                if delay == RETRY:
                    log.warning("cannot publish at the name server %s, and will try again: %s", settings.server, error)
                if isinstance(error, ConfigError):
                    await primary.withdraw()
                await asyncio.sleep(delay)
                read_until, delay = 0.0, min(2 * delay, MAX_RETRY)  # An update may have arrived all the same.
    except asyncio.CancelledError:
        # Resolvers remember absence, so a node that only stops for a while leaves its records in place.
        if not (window.directory.registry.feed.closed or window.carries_on("dns")):
            await primary.withdraw()
        raise

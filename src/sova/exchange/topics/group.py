"""Consumer groups. Each event goes to one member at a time, until one acknowledges it or its attempts run out.

An event is leased before it is handed out, in the commit that moves the group's position past it. So whatever lies
behind that position has been acknowledged, or has a lease that will bring it back. Memory follows the store.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from msgspec import Struct

from sova.exchange.topics.log import Log
from sova.exchange.topics.subscription import Subscription
from sova.model import json
from sova.model.call import principal_of
from sova.model.errors import CursorExpired, InvalidParams, NotFound
from sova.model.json import Object
from sova.security.filters import TopicFilter
from sova.store.outbox import Outbox
from sova.store.records import OutboxRecord
from sova.store.topics import LOG, Event, Heading, Lease

KIND = "group"
MAX_LEASES = 1000
"""Events that a group has not acknowledged. It is given no new ones beyond that."""
MAX_GROUPS, MAX_OWN_GROUPS = 2000, 100


class Terms(Struct, frozen=True):
    owner: str
    name: str
    filters: tuple[str, ...]
    timeout: float = 30.0
    """Seconds in which an event must be acknowledged."""
    attempts: int = 5

    @property
    def key(self) -> str:
        return _key(self.owner, self.name)


class Handed(NamedTuple):
    event: Event
    attempt: int


class Group:
    def __init__(self, log: Log, record: OutboxRecord, leases: Sequence[Lease]) -> None:
        self.record, self.terms = record, json.decoder(Terms).decode(record.target)
        self.leases = {it.position: it for it in leases}
        """Without those that it has given up on."""
        self.members: set[Subscription] = set()
        self.lock = asyncio.Lock()
        self.removed = False
        self._wakes = 0
        self._log, self._filters = log, [TopicFilter.parse(it) for it in self.terms.filters]

    @property
    def passed(self) -> bool:
        """By retention."""
        return self.record.failing_since is not None

    def on_purge(self, events: Sequence[Heading], *, now: float) -> None:
        if not events or (events[-1].position <= self.record.position and not self.leases):
            return
        leased = [self.leases.pop(it.position) for it in events if it.position in self.leases]
        unread = {it.topic for it in events if it.position > self.record.position}
        if leased or any(it.covers(topic) for topic in unread for it in self._filters):
            self.record.failing_since = now

    @property
    def state(self) -> tuple[int, int]:
        """It changes with whatever a member that is about to wait would not want to sleep through."""
        return self._wakes, self._log.head

    def wake(self) -> None:
        self._wakes += 1
        for it in self.members:
            it.wake()

    def require_there(self) -> None:
        if self.removed:
            raise _absent(self.terms.name)

    def require_sound(self) -> None:
        self.require_there()
        if self.passed:
            raise CursorExpired(
                f"retention has dropped events that the group {self.terms.name!r} may have missed; "
                "`sova topics resume` lets it go on with those that are kept"
            )

    async def hand_out(self, member: Subscription, room: int, *, busy: bool, now: float) -> list[Handed]:
        """A second attempt goes by itself to a member that is not `busy`, so that a poison event harms no other."""
        async with self.lock:
            self.require_sound()
            await member.confirm()
            while due := min((at for at, it in self.leases.items() if (it.due_at or 0) <= now), default=0):
                if busy:
                    return []
                if handed := await self._hand_out_again(member, self.leases[due], now):
                    return handed
            room = min(room, MAX_LEASES - len(self.leases))
            member.seek(self.record.position)
            events: list[Event] = []
            while room > 0 and not (events or member.idle):
                events = await member.next(room)
            if events:
                await self._save([Lease(it.position, 1, now + self.terms.timeout) for it in events], member.position)
            self.record.position = member.position
            return [Handed(it, 1) for it in events]

    async def _hand_out_again(self, member: Subscription, lease: Lease, now: float) -> list[Handed]:
        at = lease.position
        kept = await self._log.store.at([at]) if lease.attempts < self.terms.attempts else []
        if kept and await member.shown(kept):
            await self._save([Lease(at, lease.attempts + 1, now + self.terms.timeout)])
            return [Handed(kept[0], lease.attempts + 1)]
        await self._save([Lease(at, lease.attempts, None)])
        return []

    async def _save(self, put: Sequence[Lease], position: int = 0, remove: Collection[int] = ()) -> None:
        await self._log.store.settle(self.record.id, position or self.record.position, put, remove)
        self.leases |= {it.position: it for it in put}
        for at in (*remove, *(it.position for it in put if it.due_at is None)):
            self.leases.pop(at, None)

    async def settle(self, ack: Collection[int], retry: Collection[int]) -> None:
        """What is to be retried is due at once. If it had been given up on, its attempts start anew."""
        async with self.lock:
            self.require_there()
            if max((*ack, *retry), default=0) > self.record.position:
                raise InvalidParams("the group has not been given an event at that position")
            again = [Lease(at, self.leases[at].attempts, 0) for at in set(retry) if at in self.leases]
            if dead := await self.dead(among=retry) if len(again) < len(set(retry)) else ():
                if len(self.leases) + len(dead) > 2 * MAX_LEASES:
                    raise InvalidParams("the group has too many unacknowledged events; retry these when it has fewer")
                again += [Lease(it.position, 0, 0) for it in dead]
            await self._save(again, remove=ack)
        self.wake()

    async def dead(self, among: Collection[int] | None = None) -> list[Lease]:
        return await self._log.store.leases(self.record.id, dead=True, limit=MAX_LEASES, among=among)

    def outline(self) -> Object:
        terms, record = self.terms, self.record
        given = {name: getattr(terms, name) for name in terms.__struct_fields__}
        state = {"position": record.position, "unacknowledged": len(self.leases), "members": len(self.members)}
        return given | state | {"passed": self.passed}


class Member:
    """Enter it with `with`. It holds at most `window` events that are neither acknowledged nor overdue."""

    def __init__(self, group: Group, subscription: Subscription, window: int) -> None:
        self.group, self.subscription, self.window = group, subscription, window
        self._held: list[Lease] = []
        self._seen = (0, 0)
        subscription.lenient = True

    def __enter__(self) -> Self:
        self.group.members.add(self.subscription.__enter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.group.members.discard(self.subscription)
        self.subscription.__exit__()

    async def read(self) -> list[Handed]:
        """What there is for it now."""
        group, now, self._seen = self.group, time.time(), self.group.state
        self._held = held = [it for it in self._held if group.leases.get(it.position) is it and (it.due_at or 0) > now]
        room = 0 if any(it.attempts > 1 for it in held) else self.window - len(held)
        handed = await group.hand_out(self.subscription, room, busy=bool(held), now=now)
        self._held += filter(None, (group.leases.get(it.event.position) for it in handed))
        return handed

    async def wait(self) -> None:
        """After a read that gave nothing: until there may be something, or the next heartbeat."""
        if self._seen != self.group.state:
            return
        now, leases = time.time(), self._held or self.group.leases.values()
        soonest = min((it.due_at or 0 for it in leases), default=None)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if soonest is None else soonest - now):
                await self.subscription.sleep()

    def give_back(self) -> None:
        """For a member that has gone. The others need not wait for its time to run out."""
        for it in self._held:
            it.due_at = 0
        self.group.wake()


class Groups:
    def __init__(self, log: Log, outbox: Outbox) -> None:
        self.all: dict[str, Group] = {}
        self._log, self._outbox = log, outbox
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        for it in await self._outbox.open_readers(KIND):
            leases = await self._log.store.leases(it.id, dead=False, limit=2 * MAX_LEASES)
            self.all[it.id] = Group(self._log, it, leases)

    def find(self, owner: str, name: str) -> Group | None:
        return self.all.get(_key(owner, name))

    def get(self, owner: str, name: str) -> Group:
        """Another owner's looks absent."""
        if (group := self.find(owner, name)) is None:
            raise _absent(name)
        return group

    async def ensure(self, terms: Terms, position: int) -> Group:
        """Makes the group, after this position, or brings its timeout and attempts up to date."""
        if (group := self.all.get(terms.key)) and group.terms == terms:
            return group
        async with self._changing:
            if (group := self.all.get(terms.key)) is None:
                self._require_room(principal_of(terms.owner))
                await self._outbox.put(record := OutboxRecord(LOG, terms.key, KIND, json.encode(terms), position))
                return self.all.setdefault(terms.key, Group(self._log, record, ()))
            if group.terms.filters != terms.filters:
                reads = ", ".join(group.terms.filters)
                raise InvalidParams(f"the group {terms.name!r} reads {reads}; choose another name, or remove it first")
            async with group.lock:
                group.terms, group.record.target = terms, json.encode(terms)
                await self._outbox.put(group.record)
            return group

    def _require_room(self, principal: str) -> None:
        if sum(principal_of(it.terms.owner) == principal for it in self.all.values()) >= MAX_OWN_GROUPS:
            raise InvalidParams(f"a caller may have {MAX_OWN_GROUPS} groups; remove one first")
        if len(self.all) >= MAX_GROUPS:
            raise InvalidParams(f"there are {MAX_GROUPS:,} groups already; an admin can remove some")

    async def resume(self, group: Group) -> None:
        """After retention has passed it."""
        async with group.lock:
            group.require_there()
            group.record.failing_since = None
            await self._outbox.put(group.record)

    async def remove(self, group: Group) -> None:
        async with self._changing, group.lock:
            group.require_there()
            await self._log.store.remove_group(group.record)
            group.removed = True
            del self.all[group.record.id]
        group.wake()


def _key(owner: str, name: str) -> str:
    return f"{KIND} {owner} {name}"  # An owner has no space in it.


def _absent(name: str) -> NotFound:
    return NotFound(f"this caller has no group {name[:100]!r}; reading with a filter makes one")

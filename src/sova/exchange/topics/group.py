"""Consumer groups. Each event goes to one member at a time, until one acknowledges it or its attempts run out.

An event is leased before it is handed out, in the commit that moves the group's position past it. So whatever lies
behind that position has been acknowledged, or has a lease that will bring it back. Memory follows the store.

In a cluster each node reads the group before it acts, and the store refuses a lease that another node has given first.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from sova.background import Background
from sova.exchange.topics.log import Log
from sova.exchange.topics.subscription import Subscription
from sova.model import json
from sova.model.errors import CursorExpired, InvalidParams, NotFound
from sova.model.json import Object
from sova.security.filters import TopicFilter
from sova.store.readers import Found, Lease, Readers
from sova.store.topics import Event, Heading

KIND = "group"
CHANNEL = "topics.group"
MAX_LEASES = 1000
"""Events that a group has not acknowledged. It is given no new ones beyond that."""
MAX_CONTESTS = 20
"""Times in a row that a read may lose to other nodes' members, before it comes back with nothing."""
SAVE_EVERY = 30.0
"""Seconds between saves of a position that has passed only others' events, for the sake of other nodes."""


class Terms(Struct, frozen=True):
    owner: str
    name: str
    filters: tuple[str, ...]
    timeout: float = 30.0
    """Seconds in which an event must be acknowledged."""
    attempts: int = 5

    @property
    def key(self) -> str:
        return key_of(self.owner, self.name)


class Handed(NamedTuple):
    event: Event
    attempt: int


read_terms = json.decoder(Terms).decode


class Group:
    def __init__(self, log: Log, store: Readers, background: Background, found: Found) -> None:
        self.record, self.terms = found.record, read_terms(found.record.target)
        """As it is stored."""
        self.position = found.record.position
        """Past the stored one lie only events that are not for it."""
        self.leases = {it.position: it for it in found.leases}
        """Without those that it has given up on."""
        self.members: set[Subscription] = set()
        self.removed = False
        self.now = store.now
        self._lock, self._wakes, self._reads, self._read, self._saved_at = asyncio.Lock(), 0, 0, 0, 0.0
        self._log, self._store, self._background = log, store, background
        self._filters = [TopicFilter.parse(it) for it in self.terms.filters]

    def adopt(self, found: Found | None, *, with_leases: bool = True) -> None:
        """What the store has. One of its name that reads other topics is not this group."""
        self._read = 0  # It may be older than what this node had.
        if found is None or (terms := read_terms(found.record.target)).filters != self.terms.filters:
            self.removed = True
            self.wake()
        elif with_leases:
            if found.record.position != self.record.position:
                self.position = found.record.position
            self.record, self.terms, self.leases = found.record, terms, {it.position: it for it in found.leases}

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """With all that other nodes had done to it by now. Those who wait together share the round trip."""
        asked = self._reads
        async with self._lock:
            if self._log.cluster.shared and self._read <= asked:
                await self._read_anew()
            self.require_there()
            yield

    async def _read_anew(self) -> None:
        self._log.cluster.require()
        self._reads += 1
        self.adopt((await self._store.find(KIND, self.record.id, with_leases=True)).get(self.record.id))
        self._read = self._reads

    async def catch_up(self) -> None:
        if self._log.cluster.shared:
            with suppress(NotFound):
                async with self._turn():
                    pass

    @property
    def passed(self) -> bool:
        """By retention."""
        return self.record.failing_since is not None

    def on_purge(self, events: Sequence[Heading], *, now: float) -> None:
        if not events or (events[-1].position <= self.position and not self.leases):
            return
        leased = [self.leases.pop(it.position) for it in events if it.position in self.leases]
        unread = {it.topic for it in events if it.position > self.position}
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

    def wake_everywhere(self) -> None:
        self._log.cluster.signal(CHANNEL, self.record.id)

    def require_there(self) -> None:
        if self.removed:
            raise absent(self.terms.name)

    def require_sound(self) -> None:
        self.require_there()
        if self.passed:
            raise CursorExpired(
                f"retention has dropped events that the group {self.terms.name!r} may have missed; "
                "`sova topics resume` lets it go on with those that are kept"
            )

    async def hand_out(self, member: "Member") -> list[Handed]:
        async with self._turn():
            for _ in range(MAX_CONTESTS):
                self.require_sound()
                await member.subscription.confirm()
                if (handed := await self._hand_out(member, self.now())) is not None:
                    member.held += filter(None, (self.leases.get(it.event.position) for it in handed))
                    return handed
                await self._read_anew()
        self._wakes += 1
        return []

    async def _hand_out(self, member: "Member", now: float) -> list[Handed] | None:
        """None if another node came first. A second attempt goes by itself, so that a poison event harms no other."""
        member.held = held = [it for it in member.held if self.leases.get(it.position) == it and (it.due_at or 0) > now]
        while due := min((at for at, it in self.leases.items() if (it.due_at or 0) <= now), default=0):
            if held:
                return []
            if (handed := await self._hand_out_again(member.subscription, self.leases[due], now)) != []:
                return handed
        room = 0 if any(it.attempts > 1 for it in held) else member.window - len(held)
        return await self._hand_out_new(member.subscription, min(room, MAX_LEASES - len(self.leases)), now)

    async def _hand_out_new(self, reading: Subscription, room: int, now: float) -> list[Handed] | None:
        was, events = replace(self.record), list[Event]()
        reading.seek(self.position)
        if reading.position > self._log.head:
            await self._log.look()
        while room > 0 and not (events or reading.idle):
            events = await reading.next(room)
        unsaved = self._log.cluster.shared and reading.position > was.position and now > self._saved_at + SAVE_EVERY
        if events or unsaved:
            positions, due_at = [it.position for it in events], self.now() + self.terms.timeout
            if not await self._store.lease(was, reading.position, positions, due_at):
                return None
            self.leases |= {at: Lease(at, 1, due_at) for at in positions}
            self.record.position, self._saved_at = reading.position, now
        elif self.record.position != was.position:
            return None
        self.position = reading.position
        return [Handed(it, 1) for it in events]

    async def _hand_out_again(self, reading: Subscription, was: Lease, now: float) -> list[Handed] | None:
        at = was.position
        kept = await self._log.store.at([at]) if was.attempts < self.terms.attempts else []
        again = bool(kept and await reading.shown(kept))
        lease = Lease(at, was.attempts + 1, now + self.terms.timeout) if again else Lease(at, was.attempts, None)
        if not await self._store.replace(self.record.id, was, lease):
            return None
        if not again:
            self.leases.pop(at, None)
            return []
        self.leases[at] = lease
        return [Handed(kept[0], lease.attempts)]

    async def settle(self, ack: Collection[int], retry: Collection[int]) -> None:
        """What is to be retried is due at once. If it had been given up on, its attempts start anew."""
        async with self._turn():
            if max((*ack, *retry), default=0) > self.position:
                raise InvalidParams("the group has not been given an event at that position")
            again = [Lease(at, self.leases[at].attempts, 0) for at in set(retry) if at in self.leases]
            if dead := await self.dead(among=retry) if len(again) < len(set(retry)) else ():
                if len(self.leases) + len(dead) > 2 * MAX_LEASES:
                    raise InvalidParams("the group has too many unacknowledged events; retry these when it has fewer")
                again += [Lease(it.position, 0, 0) for it in dead]
            await self._store.settle(self.record.id, ack, retry)
            self.leases |= {it.position: it for it in again}
            for at in ack:
                self.leases.pop(at, None)
        self.wake_everywhere()

    def give_back(self, held: Sequence[Lease]) -> None:
        """For a member that has gone. The others need not wait for its time to run out."""
        if not self._log.cluster.shared:
            self.leases |= {it.position: replace(it, due_at=0) for it in held if self.leases.get(it.position) == it}
            self.wake()
        elif held:
            self._background.spawn(self._give_back_to_all(held))

    async def _give_back_to_all(self, held: Sequence[Lease]) -> None:
        await self._store.give_back(self.record.id, held)
        self.wake_everywhere()

    async def dead(self, among: Collection[int] | None = None) -> list[Lease]:
        return await self._store.dead(self.record.id, limit=MAX_LEASES, among=among)

    async def set_terms(self, terms: Terms) -> None:
        async with self._turn():
            if await self._store.change(self.record, target=(target := json.encode(terms))):
                self.terms, self.record.target = terms, target

    async def resume(self) -> None:
        """After retention has passed it."""
        async with self._turn():
            while not await self._store.change(self.record, failing_since=None):
                await self._read_anew()
                self.require_there()
            self.record.failing_since = None

    async def remove(self) -> None:
        async with self._turn():
            await self._store.remove(self.record.id)
            self.removed = True
        self.wake_everywhere()

    def outline(self) -> Object:
        terms = self.terms
        given = {name: getattr(terms, name) for name in terms.__struct_fields__}
        state = {"position": self.position, "unacknowledged": len(self.leases), "members": len(self.members)}
        return given | state | {"passed": self.passed}


class Member:
    """Enter it with `with`. It holds at most `window` events that are neither acknowledged nor overdue."""

    def __init__(self, group: Group, subscription: Subscription, window: int) -> None:
        self.group, self.subscription, self.window = group, subscription, window
        self.held: list[Lease] = []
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
        self._seen = self.group.state
        return await self.group.hand_out(self)

    async def wait(self) -> None:
        """After a read that gave nothing: until there may be something, or the next heartbeat."""
        if self._seen != self.group.state:
            return
        now, leases = self.group.now(), self.held or self.group.leases.values()
        soonest = min((it.due_at or 0 for it in leases), default=None)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if soonest is None else soonest - now):
                await self.subscription.sleep()

    def give_back(self) -> None:
        self.group.give_back(self.held)


def key_of(owner: str, name: str) -> str:
    return f"{KIND} {owner} {name}"  # An owner has no space in it.


def absent(name: str) -> NotFound:
    return NotFound(f"this caller has no group {name[:100]!r}; reading with a filter makes one")

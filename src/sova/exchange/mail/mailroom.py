"""Keeps the mailboxes in step with the store, and sends mail out when an agent returns.

Every message for an agent with a mailbox has a slip from before its first commit until the agent takes it up, even one
that a courier carries at once. That is what keeps a conversation in order. The slip's row is written and deleted in
the task's own commits, so the boxes are only a cache, which is read at the start. In a cluster a box is open only at
its agent's home, and is read when that moves.
"""

import asyncio
import math
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import islice

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.homes import Homes
from sova.directory.roster import Roster
from sova.exchange.mail import dead
from sova.exchange.mail.box import REATTACH, RECALL, Box, Slip, Stage
from sova.exchange.mail.expiry import Expiry
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.model.call import principal_of
from sova.model.errors import TooLarge, Unavailable
from sova.model.files import in_words
from sova.model.ids import digest
from sova.model.lifecycle import PARKED, UNDELIVERED, Delivery
from sova.model.task import Entry, Event, Turn
from sova.net import lane
from sova.store.records import Change, Fenced, Letter, MailChange
from sova.telemetry.metrics import Metrics

MAX_LOADING = 32
"""Messages of one slice that are read back at once, however many agents return together."""
MAX_GAUGED = 1_000
FULL_RETRY_AFTER = 30.0
"""Seconds. Nothing says when an agent will return."""
STRAYS = "mail"
"""The channel that tells of a letter which was written away from its home."""


class Mailroom:
    def __init__(
        self,
        runs: Runs,
        roster: Roster,
        homes: Homes,
        send_out: Callable[[Run, Agent | None], None],
        call_off: Callable[[Run, Agent], Awaitable[None]],
    ) -> None:
        """`send_out` gives a task its courier. With no agent, it only sees that the task's webhooks are told.

        `call_off` tells the agent that a task was canceled, or raises Unavailable.
        """
        self._runs, self._roster, self._send_out, self._call_off = runs, roster, send_out, call_off
        self.homes = homes
        self._slips, self._boxes = runs.slips, dict[str, Box]()
        self._timers: dict[Box, asyncio.TimerHandle] = {}
        self._loading: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_LOADING))
        self._posted_at = 0.0
        self._in_doubt = 0
        """Slips that were withdrawn for want of a store."""
        self._open = False
        self._background = Background()
        self._expiry = Expiry(runs, roster, send_out, self._drop, self._background)
        runs.is_stalled, roster.on_serve = self._is_stalled, self._on_serve

    async def start(self) -> None:
        """Before any message is taken in, or that could overtake its conversation."""
        if not self.homes.cluster.shared:
            await self._runs.store.mail.each_waiting(self._restore)
        self._open = True
        self._expiry.start()
        self._background.spawn(self.sweep())

    async def open_box(self, agent_id: str) -> None:
        """At its new home. Nothing leaves before `send_on`."""
        await self._runs.store.mail.take_over(agent_id, self.homes.cluster.id)
        for letter, delivery in await self._runs.store.mail.waiting_for([agent_id]):
            if letter.task_id in self._slips:
                continue
            if delivery is Delivery.DONE and letter.slice != RECALL:  # It ended while no node had its slip.
                await self._runs.store.mail.remove(letter.task_id)
            elif (slip := self._restore(letter, delivery)).stage is Stage.WAITING:
                self._expiry.watch(slip)
        if agent_id in self._boxes:
            await self._roster.by_id(agent_id)

    def send_on(self, agent_id: str) -> bool:
        """Returns whether there is any mail."""
        if box := self._boxes.get(agent_id):
            self._stir(box)
        return bool(box)

    def close_box(self, agent_id: str) -> None:
        """Its letters stay in the store, for its next home."""
        if box := self._boxes.get(agent_id):
            for slip in [it for it in self._slips.values() if it.line.box is box]:
                self.withdraw(slip)

    def has_box(self, agent_id: str) -> bool:
        return agent_id in self._boxes

    def _restore(self, letter: Letter, delivery: Delivery) -> Slip:
        about = (letter.caller, letter.conversation, letter.size, letter.expires_at)
        slip = self._add(letter.task_id, letter.agent_id, letter.slice, *about)
        slip.posted_at, self._posted_at = letter.posted_at, max(letter.posted_at, self._posted_at)
        slip.line.box.move(slip, Stage.WAITING if _waits(letter.slice, delivery) else Stage.CARRIED)
        return slip

    async def sweep(self) -> None:
        """Brings into memory each agent that has mail. One that is no longer served may be named again."""
        if self._in_doubt:
            await self.recover(await self._runs.store.mail.addressees())
        for box in list(self._boxes.values()):
            if agent := await self._roster.by_id(box.agent_id):
                self._on_serve(agent)

    async def recover(self, agent_ids: Sequence[str]) -> None:
        """Finds mail that no box knows of: another node wrote it, or a commit that seemed to fail went through."""
        seen, has = self._in_doubt, self.homes.has
        known = "" if seen else self.homes.cluster.id
        for letter, _ in await self._runs.store.mail.waiting_for(list(filter(has, agent_ids)), unless_on=known):
            if letter.task_id not in self._slips and (run := await self._runs.get(letter.task_id)):
                async with run.lock:
                    unknown = letter.task_id not in self._slips and has(letter.agent_id)
                    if unknown and _waits(letter.slice, run.record.delivery):
                        self._shelve(self._restore(letter, run.record.delivery))
        self._in_doubt = max(0, self._in_doubt - seen)

    async def close(self) -> None:
        self._open = False
        for timer in self._timers.values():
            timer.cancel()
        await self._background.close()

    def measure(self, metrics: Metrics) -> None:
        def counts() -> Iterator[tuple[list[str], float]]:
            for box in islice(self._boxes.values(), MAX_GAUGED):
                if agent := self._roster.get_by_id(box.agent_id):
                    yield [agent.name], len(box)

        metrics.scraped("mailbox_tasks", "Tasks that wait for an agent with a mailbox.", ["agent"], counts)
        metrics.gauge("mail", "Tasks that wait in all mailboxes.", lambda: len(self._slips))

    def take_in(self, run: Run, agent: Agent, turn: Turn, size: int) -> Slip:
        """Under the task's lock. The task's next commit stores the slip; if that is not made, `withdraw` it."""
        self.homes.require(agent.id)
        record = run.record
        expires_at = min(time.time() + agent.settings.mailbox.expiry, turn.deadline)
        about = (principal_of(record.owner), _conversation(record.owner, record.context_id), size, expires_at)
        return self._add(record.id, agent.id, run.slice.name, *about)

    def admit(self, slip: Slip, run: Run, agent: Agent) -> None:
        """For a message that is to wait. Raises if there is no room for it."""
        limits = agent.settings.mailbox
        if slip.size > limits.size:
            raise TooLarge(f"the message is larger than the agent's whole mailbox, which holds {in_words(limits.size)}")
        if slip.line.holds_too_much(slip.caller, limits):
            full = f"the agent's mailbox is full, at {limits.messages:,} messages or {in_words(limits.size)}"
            raise run.slice.refusal("queue", full, FULL_RETRY_AFTER)
        run.slice.spend(slip.caller, now=time.monotonic())

    def withdraw(self, slip: Slip) -> None:
        box = slip.line.box
        if slip.stage is Stage.GONE:  # With its box.
            return
        self._in_doubt += slip.stage is Stage.NEW and not self._runs.store.writable
        box.remove(slip)
        if self._slips.get(slip.task_id) is slip:
            del self._slips[slip.task_id]
        if box:
            self._stir(box)
            return
        del self._boxes[box.agent_id]
        if timer := self._timers.pop(box, None):
            timer.cancel()
        if agent := self._roster.get_by_id(box.agent_id):
            agent.mailbox = None

    def put_back(self, slip: Slip) -> None:
        """For a message that has been tried in vain, and is stored as waiting."""
        if slip.stage is not Stage.GONE:
            slip.came_back = True
            slip.line.box.on_setback(now=time.monotonic())
            self._shelve(slip)

    async def detach(self, run: Run, turn: Turn) -> None:
        """Keeps a task that the agent took up before it went away, until its return or the task's deadline."""
        async with run.lock:
            record = run.record
            about = (principal_of(record.owner), _conversation(record.id), 0, turn.deadline)
            slip = self._add(record.id, run.carrier_id, REATTACH, *about)
            slip.came_back = True
            try:
                await run.commit(patient=True, delivery=Delivery.DETACHED)
            except BaseException:
                self.withdraw(slip)
                raise

    async def recall(self, run: Run, agent: Agent, ending: Event) -> None:
        """Under the task's lock. Ends it now, and tells the agent on its return, in its conversation's order."""
        record, earlier = run.record, self._slips.get(run.record.id)
        about = (principal_of(record.owner), _conversation(record.owner, record.context_id), 0)
        slip = self._add(record.id, agent.id, RECALL, *about, time.time() + agent.settings.mailbox.expiry)
        try:
            await run.commit([ending], delivery=Delivery.DONE)
        except BaseException:
            self.withdraw(slip)
            if earlier is not None:
                self._slips[record.id] = earlier
            raise
        if earlier is not None:
            self.withdraw(earlier)

    def _is_stalled(self, slip: Slip) -> bool:
        """As opposed to waiting for its turn at an agent that is taking its mail."""
        box = slip.line.box
        agent = self._roster.get_by_id(box.agent_id)
        return agent is None or agent.absent or (slip.stage is Stage.WAITING and box.is_stuck(slip))

    def amend(self, run: Run, change: Change, entries: Sequence[Entry]) -> None:
        if (slip := self._slips.get(change.record.id)) is None:
            return
        events = [it.event for it in entries if it.id > (run.log[-1].id if run.log else 0)]
        if slip.stage is Stage.NEW:
            fingerprint = next((it.fingerprint for it in events if type(it) is Turn), None)
            change.mail = MailChange(self._letter(slip), replays=fingerprint)
        elif change.record.delivery not in UNDELIVERED and change.record.delivery is not Delivery.DETACHED:
            _, turn = run.turns()[-1]
            cause = dead.cause_of_death(turn, events, acknowledged=run.acknowledged)
            change.mail = MailChange(None)
            if cause and slip.line.name != REATTACH:
                change.mail.letter = letter = self._letter(slip)
                letter.cause, letter.replay_key = cause, dead.replay_key(slip.task_id, turn, cause)

    def on_commit(self, change: Change) -> None:
        if change.mail is None or (slip := self._slips.get(change.record.id)) is None:
            return
        delivery = change.record.delivery
        if slip.stage is not Stage.NEW:
            if slip.stage in (Stage.OUT, Stage.CARRIED) and change.mail.letter is None:
                slip.line.box.on_delivery()
            self.withdraw(slip)
        elif not self.homes.has(slip.line.box.agent_id):
            self.withdraw(slip)
            self.homes.cluster.signal(STRAYS)
        elif _waits(slip.line.name, delivery):
            self._shelve(slip)
        else:
            slip.line.box.move(slip, Stage.CARRIED)

    def _on_serve(self, agent: Agent) -> None:
        if (box := self._boxes.get(agent.id)) is not None:
            self._stir(box)

    def _add(
        self, task_id: str, agent_id: str, line: str, caller: str, conversation: int, size: int, expires_at: float
    ) -> Slip:
        if (box := self._boxes.get(agent_id)) is None:
            box = self._boxes[agent_id] = Box(agent_id)
        slip = self._slips[task_id] = box.add(task_id, line, sys.intern(caller), conversation, size, expires_at)
        slip.posted_at = self._posted_at = max(time.time(), math.nextafter(self._posted_at, math.inf))
        return slip

    def _letter(self, slip: Slip) -> Letter:
        about = (slip.line.name, slip.caller, slip.conversation, slip.size, slip.posted_at, slip.expires_at)
        return Letter(slip.task_id, slip.line.box.agent_id, *about)

    def _shelve(self, slip: Slip) -> None:
        if slip.stage is Stage.GONE:
            return
        slip.line.box.move(slip, Stage.WAITING)
        self._expiry.watch(slip)
        self._stir(slip.line.box)

    def _stir(self, box: Box) -> None:
        """Sends out whatever may leave. It is called when anything changes, so nothing is looked at on a timer."""
        if timer := self._timers.pop(box, None):
            timer.cancel()
        agent = self._roster.get_by_id(box.agent_id)
        if agent is None or self._runs.draining or not (self._open and self.homes.has(box.agent_id)):
            return
        agent.mailbox, agent.called = partial(self._stir, box), True
        if not agent.may_answer:
            box.on_absence()
            return
        now = time.monotonic()
        for slip in box.take(now=now):
            self._background.spawn(self._release(slip))
        if (delay := box.next_look(now=now)) is not None:
            self._timers[box] = self._runs.loop.call_later(delay, self._stir, box)

    async def _release(self, slip: Slip) -> None:
        its = self._runs.slices[slip.line.name]
        lane.current.set(its.lane)
        try:
            if slip.line.name == RECALL:
                await self._deliver_recall(slip)
                return
            async with self._loading[slip.line.name]:
                if slip.line.name != REATTACH:
                    its.check_memory(slip.size)
                await self._hand_to_courier(slip)
        except (Unavailable, Fenced):
            self.put_back(slip)

    async def _deliver_recall(self, slip: Slip) -> None:
        async with self._loading[RECALL]:
            run = await self._runs.get(slip.task_id)
        if run is not None:  # Or it has been purged.
            if (agent := self._roster.get_by_id(run.record.agent_id)) is None:
                self._shelve(slip)
                return
            await self._call_off(run, agent)
            slip.line.box.on_delivery()
        await self._drop(slip)

    async def _drop(self, slip: Slip) -> None:
        await self._runs.store.mail.remove(slip.task_id)
        self.withdraw(slip)

    async def _hand_to_courier(self, slip: Slip) -> None:
        run = await self._runs.get(slip.task_id)
        assert run is not None  # An unfinished task is never purged.
        async with run.lock:
            if slip.stage is Stage.OUT:
                await self._runs.seize(run)
            if slip.stage is not Stage.OUT:  # It was canceled meanwhile, or its home has moved.
                return
            agent = self._roster.get_by_id(run.carrier_id)
            if agent is None or not agent.may_answer or self._runs.draining:
                self._shelve(slip)
                return
            if run.record.delivery is Delivery.DETACHED:
                await run.commit(delivery=Delivery.ACCEPTED)
            self._send_out(run, agent)


def _waits(line: str, delivery: Delivery) -> bool:
    return delivery in PARKED or line == RECALL


def _conversation(*names: str) -> int:
    """Two that came out the same would only be delivered one after the other."""
    return int.from_bytes(digest("conversation", *names)[:7])

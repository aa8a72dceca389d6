"""Tells webhooks about their tasks, in order and at least once, across restarts.

A webhook is a reader of its task's log, with its position in the outbox. So a commit does no extra work
for it, and one that is slow or down holds up nothing else. In a cluster, the task's node tells it.
"""

import asyncio
import bisect
import logging
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.exchange.carriers import Carriers
from sova.exchange.depot import Depot
from sova.exchange.mail.box import Stage
from sova.exchange.run import STORE_RETRY, Run
from sova.exchange.runs import Runs
from sova.model import json
from sova.model.call import Webhook
from sova.model.errors import InvalidParams, SovaError, StoreUnavailable, Unreachable
from sova.model.ids import new_id
from sova.model.lifecycle import ACTIVE, FINAL, SETTLED
from sova.model.task import Entry, Task, Turn
from sova.net.address import HttpUrl
from sova.net.client import Client, EgressDenied, Route
from sova.security.vault import Vault
from sova.store.outbox import Outbox
from sova.store.records import OutboxRecord

log = logging.getLogger(__name__)

KIND = "push"
REVISE = "revise webhooks"
MAX_WEBHOOKS = 16
"""For one task."""
TIMEOUT = 15.0
"""A2A recommends 10 to 30 seconds."""
FIRST_PAUSE, MAX_PAUSE = 0.5, 300.0
GIVE_UP_AFTER = 24 * 3600
MAX_BATCH = 64
"""Entries between saves of a position, and so the most that a crash has sent twice."""

_decode_webhook = json.decoder(Webhook).decode


class Notice(NamedTuple):
    position: int
    """The id of the entry that it tells of."""
    headers: Mapping[str, str]
    body: bytes


Render: TypeAlias = Callable[[Webhook, Task, Sequence[Entry]], Iterable[Notice]]
"""Writes the notices for some new entries of a task's log, in the webhook's format."""


class _Sender(NamedTuple):
    reader: OutboxRecord
    task: asyncio.Task[None]


class Pusher:
    def __init__(
        self,
        runs: Runs,
        carriers: Carriers,
        outbox: Outbox,
        client: Client,
        vault: Vault,
        depot: Depot,
        render: Render,
    ) -> None:
        self._cluster, self._carriers = runs.cluster, carriers
        self._cluster.answer(REVISE, self._on_revise)
        self._runs, self._outbox, self._client, self._vault = runs, outbox, client, vault
        self._depot, self._render = depot, render
        self._senders: dict[str, dict[str, _Sender]] = {}
        """By task and webhook."""
        self._changing = asyncio.Lock()
        self._background = Background()

    async def start(self) -> None:
        """Serves those of this node's tasks."""
        async with self._changing:
            for reader in await self._outbox.open_readers(KIND, node=self._cluster.id if self._cluster.shared else ""):
                slip = self._runs.slips.get(reader.log)
                if slip is None or slip.stage is not Stage.WAITING:  # Else it starts when the task leaves its mailbox.
                    self._start(reader)

    async def close(self) -> None:
        await self._background.close()

    async def check(self, webhook: Webhook) -> None:
        """Refuses now what could never be delivered. The address is judged again each time it is dialled."""
        try:
            url = URL(HttpUrl.parse(webhook.url))
            await self._client.vetted_address(url.raw_host or "", url.port or 0)
        except (ValueError, EgressDenied) as error:
            raise InvalidParams(f"the webhook cannot be used: {error}") from None
        except Unreachable:
            pass  # Its name may resolve later.
        secrets = (webhook.token, webhook.credentials, *webhook.schemes)
        if not all(text.isascii() and text.isprintable() and len(text) <= 8192 for text in secrets):
            raise InvalidParams("a webhook's token and credentials must each be one line of ASCII, up to 8 KiB")
        webhook.id = webhook.id or new_id()

    def reader(self, run: Run, webhook: Webhook, position: int = 0) -> OutboxRecord:
        return OutboxRecord(run.record.id, webhook.id, KIND, self._vault.seal(json.encode(webhook)), position)

    async def checked_reader(self, run: Run, webhook: Webhook) -> OutboxRecord | None:
        """A reader from now on, in place of one with the same id.

        None if the very same target is being served: it may be behind, and must keep its position.
        """
        others = await self._outbox.readers(run.record.id)
        if same := next((it for it in others if replace(self._open(it), id=webhook.id) == webhook), None):
            webhook.id = same.id
            if same.open:
                return None
        if sum(it.id != webhook.id for it in others) >= MAX_WEBHOOKS:
            raise InvalidParams(f"a task may have {MAX_WEBHOOKS} webhooks; delete one first")
        return self.reader(run, webhook, run.log[run.saved - 1].id)

    async def add(self, run: Run, webhook: Webhook) -> None:
        await self.check(webhook)
        reader = await self.checked_reader(run, webhook)
        if reader is None:
            return
        if run.record.state in SETTLED:
            # The task may have settled while its caller was asking, so the webhook hears of that.
            reader.position = run.status_id - 1
        await self._outbox.put(reader)
        await self._revise(run)

    async def webhooks(self, run: Run) -> list[Webhook]:
        return [self._open(reader) for reader in await self._outbox.readers(run.record.id)]

    async def remove(self, run: Run, webhook_id: str) -> None:
        await self._outbox.remove(run.record.id, webhook_id)
        await self._revise(run)

    async def _revise(self, run: Run) -> None:
        async def there(node: str) -> None:
            await self._cluster.ask(node, REVISE, run.record.id.encode())

        await self._carriers.reach(run, None, partial(self._match, run.record.id), there)

    async def _on_revise(self, task_id: bytes) -> bytes:
        if run := await self._runs.get(task_id.decode()):
            await self._carriers.reach(run, None, partial(self._match, run.record.id))
        return b""

    def resume(self, task_id: str) -> None:
        """Call this when a task may have news for webhooks that are not being served."""
        self._background.spawn(self._resume(task_id))

    async def _resume(self, task_id: str) -> None:
        while True:
            with suppress(StoreUnavailable):
                await self._match(task_id)
                return
            await asyncio.sleep(STORE_RETRY)

    async def _match(self, task_id: str) -> None:
        """Leaves a sender for each open webhook of the task's, and no other."""
        async with self._changing:
            readers = {it.id: it for it in await self._outbox.readers(task_id) if it.open}
            for webhook_id in self._senders.get(task_id, {}).keys() - readers:
                self._senders[task_id][webhook_id].task.cancel()
            for reader in readers.values():
                self._start(reader)

    def _open(self, reader: OutboxRecord) -> Webhook:
        return _decode_webhook(self._vault.open(reader.target))

    def _start(self, reader: OutboxRecord) -> None:
        senders = self._senders.setdefault(reader.log, {})
        if sender := senders.get(reader.id):
            if sender.reader.target == reader.target and not (sender.task.done() or sender.task.cancelling()):
                return
            sender.task.cancel()
        senders[reader.id] = sender = _Sender(reader, self._background.spawn(self._serve(reader)))
        sender.task.add_done_callback(partial(self._on_done, reader))

    def _on_done(self, reader: OutboxRecord, _: object) -> None:
        senders = self._senders.get(reader.log, {})
        if (sender := senders.get(reader.id)) and sender.reader is reader:
            del senders[reader.id]
            if not senders:
                del self._senders[reader.log]

    async def _serve(self, reader: OutboxRecord) -> None:
        webhook, pause = self._open(reader), FIRST_PAUSE
        while True:
            position = reader.position
            with suppress(StoreUnavailable):
                if await self._catch_up(reader, webhook):
                    return
            pause = FIRST_PAUSE if reader.position != position else pause
            await asyncio.sleep(pause * random.uniform(0.8, 1.2))
            pause = min(2 * pause, MAX_PAUSE)

    def _is_ours(self, run: Run) -> bool:
        return run.record.node == self._cluster.id or not self._cluster.shared

    async def _catch_up(self, reader: OutboxRecord, webhook: Webhook) -> bool:
        """True when there is nothing more to send for now; False after a failure."""
        run, trace, read = await self._runs.get(reader.log), None, 0
        if run is not None and not self._is_ours(run):  # One that has finished is not read again when it moves.
            await self._runs.following.refresh(run)
        while run is not None and reader.open and self._is_ours(run):
            start = bisect.bisect_right(run.log, reader.position, key=lambda entry: entry.id)
            entries = run.log[start : min(run.saved, start + MAX_BATCH)]
            if not entries and run.record.state not in FINAL:
                if run.record.delivery not in ACTIVE and run.courier is None:  # A courier lingers after a pause.
                    break
                await run.changed()
                continue
            for it in run.log[read : start + len(entries)]:
                trace = it.event.trace if type(it.event) is Turn else trace
            read = start + len(entries)
            task = replace(run.task, id=webhook.task_name) if webhook.task_name else run.task
            delivered = await self._deliver(run, reader, webhook, self._render(webhook, task, entries), trace)
            if delivered and entries:
                reader.position = entries[-1].id
            if delivered and run.record.state in FINAL and reader.position >= run.log[-1].id:
                reader.open = False
            await self._outbox.advance(reader)
            if not delivered:
                return not reader.open
        return True

    async def _deliver(
        self, run: Run, reader: OutboxRecord, webhook: Webhook, notices: Iterable[Notice], trace: dict[str, str] | None
    ) -> bool:
        for notice in notices:
            if not (self._cluster.ready and self._is_ours(run)):
                return False
            traced = notice._replace(headers={**trace, **notice.headers}) if trace else notice
            problem = await self._post(webhook, traced) if self._is_let_in(run) else "its owner is no longer let in"
            self._depot.metrics.pushes("failed" if problem else "delivered").inc()
            if problem:
                reader.failing_since = reader.failing_since or time.time()
                if time.time() - reader.failing_since > GIVE_UP_AFTER:
                    log.warning("gave up on a webhook of task %s after a day: %s", reader.log, problem)
                    reader.open = False
                return False
            reader.position, reader.failing_since = notice.position, None
        return True

    def _is_let_in(self, run: Run) -> bool:
        """An owner who is not may be between two keys, so the notices wait, as for a webhook that is down."""
        who = next(it.event.caller for it in run.log if type(it.event) is Turn)
        return who is None or self._depot.lets_in is None or self._depot.lets_in(who)

    async def _post(self, webhook: Webhook, notice: Notice) -> str:
        """Returns what went wrong, if anything did."""
        url = URL(webhook.url.strip())
        try:
            async with asyncio.timeout(TIMEOUT):
                with await self._client.request("POST", url, Route(), notice.headers, notice.body, redirects=0) as it:
                    return "" if 200 <= it.status < 300 else f"it answered with status {it.status}"
        except (SovaError, TimeoutError) as error:
            return str(error) or "it does not answer"

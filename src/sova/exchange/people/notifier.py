"""Tells people of questions and failures, at least once, across restarts.

A notice enters the outbox in the commit of the status that calls for it. It holds no address and no text, so one that
is behind goes to the webhook that is configured by then, and a question that has been answered is left out. Each
webhook has one sender, so a flood of failures reaches it one at a time. In a cluster, one node has them all.
"""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from contextlib import suppress

from yarl import URL

from sova.background import Background
from sova.directory.handling import NotifySettings, Occasion
from sova.directory.roster import Roster
from sova.exchange.people import slack
from sova.exchange.people.links import PATH, Link, Links
from sova.exchange.push import FIRST_PAUSE, GIVE_UP_AFTER, MAX_BATCH, MAX_PAUSE, TIMEOUT
from sova.exchange.roles import Role, asker
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.model import json
from sova.model.errors import SovaError, StoreUnavailable
from sova.model.lifecycle import PAUSED, State
from sova.model.task import Entry, Status, StatusUpdate
from sova.net.client import Client, Route
from sova.store.outbox import Outbox
from sova.store.records import Change, OutboxRecord
from sova.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

KIND = "person"
DUTY = "tell people"
LOOK_TICKS = 4
_LOG = "people:"
"""Followed by the id of an agent with a webhook of its own."""
_REFUSALS = (400, 413, 422)
"""Of this one body, which must not hold up the rest."""
_TRUSTED = Route(trusts=lambda _: True)
"""Only the config file or an admin can name the address."""


class Notifier:
    def __init__(
        self, runs: Runs, roster: Roster, outbox: Outbox, client: Client, metrics: Metrics, links: Links
    ) -> None:
        self.default: NotifySettings | None = None
        self.base_url = ""
        self.links = links
        self._runs, self._roster, self._outbox, self._client, self._metrics = runs, roster, outbox, client, metrics
        self._news: dict[str, bool] = {}
        """For each webhook that has a sender, whether a notice has come since it last looked."""
        self._background = Background()
        self._senders: Background | None = None
        """While this node leads."""
        self._cluster = runs.cluster
        self._cluster.listen(DUTY, self._wake)

    async def start(self) -> None:
        self._background.spawn(self._cluster.lead(DUTY, self._lead))

    async def _lead(self) -> None:
        self._senders = senders = Background()
        try:
            if self._cluster.shared:
                senders.repeat(self._look, every=LOOK_TICKS * self._cluster.timing.tick)
            with suppress(StoreUnavailable):
                await self._look()
            await asyncio.Event().wait()
        finally:
            self._senders, self._news = None, {}
            await senders.close()

    async def _look(self) -> None:
        for name in await self._outbox.open_logs(KIND):
            self._wake(name)

    async def close(self) -> None:
        await self._background.close()

    def amend(self, run: Run, change: Change, entries: Sequence[Entry]) -> None:
        agent = self._roster.get_by_id(run.carrier_id)
        if not (self.default or (agent and (agent.settings.notify or isinstance(agent, Role)))):
            return
        last = next((it for it in reversed(entries) if type(it.event) is StatusUpdate), None)
        if last and type(last.event) is StatusUpdate:
            whose, settings = self._webhook(run, last.event.status)
            if settings and _occasion(last.event, run) in settings.on:
                key = f"{change.record.id}/{last.id}"
                change.readers = [*change.readers, OutboxRecord(_LOG + whose, key, KIND, b"", last.id)]

    def _webhook(self, run: Run, status: Status) -> tuple[str, NotifySettings | None]:
        """With the id of the agent whose own it is. For a role's task, that is the member that has it or has asked."""
        agent = self._roster.get_by_id(run.carrier_id)
        if isinstance(agent, Role):
            agent = self._roster.get(asker(status))
        return (agent.id, agent.settings.notify) if agent and agent.settings.notify else ("", self.default)

    def on_commit(self, change: Change) -> None:
        for reader in change.readers:
            if reader.kind == KIND:
                self._cluster.signal(DUTY, reader.log)

    async def notice(self, run: Run, status_id: int) -> slack.Notice | None:
        update = next((it.event for it in reversed(run.log) if it.id == status_id), None)
        if type(update) is not StatusUpdate:
            return None
        agent = await self._roster.by_id(run.record.agent_id)
        return slack.Notice(agent.name if agent else "A removed agent", run.record.owner, run.record.id, update.status)

    def _wake(self, name: str) -> None:
        if self._senders is None:
            return
        if name not in self._news:
            self._senders.spawn(self._serve(name))
        self._news[name] = True

    async def _serve(self, name: str) -> None:
        pause = FIRST_PAUSE
        try:
            while self._news[name]:
                self._news[name], wait = False, 0.0
                with suppress(StoreUnavailable):
                    for reader in await self._outbox.readers(name, limit=MAX_BATCH):
                        if (asked := await self._tell(reader)) is not None:
                            wait = asked
                            break
                        await self._outbox.remove(reader.log, reader.id)
                        self._news[name], pause = True, FIRST_PAUSE
                    else:
                        continue
                self._news[name] = True
                await asyncio.sleep(min(max(wait, pause * random.uniform(0.8, 1.2)), MAX_PAUSE))
                pause = min(2 * pause, MAX_PAUSE)
        finally:
            self._news.pop(name, None)

    async def _tell(self, reader: OutboxRecord) -> float | None:
        """None when the notice is done with. Otherwise the seconds that the webhook asks to be left alone."""
        run = await self._runs.get(reader.id.partition("/")[0])
        if run is None or run.status_id != reader.position or not (notice := await self.notice(run, reader.position)):
            return None
        _, settings = self._webhook(run, run.task.status)
        if settings is None or settings.url is None:
            return None
        link = Link(run.record.id, reader.position, int(time.time() + settings.link_expiry))
        body = slack.body(notice, self.base_url + PATH + self.links.write(link))
        status, wait = await self._post(URL(settings.url), json.encode(body))
        self._metrics.pushes("delivered" if 200 <= status < 300 else "failed").inc()
        if 200 <= status < 300:
            return None
        problem = f"answered with status {status}" if status else "cannot be reached"
        if status in _REFUSALS or time.time() - run.record.status_at > GIVE_UP_AFTER:
            log.warning("nobody was told of task %s, because the `notify` webhook %s", run.record.id, problem)
            return None
        if reader.failing_since is None:
            log.warning("the `notify` webhook for task %s %s, and will be tried again", run.record.id, problem)
            reader.failing_since = time.time()
            await self._outbox.advance(reader)
        return wait

    async def _post(self, url: URL, body: bytes) -> tuple[int, float]:
        """The status, or 0 for none, and any Retry-After."""
        headers = {"Content-Type": "application/json"}
        try:
            async with asyncio.timeout(TIMEOUT):
                with await self._client.request("POST", url, _TRUSTED, headers, body, redirects=0) as it:
                    after = it.headers.get("Retry-After", "")
                    return it.status, float(after) if after.isdecimal() else 0.0
        except (SovaError, TimeoutError):
            return 0, 0.0


def _occasion(update: StatusUpdate, run: Run) -> Occasion | None:
    """A refusal is no news if its sender got it as an error, and nor is an agent's own choice to reject a task."""
    if update.status.state in PAUSED:
        return None if run.via and run.via.gathered else "question"  # The gathering puts it.
    if update.status.state not in (State.FAILED, State.REJECTED):
        return None
    return "failure" if (run.acknowledged if update.fault else update.status.state is State.FAILED) else None

"""Which node of a cluster does what must be done once: probing, crawling, following, publishing and planning.

Nodes share a config, but not during a rolling restart. So each says what its own names: its subjects, such as
`agents/triage` or `peers/hotel`. A subject lasts while any live node names it, and is ruled by the newest config that
does. Of the nodes that have one config, one holds a duty, and leads whatever that config rules. The subject "" is all
that no config names, such as added agents. A node that is alone rules and leads everything.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from sova.background import Background
from sova.cluster import Cluster
from sova.cluster.census import digest_of
from sova.model import json
from sova.model.errors import SovaError, Unasked
from sova.store.configs import Configs

log = logging.getLogger(__name__)

SHARED = "configs"
PATIENCE = 30.0
"""Seconds for the lead to answer, which includes those until a dead one is replaced."""
STATUS_PATIENCE = 2.0
"""Seconds, after which a node says what it knows by itself."""
LOOK_AGAIN = 0.05

Job = Callable[[], Awaitable[object]]
Handler = Callable[[Any], Awaitable[Any]]


class _Config(Struct):
    mark: str = ""
    since: float = 0.0
    """When the first node had it. One that restarts with an old config does not make that new."""
    subjects: dict[str, str] = {}
    """A digest of the settings of each."""

    @property
    def duty(self) -> str:
        return f"directory/{self.mark}"


_decode = json.decoder(_Config).decode


def subject_of(name: str, source: str, identity: str) -> str:
    """Of an entry."""
    kinds = {"config": f"agents/{name}", "command line": f"urls/{identity}", "system": f"systems/{name.split('.')[0]}"}
    return kinds.get(source, "")


class Lead:
    def __init__(self, cluster: Cluster, configs: Configs, secret: bytes) -> None:
        self.cluster, self._configs, self._secret = cluster, configs, secret
        self.changing = asyncio.Lock()
        """Held during a reload, so that no job acts on half of a config."""
        self._own, self._told_as = _Config(), ""
        self._others: dict[str, _Config] = {}
        self._running: dict[str, str | None] = {}
        """The digest with which each subject's work was last begun."""
        self._handlers: dict[str, Handler] = {}
        self._jobs: list[Job] = []
        self._state: object = None
        self._news, self._due, self._reading = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._background = Background()
        cluster.share(SHARED, self._look)
        cluster.on_members(self._look)

    @property
    def holds(self) -> bool:
        """Whether it acts for the nodes that have its config."""
        return not self.cluster.shared or self.cluster.holds(self._own.duty)

    def rules(self, subject: str = "") -> bool:
        return not self._others or self._ruler(subject).mark == self._own.mark

    def has(self, subject: str = "") -> bool:
        return self.holds and self.rules(subject)

    def agrees(self, subject: str) -> bool:
        """Whether this node has the settings for it that rule."""
        return self._ruler(subject).subjects.get(subject) == self._own.subjects.get(subject)

    def elsewhere(self, subject: str) -> bool:
        """Whether another live node names it."""
        return any(subject in it.subjects for it in self._others.values())

    def carries_on(self, subject: str) -> bool:
        """For work that has been cancelled: whether it is taken up again, here or elsewhere, as it was."""
        staying = self.elsewhere(subject) or self.cluster.id in self.cluster.serving or not self.cluster.ready
        return self.cluster.shared and staying and self._ruler(subject).subjects.get(subject) == self._running[subject]

    def _ruler(self, subject: str) -> _Config:
        everyone = [self._own, *self._others.values()]
        return max([it for it in everyone if subject in it.subjects] or everyone, key=lambda it: (it.since, it.mark))

    async def configure(self, subjects: Callable[[], Mapping[str, object]]) -> None:
        """`subjects` gives the settings of each."""
        if not self.cluster.shared:
            return
        digests = {name: self._digest(it) for name, it in subjects().items()}
        earlier, own = self._own, _Config(self._digest(digests), subjects=digests)
        await self.read()
        if own.mark != earlier.mark:
            newest = max(time.time(), *(it.since + 1e-3 for it in (earlier, *self._others.values())))
            own.since = next((it.since for it in self._others.values() if it.mark == own.mark), newest)
            try:
                await self.cluster.take(own.duty)  # First, so that what this node leads goes on without a break.
                await self._tell(own)
            finally:
                await self.cluster.give_up((earlier if self._own is own else own).duty)

    def _digest(self, settings: object) -> str:
        return digest_of(settings, self._secret)

    async def _tell(self, own: _Config) -> None:
        await self._configs.put(node := self.cluster.id, json.encode(own))
        self._own, self._told_as = own, node
        await self.cluster.changed(SHARED)

    async def read(self) -> None:
        """What the others name, as of now."""
        if self.cluster.shared:
            async with self._reading:
                live = await self._configs.live()
                self._others = {node: _decode(it) for node, it in live.items() if node != self.cluster.id}

    def start(self) -> None:
        if self.cluster.shared:
            self._notice()
            self._background.repeat(self._keep_up, every=self.cluster.timing.tick)
            self._background.spawn(self._run_jobs())

    async def _look(self) -> None:
        await self.read()
        await self._keep_up()

    async def _keep_up(self) -> None:
        cluster = self.cluster
        try:
            if cluster.ready and self._told_as != cluster.id:
                async with self.changing:
                    await self._tell(self._own)
                    await self.read()
            if cluster.id not in cluster.serving and self.holds:
                await cluster.give_up(self._own.duty)
            elif cluster.ready and cluster.id in cluster.serving and not cluster.holder(self._own.duty):
                await cluster.take(self._own.duty)
        finally:
            self._notice()

    def _notice(self) -> None:
        state = self.holds, self._told_as, self._own.mark, {node: it.mark for node, it in self._others.items()}
        if state != self._state:
            self._state = state
            self._due.set()
            self._news.set()
            self._news = asyncio.Event()

    def on_change(self, job: Job) -> None:
        """Runs it after nodes, their configs or the lead have changed. It never runs on a node that is alone."""
        self._jobs.append(job)

    def stir(self) -> None:
        """Has those jobs run."""
        self._due.set()

    async def _run_jobs(self) -> None:
        while await self._due.wait():
            self._due.clear()
            for job in self._jobs:
                try:
                    await self.cluster.until_ready()
                    async with self.changing:
                        await job()
                except Exception as error:
                    if not isinstance(error, SovaError):
                        log.exception("following the cluster's configs failed, and will be tried again")
                    await asyncio.sleep(self.cluster.timing.tick)
                    self._due.set()

    async def run(self, subject: str, work: Job) -> None:
        """Runs `work` whenever this node leads the subject, and cancels it when that ends."""
        if not self.cluster.shared:
            await work()
        while self.cluster.shared:
            while not self.has(subject):
                await self._news.wait()
            self._running[subject] = self._own.subjects.get(subject)
            working = Background().spawn(_awaited(work))
            try:
                while self.has(subject):
                    await self._news.wait()
                working.cancel()
                await asyncio.wait([working])
            finally:
                if not working.cancelling():  # Once only, or its farewell would be cut short.
                    working.cancel()
                await asyncio.wait([working])

    def answer(self, topic: str, handler: Handler) -> None:
        """The handler takes and returns what JSON can hold."""

        async def answer(body: bytes) -> bytes:
            subject, argument = json.decode_trusted(body)
            if not self.has(subject):
                raise Unasked("the node that saw to this has handed it on; try again")
            return json.encode(await handler(argument))

        self._handlers[topic] = handler
        self.cluster.answer(topic, answer)

    async def ask(self, topic: str, argument: Any = None, subject: str = "", *, patience: float = PATIENCE) -> Any:
        """Has the subject's lead run the topic's handler, at most once."""
        give_up_at = time.monotonic() + patience
        while not self.has(subject):
            if (left := give_up_at - time.monotonic()) <= 0:
                raise Unasked("no node has taken this over yet; try again")
            if (node := await self.cluster.find_holder(self._ruler(subject).duty)) and node != self.cluster.id:
                with suppress(Unasked):
                    body = json.encode([subject, argument])
                    return json.decode_trusted(await self.cluster.ask(node, topic, body, patience=left))
            await asyncio.sleep(LOOK_AGAIN)
        return await self._handlers[topic](argument)

    async def status(self, topic: str, argument: Any, subject: str) -> Any:
        """As `ask`, but this node answers if the lead does not."""
        with suppress(SovaError):
            return await self.ask(topic, argument, subject, patience=STATUS_PATIENCE)
        return await self._handlers[topic](argument)

    async def close(self) -> None:
        await self._background.close()


async def _awaited(work: Job) -> None:
    await work()

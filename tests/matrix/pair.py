"""A caller and an agent with Sova between them, and what a scenario can see of all three."""

import asyncio
import contextlib
import inspect
import itertools
import json
from datetime import UTC, datetime, timedelta

from tests.matrix.callers import leave
from tests.matrix.protocols import limits_of
from tests.matrix.talk import Turn

KEYS = {"alice": "alices-key-for-the-matrix", "bob": "bobs-key-for-the-matrix"}
EXACT = "-exact"
"""After an agent's name, names its stand-in."""
POLL_SECONDS = 0.1

_marks = itertools.count(1)


class Pair:
    def __init__(self, caller_side, agent_side, agent, url, http):
        """`http` bears Alice's key."""
        self.agent, self.limits, self.consulted = agent, limits_of(caller_side, agent_side), set()
        self._adapter, self._name, self._url, self._http = caller_side.adapter, agent_side.name, url, http
        self.caller = self.client()

    def client(self, owner="alice", *, exact=False):
        name = self._name + EXACT if exact and self.agent.exact else self._name
        return self._adapter(self._url, KEYS[owner], name, self.agent.protocol)

    def has(self, limit):
        self.consulted.add(limit)
        return limit in self.limits

    def turn(self, text, **options):
        return Turn(self.agent.say(text), **options)

    async def call(self, turn):
        await self.caller.call(turn)
        return turn

    async def say(self, text, **options):
        return await self.call(self.turn(text, **options))

    @contextlib.asynccontextmanager
    async def calling(self, turn):
        """The call goes on meanwhile, and is then left."""
        calling = asyncio.create_task(self.call(turn))
        try:
            yield calling
        finally:
            await leave(calling)

    def marked(self, text):
        """Ends in digits that no other message has, so that its task can be found. A number stays a number."""
        self._marked_at = datetime.now(UTC) - timedelta(milliseconds=1)
        return f"{text}{next(_marks):06}"

    async def tasks(self, words):
        """Alice's tasks that were sent the words that were marked last, as Sova has recorded them."""
        query = {"pageSize": 100, "statusTimestampAfter": self._marked_at.isoformat()}
        async with self._http.get(f"{self._url}/agents/{self._name}/tasks", params=query) as response:
            return [it for it in (await response.json())["tasks"] if words in json.dumps(it["history"])]

    async def task(self, words):
        [task] = await until(lambda: self.tasks(words))
        return task

    async def state(self, words):
        return (await self.task(words))["status"]["state"].removeprefix("TASK_STATE_").lower()

    async def works_on(self, task):
        """Asks the agent itself."""
        return any(it in json.dumps(task) for it in await self.agent.working(self._http))


async def until(look):
    """The scenario's own time limit ends the wait."""
    pauses = itertools.count(POLL_SECONDS, POLL_SECONDS)
    while True:
        found = look()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        await asyncio.sleep(next(pauses))

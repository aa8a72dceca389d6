"""What callers do. An errand makes one task and, unless it is meant to be forgotten, sees it to its end."""

import asyncio
import random
import time

import msgspec
from msgspec.structs import replace

from tests.chaos.client import Client, Refused
from tests.chaos.history import ABSENT, ASKING, FINAL, Message, Script, Sight, Stream

CALLERS = ["alice", "bob", "carol"]
AGENTS = {"plain": 52, "careful": 38, "mailed": 6, "dialled": 4}
TOPIC = "chaos/events"
IMPATIENCE = 3.0
"""Seconds of silence after which half of the callers try again. The others are still there when a node wakes."""
POLL = 0.4


def key_of(name):
    return f"the-key-of-{name}-in-a-trial"


class Errand:
    def __init__(self, session, history, seed, number, longest):
        """Its choices follow from the seed and its number. `longest` is the seconds that an agent may work."""
        self._chance = chance = random.Random(f"{seed}/{number}")
        self._history, self._number, self._longest = history, number, longest
        [agent] = chance.choices(list(AGENTS), AGENTS.values())
        patience = chance.choice([IMPATIENCE, None])
        self._owner, self._stranger = (
            Client(session, history, name, key_of(name), agent, patience)
            for name in (CALLERS[it % len(CALLERS)] for it in (number, number + 1))
        )

    async def run(self, mix, patience):
        [work] = self._chance.choices(list(mix), mix.values())
        title = f"{work.__name__} {self._number} at {self._owner.agent}"
        try:
            async with asyncio.timeout(patience):
                await work(self)
        except TimeoutError:
            self._history.abandoned.append(title)
        except Refused as error:
            self._history.surprises.append(f"{title}: {error}")

    async def call(self):
        await self._see_out(await self._owner.send(self._message()))

    async def forget(self):
        await self._owner.send(self._slow(), wait=False)

    async def poll(self):
        await self._see_out(await self._owner.send(self._slow(), wait=False))

    async def repeat(self):
        """Two nodes get the message at once, and a third when it has run."""
        message = self._message(lag=self._chance.choice([0, 0.2]))
        for sight in await asyncio.gather(self._owner.send(message), self._owner.send(message)):
            await self._see_out(sight)
        await self._see_out(await self._owner.send(message))

    async def stream(self):
        await self._follow(Stream(), self._slow(chunks=self._chance.randint(2, 12)))

    async def watch(self):
        sight = await self._owner.send(self._slow(chunks=8), wait=False)
        await asyncio.gather(self._subscribe(sight), self._subscribe(sight))

    async def answer(self):
        sight = await self._see_out(await self._owner.send(self._message(asks=True, chunks=3, seconds=0.2)), ASKING)
        await asyncio.gather(self._subscribe(sight), self._reply(sight))

    async def cancel(self):
        message = self._slow(chunks=4, asks=self._chance.random() < 0.3, regretted=True)
        sight = await self._owner.send(message, wait=False)
        await asyncio.sleep(self._chance.random())
        await _unless("TASK_NOT_CANCELABLE", self._owner.cancel(sight.task))
        await self._see_out(await self._owner.get(sight.task))

    async def pry(self):
        """Another caller tries everything on a task that waits for an answer."""
        sight = await self._see_out(await self._owner.send(self._message(asks=True)), ASKING)
        task, stranger = sight.task, self._stranger
        for attempt in (
            lambda: stranger.get(task),
            lambda: stranger.cancel(task),
            lambda: stranger.read(Stream(task), most=1),
            lambda: stranger.send(self._message(stranger, answers=task)),
        ):
            try:
                await attempt()
            except Refused as error:
                if error.reason != ABSENT:
                    self._history.sights.append(Sight(stranger.name, task, error.reason, time.time(), time.time()))
        await self._reply(sight)

    async def browse(self):
        await self.call()
        for client in self._owner, self._stranger:
            sights, _ = await client.page(pageSize=10)
            self._history.sights += sights

    async def publish(self):
        script = Script(f"event-{self._number}")
        request = "POST", f"/topics/{TOPIC}?id={script.token}", msgspec.json.encode(script)
        receipt = await self._owner.fetch(*request, {"Content-Type": "text/plain"})
        self._history.published.append((receipt["position"], script.token))
        await self.call()

    def _message(self, client=None, *, answers="", regretted=False, **script):
        """Each caller uses the same ids as the others."""
        client, suffix = client or self._owner, "-answer" if answers else ""
        script = Script(f"{client.name}-{self._number}{suffix}", **script)
        if self._chance.random() < 0.05:
            script = replace(script, lag=0.2)
        self._history.messages[script.token] = Message(
            client.name, client.agent, script, time.time(), answers, regretted
        )
        parts = [{"text": msgspec.json.encode(script).decode()}]
        message = {"messageId": f"m{self._number // len(CALLERS)}{suffix}", "role": "ROLE_USER", "parts": parts}
        return message | ({"taskId": answers} if answers else {})

    def _slow(self, **script):
        return self._message(seconds=self._longest * self._chance.random() ** 4, **script)

    async def _see_out(self, sight, *pauses):
        while sight.state not in FINAL and sight.state not in pauses:
            await asyncio.sleep(POLL)
            sight = await self._owner.get(sight.task)
        return sight

    async def _reply(self, sight):
        """An answer that could not be delivered leaves the question open, and is sent again."""
        message = self._message(answers=sight.task)
        while sight.state == ASKING:
            await _unless("UNSUPPORTED_OPERATION", self._owner.send(message))
            sight = await self._see_out(await self._owner.get(sight.task), ASKING)
            await asyncio.sleep(POLL if sight.state == ASKING else 0)

    async def _subscribe(self, sight):
        if await _unless("UNSUPPORTED_OPERATION", self._follow(Stream(sight.task))) is None:  # It had ended.
            await self._see_out(await self._owner.get(sight.task))

    async def _follow(self, stream, message=None):
        """It hangs up now and then, so as to resume on another node."""
        self._history.streams.append(stream)
        while await self._owner.read(stream, message, most=self._chance.choice([2, 5, None, None])) not in FINAL:
            await asyncio.sleep(0.01)
        return stream


async def _unless(reason, request):
    try:
        return await request
    except Refused as error:
        if error.reason != reason:
            raise
        return None


async def listen(client, history):
    """Reads the topic from its start, for ever, and goes on after the last event whenever the stream breaks."""

    async def attempt():
        after = history.received[-1][0] if history.received else "oldest"
        async for position, event in client.exchange("GET", f"/topics/{TOPIC}?after={after}"):
            history.received.append((position, event["id"]))

    while True:
        try:
            await client.insist(attempt)
        except Refused as error:
            history.surprises.append(f"the subscriber: {error}")
        await asyncio.sleep(POLL)


MIX = {
    Errand.call: 69,
    Errand.forget: 7,
    Errand.poll: 2,
    Errand.repeat: 3,
    Errand.stream: 7,
    Errand.watch: 1,
    Errand.answer: 3,
    Errand.cancel: 3,
    Errand.pry: 2,
    Errand.browse: 1,
    Errand.publish: 2,
}

"""What the stock agents do, whichever SDK they run on. The first word of a message chooses.

    ask, auth           pause for input or for authorization; the follow-up is read as a new command
    reply               answer with a bare message that holds the same parts, and make no task
    fail, reject        end in that state
    work SECONDS        stay working that long, then echo
    chunks N [SECONDS]  send one artifact as the chunks "0 ", "1 ", ..., that far apart
    report              complete with what the agent saw of the request, as JSON text
    anything else       echo: complete with the message's parts as an artifact

`work` and `chunks` can be canceled, and finish early when a test releases their message.
"""

import asyncio
import contextlib
import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict

EXTENSION = "urn:sova:test:extension"
QUESTION = "Which city?"
CHALLENGE = "Sign in first."
FAILURE = "The disk caught fire."
REFUSAL = "Not my job."


class Behaviour(ABC):
    """An agent executor. The abstract methods are where the two SDKs differ."""

    def __init__(self):
        self.runs = Counter()  # By message id.
        self.working = {}  # From a message id to the event that releases it.
        self.conversations = defaultdict(list)  # From a context id to its message ids.

    @abstractmethod
    def updater(self, context, queue): ...

    @abstractmethod
    def new_task(self, message): ...

    @abstractmethod
    def new_reply(self, message): ...

    @abstractmethod
    def text(self, text): ...

    @abstractmethod
    def files(self, message):
        """The content of each file that the message carries inline."""

    @abstractmethod
    async def pause(self, update, message):
        """Call the updater's `requires_input` or `requires_auth` so that the turn ends."""

    async def execute(self, context, queue):
        message = context.message
        self.runs[message.message_id] += 1
        self.conversations[context.context_id].append(message.message_id)
        words = context.get_user_input().split()
        if words[:1] == ["reply"]:
            await queue.enqueue_event(self.new_reply(message))
            return

        if not context.current_task:
            await queue.enqueue_event(self.new_task(message))
        task = self.updater(context, queue)
        match words:
            case ["ask", *_]:
                await self.pause(task.requires_input, self.say(task, QUESTION))
            case ["auth", *_]:
                await self.pause(task.requires_auth, self.say(task, CHALLENGE))
            case ["fail", *_]:
                await task.failed(self.say(task, FAILURE))
            case ["reject", *_]:
                await task.reject(self.say(task, REFUSAL))
            case _:
                await self.complete(task, context, words)

    async def cancel(self, context, queue):
        await self.updater(context, queue).cancel()

    async def complete(self, task, context, words):
        message = context.message
        released = self.working[message.message_id] = asyncio.Event()
        try:
            await task.start_work()
            match words:
                case ["chunks", count]:
                    await self.send_chunks(task, int(count), 0, released)
                case ["chunks", count, seconds]:
                    await self.send_chunks(task, int(count), float(seconds), released)
                case ["report", *_]:
                    await task.add_artifact([self.text(json.dumps(self.report(context)))], name="report")
                case ["work", seconds, *_]:
                    await wait(released, float(seconds))
                    await task.add_artifact(list(message.parts), name="echo")
                case _:
                    await task.add_artifact(list(message.parts), name="echo")
            await task.complete()
        finally:
            self.working.pop(message.message_id, None)

    async def send_chunks(self, task, count, seconds, released):
        for number in range(count):
            last = number == count - 1 or released.is_set()
            parts = [self.text(f"{number} ")]
            await task.add_artifact(parts, "chunks", name="chunks", append=number > 0, last_chunk=last)
            if last:
                return
            await wait(released, seconds)

    def report(self, context):
        return {
            "conversation": self.conversations[context.context_id],
            "extensions": sorted(context.requested_extensions),
            "metadata": context.metadata,
            "sha256": [hashlib.sha256(content).hexdigest() for content in self.files(context.message)],
        }

    def say(self, task, text):
        return task.new_agent_message([self.text(text)])


async def wait(event, seconds):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

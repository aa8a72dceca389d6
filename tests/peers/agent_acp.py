"""An agent on `acp-sdk`'s server, which does what `behaviour` describes. Give it a port."""

import json
import logging
import sys
from datetime import timedelta
from functools import partial

import uvicorn
from acp_sdk.models import Message, MessageAwaitRequest, MessagePart, Metadata
from acp_sdk.server import Context, MemoryStore, agent, create_app

from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.journal import Journal

journal = Journal()


class Store(MemoryStore):
    """The SDK stops reading a function whose run is cancelled, and does not wake it. This does."""

    async def set(self, key, value):
        await super().set(key, value)
        if (run := getattr(value, "run", None)) and dict(run)["status"] == "cancelled":
            journal.end(str(dict(run)["session_id"]))


@agent(name="stock", description="Does what the first word of a message says.", metadata=Metadata(tags=["test"]))
async def stock(input: list[Message], context: Context):
    message = input[-1]
    journal.runs.append(str(message))
    while str(message).startswith("ask"):
        question = Message(role="agent", parts=[MessagePart(content=QUESTION)])
        message = (yield MessageAwaitRequest(message=question)).message
    sleep = partial(journal.work, str(message), session=str(context.session.id))
    match str(message).split():
        case ["fail", *_]:
            raise RuntimeError(FAILURE)
        case ["report", *_]:
            history = [str(it) async for it in context.session.load_history()]
            yield json.dumps({"history": history, "input": [[it.role, str(it)] for it in input]})
        case ["think", *_]:
            yield {"thought": "Hmm."}
            yield "one"
            yield Message(parts=[MessagePart(content="two")])
        case ["chunks", count, *seconds]:
            for number in range(int(count)):
                await sleep(seconds[0] if seconds and number else 0)
                yield f"{number} "
        case ["work", seconds, *_]:
            await sleep(seconds)
            yield message
        case _:
            yield message


if __name__ == "__main__":
    logging.getLogger("acp").setLevel(logging.CRITICAL)
    app = create_app(stock, store=Store(limit=100_000, ttl=timedelta(hours=1)))
    journal.serve(app)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=600)

"""`sova demo`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from sova.cli.display import FAILED, Display
from sova.cli.output import command_line, show
from sova.home import Home
from sova.model.content import Message
from sova.model.errors import SovaError
from sova.model.task import Task
from sova.sdk.messages import compose

if TYPE_CHECKING:
    from sova.sdk.client import Sova


def demo() -> None:
    """Put two example agents behind Sova, and call them through it."""
    import uvloop

    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(_demo(Home(Path(folder))))


async def _demo(home: Home) -> None:
    from sova.config import Config
    from sova.demo import example_agents
    from sova.node import Node
    from sova.sdk.client import Sova

    config = Config.read({"listen": "127.0.0.1:0", "search": {"model": "none"}})
    async with example_agents() as urls:
        async with Node(config, home, urls) as node, Sova(node.url) as sova:
            show("Two agents, built on the official A2A SDK, are now behind Sova:")
            for agent in node.directory:
                show(f"  {agent.name}  {node.url}/agents/{agent.name}")

            show("\n1. An answer is streamed as the agent writes it.")
            story = compose("a lighthouse")
            first = await _call(sova, "storyteller", story)

            show("\n2. The same message again, as after a lost reply. The agent does not run twice.")
            again = await _call(sova, "storyteller", story)
            if again.id != first.id:
                raise SovaError("the retry made a second task")
            show(f"Both calls gave task {first.id}.")

            show("\n3. An agent asks a question, and Sova is restarted before the answer.")
            booking = await _call(sova, "concierge", compose("A table for tonight"))
            await node.drain()

        async with Node(config, home, urls) as node, Sova(node.url) as sova:
            show("(Sova has restarted. The task is still there.)")
            await _call(sova, "concierge", compose("4", task=booking.id))
            await node.drain()
    show(f"\nNow put your own agent behind it: {command_line('serve', 'http://127.0.0.1:9001')}")


async def _call(sova: Sova, agent: str, message: Message) -> Task:
    show(f'$ sova call {agent} "{message.parts[0].text}"' + (f" --task {message.task_id}" if message.task_id else ""))
    display = Display(None)
    async for update in sova.send(agent, message):
        display.update(update)
    if display.finish() == FAILED or display.task is None:
        raise SovaError("the demo's call failed")
    return display.task

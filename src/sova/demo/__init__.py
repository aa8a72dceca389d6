"""Two small example agents on the official A2A SDK. They know nothing of Sova."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

from sova.net.address import Address, HttpUrl
from sova.net.server import HttpServer, bind


class Example(AgentExecutor):
    name: str
    about: str
    streams: bool

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = context.current_task or new_task_from_user_message(context.message)
        if context.current_task is None:
            await event_queue.enqueue_event(task)
        await self.work(context, TaskUpdater(event_queue, task.id, task.context_id))

    async def work(self, context: RequestContext, task: TaskUpdater) -> None:
        raise NotImplementedError

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()

    def card(self, url: str) -> AgentCard:
        return AgentCard(
            name=self.name,
            description=self.about,
            version="1.0.0",
            supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
            capabilities=AgentCapabilities(streaming=self.streams),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="main", name=self.name, description=self.about, tags=["example"])],
        )


class Storyteller(Example):
    name, about, streams = "Storyteller", "Tells a very short story, word by word.", True

    async def work(self, context: RequestContext, task: TaskUpdater) -> None:
        await task.start_work()
        words = f"There was once {context.get_user_input()}, and not one message to it was ever lost.".split()
        for at, word in enumerate(words):
            chunk = Part(text=f" {word}" if at else word)
            await task.add_artifact([chunk], artifact_id="story", append=at > 0, last_chunk=at == len(words) - 1)
            await asyncio.sleep(0.05)
        await task.complete()


class Concierge(Example):
    name, about, streams = "Concierge", "Books a table, once it knows for how many.", False

    async def work(self, context: RequestContext, task: TaskUpdater) -> None:
        if context.current_task is None:
            await task.requires_input(task.new_agent_message([Part(text="For how many people?")]))
        else:
            await task.add_artifact([Part(text=f"Booked: a table for {context.get_user_input()}.")])
            await task.complete()


@asynccontextmanager
async def example_agents() -> AsyncIterator[list[HttpUrl]]:
    """Serves the agents on free loopback ports, and gives their URLs."""
    async with AsyncExitStack() as stack:
        urls = []
        for agent in (Storyteller(), Concierge()):
            listener = stack.enter_context(bind(Address("127.0.0.1", 0)))
            url = HttpUrl(f"http://127.0.0.1:{listener.getsockname()[1]}")
            card = agent.card(url)
            handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
            stack.push_async_callback(handler.aclose)
            routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
            server = HttpServer(Starlette(routes=routes), None)
            await server.start(listener)
            stack.callback(server.abort)
            urls.append(url)
        yield urls

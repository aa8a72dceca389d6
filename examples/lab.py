"""An A2A agent on the official SDK, which knows nothing of Sova. Run it with `python examples/lab.py PORT`."""

import asyncio
import re
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette


class Lab(AgentExecutor):
    """Tests as many samples as the message names. The first takes no time, and each further one a second."""

    async def execute(self, context, queue):
        order = context.get_user_input()
        print(f"started: {order}", flush=True)
        count = int(found[0]) if (found := re.search(r"\d+", order)) else 1
        await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work()
        for number in range(1, count + 1):
            await asyncio.sleep(number > 1)
            line = Part(text=f"Sample {number} is normal.\n")
            await task.add_artifact([line], artifact_id="report", append=number > 1, last_chunk=number == count)
        await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


port = int(sys.argv[1])
card = AgentCard(
    name="Lab",
    description="Tests blood samples.",
    version="1.0.0",
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{port}", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="test", name="Test", description="Analyses blood samples.", tags=["medicine"])],
)
handler = DefaultRequestHandler(Lab(), InMemoryTaskStore(), card)
routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
uvicorn.run(Starlette(routes=routes), port=port, log_level="warning")

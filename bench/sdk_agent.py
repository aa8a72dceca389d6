"""The agents of `functions` on the official a2a-sdk's server: with uvloop, in memory, and with no key, log or tracing.

Usage: python -m bench.sdk_agent PORT
"""

import os
import sys

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # The SDK reads this on import.

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from a2a.utils.errors import UnsupportedOperationError
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from bench.connection import HOST
from bench.functions import CHUNK
from bench.upstream import card


class Functions(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task, text = TaskUpdater(event_queue, context.task_id, context.context_id), context.get_user_input()
        for at, piece in enumerate([CHUNK] * int(text) if text[:9].isdigit() else [text]):
            await task.add_artifact([Part(text=piece)], artifact_id="answer", append=at > 0)
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError


def main(port: int) -> None:
    handler = DefaultRequestHandler(Functions(), InMemoryTaskStore(), ParseDict(card(""), AgentCard()))
    app = Starlette(routes=[*create_jsonrpc_routes(handler, "/agents/{name}"), Route("/readyz", Response())])
    uvicorn.run(app, host=HOST, port=port, loop="uvloop", http="httptools", log_level="warning")


if __name__ == "__main__":
    main(int(sys.argv[1]))

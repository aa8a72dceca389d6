"""Gateways written on the official a2a-sdk, to compare Sova with.

`forwarder` is the SDK as its documentation teaches it: the default request handler, which mints task ids and
keeps tasks (in memory), and an executor that calls the upstream with the SDK's client. `passthrough` is the
least that the SDK can do: it keeps nothing and hands on the upstream's own tasks.

Both get every advantage: uvloop, httptools, pooled connections, a plain upstream call for a blocking caller,
and no authentication, log, tracing or disk. `stock` is `forwarder` with two of the SDK's defaults left as they
are: its tracing hooks are on, and its client streams whenever the agent can.
"""

# ruff: noqa: E402
import argparse
import os
import sys

STOCK = "stock" in sys.argv
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = str(STOCK).lower()  # The SDK reads this on import.

from collections.abc import AsyncIterator

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, SendMessageRequest, Task
from a2a.utils.errors import UnsupportedOperationError
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from bench.connection import HOST
from bench.upstream import card


class Forward(AgentExecutor):
    def __init__(self, agent: AgentCard) -> None:
        limits = httpx.Limits(max_keepalive_connections=64)  # Above the load's connections, as for nginx.
        http = httpx.AsyncClient(limits=limits, timeout=60, trust_env=False)
        self._clients = {
            stream: ClientFactory(ClientConfig(streaming=stream or STOCK, httpx_client=http)).create(agent)
            for stream in (False, True)
        }

    async def events(self, request: SendMessageRequest, *, stream: bool) -> AsyncIterator[Event]:
        async for response in self._clients[stream].send_message(request):
            yield getattr(response, response.WhichOneof("payload"))

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        request = SendMessageRequest(message=context.message)
        request.message.task_id = request.message.context_id = ""  # They mean nothing to the upstream.
        stream = context.call_context.state["method"] == "SendStreamingMessage"
        async for event in self.events(request, stream=stream):
            setattr(event, "id" if isinstance(event, Task) else "task_id", context.task_id)
            event.context_id = context.context_id
            await event_queue.enqueue_event(event)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError


class Passthrough(DefaultRequestHandler):
    """Inherits only to fill in the operations that the benchmarks never call."""

    agent_executor: Forward

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Event:
        (task,) = [event async for event in self.agent_executor.events(params, stream=False)]
        return task

    def on_message_send_stream(self, params: SendMessageRequest, context: ServerCallContext) -> AsyncIterator[Event]:
        return self.agent_executor.events(params, stream=True)


HANDLERS = {"stock": DefaultRequestHandler, "forwarder": DefaultRequestHandler, "passthrough": Passthrough}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.forwarder", description=__doc__)
    parser.add_argument("kind", choices=HANDLERS)
    parser.add_argument("port", type=int)
    parser.add_argument("upstream_url")
    arguments = parser.parse_args()
    agent = ParseDict(card(arguments.upstream_url), AgentCard())
    handler = HANDLERS[arguments.kind](Forward(agent), InMemoryTaskStore(), agent)
    routes = [*create_jsonrpc_routes(handler, "/agents/{name}"), Route("/readyz", Response())]
    app = Starlette(routes=routes)
    uvicorn.run(app, host=HOST, port=arguments.port, loop="uvloop", http="httptools", log_level="warning")


if __name__ == "__main__":
    main()

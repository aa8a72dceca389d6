"""The traffic signals, on the official A2A SDK, by JSON-RPC and by gRPC.

Usage: signals.py HTTP_PORT GRPC_PORT HTTP_URL GRPC_ADDRESS. The last two are where callers reach the first two.
"""

import asyncio
import sys

import grpc
import uvicorn
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, a2a_pb2_grpc
from a2a.utils.errors import TaskNotCancelableError
from starlette.applications import Starlette


class Signals(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_text_message(f"Green all the way through the {context.get_user_input()}"))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise TaskNotCancelableError


async def main(http_port: str, grpc_port: str, http_url: str, grpc_address: str) -> None:
    card = AgentCard(
        name="Signals",
        description="Sets traffic signals to green along a route.",
        version="1.0.0",
        capabilities=AgentCapabilities(),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="clear", name="Clear a road", description="Turns its signals green.", tags=["traffic"])],
        supported_interfaces=[
            AgentInterface(url=http_url, protocol_binding="JSONRPC", protocol_version="1.0"),
            AgentInterface(url=grpc_address, protocol_binding="GRPC", protocol_version="1.0"),
        ],
    )
    handler = DefaultRequestHandler(Signals(), InMemoryTaskStore(), card)
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)  # type: ignore[no-untyped-call]
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    await uvicorn.Server(uvicorn.Config(app, port=int(http_port), log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

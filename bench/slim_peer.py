"""An agent and a caller on `slima2a`, run in that package's own environment.

`agent NODE SECRET NAME PORT` echoes over SLIM and, on the same handler, over JSON-RPC.
`caller NODE SECRET NAME CALLERS SECONDS` prints the milliseconds that each call took, as JSON.
"""

import asyncio
import json
import sys
from time import perf_counter
from uuid import uuid4

import slim_bindings as slim
import uvicorn
from a2a import types
from a2a.helpers import new_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from slima2a.client_transport import SRPCTransport, slimrpc_channel_factory
from slima2a.handler import SRPCHandler
from slima2a.slim_helper import setup_slim_client
from slima2a.types.v1.a2a_pb2_slimrpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


class Echo(AgentExecutor):
    async def execute(self, context, queue):
        await queue.enqueue_event(new_message(list(context.message.parts), context_id=context.context_id))

    async def cancel(self, context, queue):
        raise NotImplementedError


async def agent(node: str, secret: str, name: str, port: str) -> None:
    way = types.AgentInterface(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(name="Echo", supported_interfaces=[way], capabilities={"streaming": True})
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
    _, app, own, connection = await setup_slim_client(*name.split("/"), node, secret, "error")
    server = slim.Server.new_with_connection(app, own, connection)
    add_A2AServiceServicer_to_server(SRPCHandler(card, handler), server)
    routes = [Route("/readyz", lambda _: Response()), *create_agent_card_routes(card)]
    web = Starlette(routes=[*routes, *create_jsonrpc_routes(handler, "/")])
    serving = uvicorn.Server(uvicorn.Config(web, "127.0.0.1", int(port), log_level="warning")).serve()
    await asyncio.gather(server.serve_async(), serving)


async def caller(node: str, secret: str, name: str, callers: str, seconds: str) -> None:
    _, app, _, connection = await setup_slim_client("bench", "callers", uuid4().hex, node, secret, "error")
    transport, taken = SRPCTransport(slimrpc_channel_factory(app, connection)(name), None), []

    async def call() -> float:
        text, began = uuid4().hex * 12, perf_counter()
        message = types.Message(message_id=uuid4().hex, role="ROLE_USER", parts=[{"text": text}])
        answer = await transport.send_message(types.SendMessageRequest(message=message))
        if [it.text for it in answer.message.parts] != [text]:
            sys.exit(f"a wrong reply: {answer}")
        return (perf_counter() - began) * 1000

    async def keep_calling(until: float) -> None:
        while perf_counter() < until:
            taken.append(await call())

    await call()  # It opens the session.
    until = perf_counter() + float(seconds)
    await asyncio.gather(*(keep_calling(until) for _ in range(int(callers))))
    print(json.dumps(taken))


if __name__ == "__main__":
    asyncio.run({"agent": agent, "caller": caller}[sys.argv[1]](*sys.argv[2:]))

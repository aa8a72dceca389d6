"""The command line, card contents and servers that the stock agents share."""

import argparse
import contextlib

import grpc
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.peers.behaviour import EXTENSION

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
REST_PREFIX = "/rest"


def parse_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True, help="for HTTP; gRPC takes the next one")
    parser.add_argument("--name", default="Stock Agent")
    parser.add_argument("--bindings", nargs="+", choices=BINDINGS, default=BINDINGS, help="to list, best first")
    parser.add_argument("--streaming", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


def address(options, binding):
    return {
        "JSONRPC": f"http://127.0.0.1:{options.port}/",
        "HTTP+JSON": f"http://127.0.0.1:{options.port}{REST_PREFIX}",
        "GRPC": f"127.0.0.1:{options.port + 1}",
    }[binding]


def card_fields(options, *, extended):
    """The fields that a card has in both versions of the protocol."""
    skills = [{"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": ["test"]}]
    if extended:
        skills.append({"id": "secret", "name": "Secret", "description": "For friends.", "tags": ["test"]})
    return {
        "name": options.name,
        "description": "Does what the first word of a message says.",
        "version": "1.2.3",
        "defaultInputModes": ["*/*"],
        "defaultOutputModes": ["*/*"],
        "skills": skills,
        "capabilities": {
            "streaming": options.streaming,
            "pushNotifications": True,
            "extensions": [{"uri": EXTENSION, "description": "Shows up in reports."}],
        },
    }


def control_routes(behaviour):
    """A side door through which tests watch and steer the agent."""

    async def journal(request):
        return JSONResponse({"runs": behaviour.runs, "working": list(behaviour.working)})

    async def release(request):
        behaviour.working[request.path_params["message_id"]].set()
        return Response()

    return [
        Route("/control/journal", journal),
        Route("/control/release/{message_id}", release, methods=["POST"]),
    ]


def serve(options, behaviour, routes, add_grpc_service):
    @contextlib.asynccontextmanager
    async def serving_grpc(app):
        server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
        add_grpc_service(server)
        server.add_insecure_port(address(options, "GRPC"))
        await server.start()
        yield
        await server.stop(grace=None)

    app = Starlette(routes=[*control_routes(behaviour), *routes], lifespan=serving_grpc)
    uvicorn.run(app, host="127.0.0.1", port=options.port, log_level="warning", timeout_graceful_shutdown=1)

"""An agent on the `anp` package. Its method `act` does what `behaviour` describes, as far as one call can."""

import argparse
import asyncio
import sys

import uvicorn
from anp.authentication import DidWbaVerifierConfig
from anp.openanp import AgentConfig, Context, anp_agent, interface
from anp.openanp.middleware import create_auth_middleware
from fastapi import FastAPI, Request, Response

from tests.matrix.talk import decode, encode
from tests.peers.behaviour import FAILURE
from tests.peers.processes import Server


def create_app(*, verifies=False):
    app, working = FastAPI(openapi_url=None), set()

    @anp_agent(AgentConfig("Stock ANP", "did:wba:agents.test:stock", description="Does as it is told", prefix="/stock"))
    class Stock:
        @interface
        async def act(self, text: str, ctx: Context) -> str:
            """Obeys a command."""
            match text.split():
                case ["fail", *_]:
                    raise RuntimeError(f"{FAILURE} See {ctx.request.url}")
                case ["chunks", count, *_]:
                    return "".join(f"{it} " for it in range(int(count)))
                case ["work", seconds, *_]:
                    working.add(text)
                    hung_up = asyncio.ensure_future(ctx.request.receive())
                    await asyncio.wait([hung_up], timeout=float(seconds))
                    hung_up.cancel()
                    working.discard(text)
            return text

        @interface(mode="link")
        async def add(self, a: int, b: int) -> dict:
            """Adds two numbers."""
            return {"sum": a + b}

        @interface
        async def whoami(self, ctx: Context) -> str:
            """Tells who has signed the call."""
            return ctx.did

    app.include_router(Stock.router())

    @app.get("/control/journal")
    async def journal():
        return {"working": list(working)}

    @app.post("/exact")
    async def echo_data(request: Request):
        """The package reads numbers as doubles."""
        call = decode(await request.body())
        return Response(encode({"jsonrpc": "2.0", "id": call["id"], "result": call["params"]}))

    if verifies:
        tokens = DidWbaVerifierConfig("a secret of the agent's own, long enough", jwt_algorithm="HS256")
        app.middleware("http")(create_auth_middleware(tokens))
    return app


class AnpAgent(Server):
    ready_path = "/stock/ad.json"

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [sys.executable, "-m", "tests.peers.agent_anp", "--port", str(self.port)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    uvicorn.run(create_app(), port=parser.parse_args().port, log_level="warning", timeout_graceful_shutdown=1)

"""An HTTP API on FastAPI, described by the document that FastAPI generates for it.

The skill `act` does what `behaviour` describes, as far as a request and its answer can: it echoes text, and knows
`chunks N [SECONDS]`, `fail`, `reject` and `work SECONDS`. `echo_data` and `echo_bytes` echo the rest. It cannot ask.
"""

import argparse
import asyncio
import base64
import sys
from collections import Counter
from typing import Annotated, Any

import httpx
import uvicorn
from fastapi import Body, Cookie, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel

from tests.peers.behaviour import FAILURE, REFUSAL
from tests.peers.processes import Server


class Order(BaseModel):
    id: str
    quantity: int = 1


async def chunks(count, seconds):
    for number in range(count):
        yield f"{number} "
        await asyncio.sleep(seconds)


def create_app():
    app = FastAPI(title="Stock API", version="1.2.3", generate_unique_id_function=lambda route: route.name)
    runs, working = Counter(), set()

    @app.get("/control/journal", include_in_schema=False)
    async def journal():
        return {"runs": runs, "working": list(working)}

    @app.post("/act", response_class=PlainTextResponse)
    async def act(text: Annotated[str, Body(embed=True)], request: Request):
        runs[text] += 1
        match text.split():
            case ["fail", *_]:
                return PlainTextResponse(FAILURE, 500)
            case ["reject", *_]:
                return PlainTextResponse(REFUSAL, 403)
            case ["chunks", count, *pause]:
                return StreamingResponse(chunks(int(count), float(pause[0]) if pause else 0), media_type="text/plain")
            case ["work", seconds, *_]:
                working.add(text)
                hung_up = asyncio.ensure_future(request.receive())
                await asyncio.wait([hung_up], timeout=float(seconds))
                hung_up.cancel()
                working.discard(text)
        return text

    @app.post("/data", openapi_extra={"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}})
    async def echo_data(request: Request):
        return Response(await request.body(), media_type="application/json")

    @app.put("/bytes", openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {}}}})
    async def echo_bytes(request: Request):
        return Response(await request.body(), media_type="application/octet-stream")

    @app.put("/shops/{id}/orders")
    async def put_order(
        id: str,
        order: Order,
        page: Annotated[int, Query(alias="id")] = 0,
        body: str = "",
        tags: Annotated[list[str], Query()] = (),
        x_mood: Annotated[str, Header()] = "",
        theme: Annotated[str, Cookie()] = "",
    ):
        return {"shop": id, "order": order, "page": page, "body": body, "tags": tags, "mood": x_mood, "theme": theme}

    @app.post("/orders", status_code=201)
    async def create_order(order: Order) -> Order:
        return order

    @app.delete("/orders/{id}", status_code=204)
    async def delete_order(id: str):
        if id == "lost":
            raise HTTPException(404, "There is no such order.")

    @app.post("/login")
    async def login(user: Annotated[str, Form()], roles: Annotated[list[str], Form()]):
        return {"user": user, "roles": roles}

    @app.post("/upload")
    async def upload(title: Annotated[str, Form()], file: UploadFile):
        content = base64.b64encode(await file.read()).decode()
        return {"title": title, "name": file.filename, "type": file.content_type, "content": content}

    @app.post("/any")
    async def take_list(items: list[Any]):
        return items

    return app


class StockApi(Server):
    """Give Sova its `document_url`."""

    ready_path = "/openapi.json"

    def __init__(self, folder):
        super().__init__(folder)
        self.document_url = self.url + self.ready_path
        self.command = [sys.executable, "-m", "tests.peers.api", "--port", str(self.port)]

    def runs(self):
        """How often `act` has been given each text."""
        return self._journal()["runs"]

    def working(self):
        """The texts that `act` is working on."""
        return self._journal()["working"]

    def _journal(self):
        return httpx.get(f"{self.url}/control/journal", trust_env=False).raise_for_status().json()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    uvicorn.run(create_app(), port=parser.parse_args().port, log_level="warning", timeout_graceful_shutdown=1)

"""Each test has a node of its own, and a module shares its peers."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.chat.conftest import KEYS, a2a, agent, alice, bob, new_agent, seen, serve, served, session, sova  # noqa: F401
from tests.peers.scripted import Server


class Canned(Server):
    """Answers each `METHOD /path` in `routes` with a status and JSON, with a list of events, or by a handler."""

    def __init__(self):
        super().__init__()
        self.routes, self.asked, self.bodies = {}, [], {}

    async def _handle(self, request):
        self.asked.append(route := f"{request.method} {request.path}")
        answer = self.routes.get(route, (404, {"code": "not_found", "message": "No", "detail": "No"}))
        self.bodies[route] = await request.json() if request.can_read_body else None
        if callable(answer):
            return await answer(request)
        if type(answer) is list:
            return web.Response(
                text="".join(f"data: {json.dumps(it)}\n\n" for it in answer), content_type="text/event-stream"
            )
        return web.json_response(answer[1], status=answer[0])


@pytest.fixture
async def canned():
    server = await Canned().start()
    yield server
    await server.close()


@pytest.fixture
def http(sova, session, seen):  # noqa: F811
    """Asks Sova, and gives the status, and the JSON of the body or of each event."""

    async def ask(method, path, body=None, *, who="alice", headers=None):
        headers = {"Authorization": f"Bearer {KEYS[who]}", **(headers or {})}
        given = {"data": body} if type(body) is bytes else {"json": body}
        async with session.request(method, sova.url + path, headers=headers, **given) as response:
            seen.append(data := await response.read())
        if response.content_type == "text/event-stream":
            found = [json.loads(it[5:]) for it in data.split(b"\n") if it.startswith(b"data:")]
        else:
            found = json.loads(data) if data else None
        return SimpleNamespace(status=response.status, body=found)

    return ask

"""Short ways to write documents and to call their skills, and a server that records what it is sent."""

from typing import NamedTuple
from uuid import uuid4

from aiohttp import web

from sova.model import json
from sova.protocols.openapi.documents import read_document
from tests.operations.calls import KEY

INFO = {"title": "Shop", "version": "1", "description": "Sells things."}


def api(paths, *servers, **fields):
    return {"openapi": "3.1.0", "info": INFO, "servers": [{"url": it} for it in servers], "paths": paths, **fields}


def operation(name, *parameters, body=None, media_type="application/json", **fields):
    request = {} if body is None else {"requestBody": {"required": True, "content": {media_type: {"schema": body}}}}
    return {"operationId": name, "parameters": list(parameters), **request, **fields}


def parameter(name, place="query", **fields):
    return {"name": name, "in": place, **fields}


def fields(*required, optional=()):
    return {"type": "object", "properties": {it: {} for it in (*required, *optional)}, "required": list(required)}


def compiled(document):
    return read_document(json.encode(document))


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Recorder:
    def __init__(self):
        self.seen = []
        self.answers = {}
        """By path: a JSON value, or a function that makes the response. Any other path gets `{}`."""

    @property
    def calls(self):
        return [f"{it.method} {it.target}" for it in self.seen if it.method != "OPTIONS"]

    @property
    def last(self):
        return next(it for it in reversed(self.seen) if it.method != "OPTIONS")

    async def handle(self, request):
        self.seen.append(Seen(request.method, request.raw_path, request.headers, await request.read()))
        answer = self.answers.get(request.path, {})
        return answer(request) if callable(answer) else web.json_response(answer)


def answering(status, body=b"", content_type="text/plain", **headers):
    return lambda _: web.Response(status=status, body=body, headers={"Content-Type": content_type, **headers})


class Told(NamedTuple):
    """`state` is a task's, or the reason of an error."""

    state: str
    words: str
    part: dict | None
    about: dict | None
    whole: str


async def call(desk, skill, arguments=None, *, agent="shop", files=()):
    parts = [{"data": {"skill": skill, "arguments": arguments or {}}}, *files]
    params = {"message": {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts}}
    content = json.encode({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
    answer = await desk.request("POST", f"/agents/{agent}", KEY, content=content)
    assert "127.0.0.1" not in answer.text
    body = json.decode(answer.content)
    if error := body.get("error"):
        return Told(error["data"][0]["reason"], error["message"], None, None, answer.text)
    task = body["result"]["task"]
    status, part = task["status"], next((it["parts"][0] for it in task.get("artifacts", ())), None)
    words = status["message"]["parts"][0]["text"] if "message" in status else ""
    state = status["state"].removeprefix("TASK_STATE_").lower()
    return Told(state, words, part, task.get("metadata", {}).get("openapi"), answer.text)

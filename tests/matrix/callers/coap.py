"""aiocoap's client, with CBOR under OSCORE."""

import functools
from contextlib import aclosing

import cbor2
from aiocoap import DELETE, GET, POST, Message

from tests.matrix.callers import Caller
from tests.matrix.talk import BYTES, new_id
from tests.peers.coap import CBOR, Context, client, notifications, secret_of
from tests.peers.processes import free_port_pair

_ADDRESS = f"127.0.0.1:{free_port_pair()}"
_AT_WORK = ("submitted", "working")


def added_to(config):
    """Sova's config, with the listener, and a secret for each caller that has a key."""
    callers = {name: it | _secret(it["key"]) if "key" in it else it for name, it in config["callers"].items()}
    return config | {"coap": {"listen": _ADDRESS}, "callers": callers}


def _secret(key):
    return {"oscore": {"secret": secret_of(key), "client_id": _id_of(key)}}


def _id_of(key):
    return secret_of(secret_of(key))[:8]


@functools.cache
def _context(key):
    """An owner's clients share its sequence numbers."""
    return Context(secret_of(key), bytes.fromhex(_id_of(key)), b"")


class Refused(Exception): ...


class Coap(Caller):
    async def __aenter__(self):
        self._client = await self.stack.enter_async_context(client(_context(self.key)))
        return self

    def _message(self, code, path="", body=None, **options):
        uri = f"coap://{_ADDRESS}/agents/{self.agent}{path}"
        content = {"payload": cbor2.dumps(body), "content_format": CBOR} if body else {}
        return Message(code=code, uri=uri, accept=CBOR, **content, **options)

    async def _ask(self, *request):
        return _read(await self._client.request(self._message(*request)).response)

    async def call(self, turn):
        it = turn.message
        parts = [it.text] if it.text else []
        parts += [] if it.value is None else [{"data": it.value}]
        parts += [{"raw": it.file, "media_type": BYTES}] if it.file else []
        try:
            task = await self._send(turn, {"id": turn.key or new_id(), "context": turn.context, "parts": parts})
            while task["state"] == "input-required":
                turn.questions.append("\n\n".join(_texts(task["message"])))
                if not turn.answer:
                    return
                task = await self._send(turn, {"task": task["task"], "parts": turn.answer})
        except Refused as error:
            turn.error = str(error)
            return
        if task["state"] != "completed":
            turn.error = f"{task['state']}: {''.join(_texts(task.get('message', ())))}"
            return
        _hear(turn, task)
        others = [it for it in task.get("parts", ()) if isinstance(it, dict)]
        turn.data += [it["data"] for it in others if "data" in it]
        turn.files += [it["raw"] for it in others if "raw" in it]

    async def _send(self, turn, body):
        task = await self._ask(POST, "?wait=0" if turn.stream else "", body)
        if task["state"] not in _AT_WORK:
            return task
        request = self._message(GET, f"/tasks/{task['task']}", observe=0)
        async with aclosing(notifications(self._client, _context(self.key), request)) as responses:
            async for response in responses:
                if not _hear(turn, task := _read(response)):
                    break
        return task

    async def stop(self, calling, task_id):
        await self._ask(DELETE, f"/tasks/{task_id}")
        await calling

    async def reach(self, task_id, context):
        path = f"/tasks/{task_id}"
        ways = [self._message(POST, path, {"parts": "Oslo"}), self._message(GET, path), self._message(DELETE, path)]
        responses = [await self._client.request(it).response for it in ways]
        return [None if it.code.is_successful() else f"{it.code}: {it.payload.decode()}" for it in responses]


def _read(response):
    if not response.code.is_successful():
        raise Refused(response.payload.decode())
    return cbor2.loads(response.payload)


def _texts(parts):
    return [it if isinstance(it, str) else it["text"] for it in parts if isinstance(it, str) or "text" in it]


def _hear(turn, task):
    """Each answer is the whole task, so what is new is what follows the text so far. True while it is at work."""
    if more := "".join(_texts(task.get("parts", ()))).removeprefix(turn.text):
        turn.pieces.append(more)
    if at_work := task["state"] in _AT_WORK:
        said = "".join(_texts(task.get("message", ())))
        turn.progress += [said] if said and turn.progress[-1:] != [said] else []
    return at_work

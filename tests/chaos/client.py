"""One caller's A2A requests through the balancer. It repeats what may be repeated, and records all that it is told."""

import asyncio
import time
from contextlib import aclosing

import aiohttp
import msgspec

from tests.chaos.history import ABSENT, FINAL, NEVER_SENT, Event, Script, Sight

PASSING = {"STORE_UNAVAILABLE", "NODE_UNAVAILABLE", "SHUTTING_DOWN", "OUTCOME_UNKNOWN", *NEVER_SENT}
"""The errors after which a caller is told to try again."""
MIN_PAUSE, MAX_PAUSE = 0.05, 1.0
MAX_SILENCE = 20.0


class Refused(Exception):
    def __init__(self, reason, text=""):
        super().__init__(f"{reason}: {text}")
        self.reason = reason


def refusal(error):
    """From an error of JSON-RPC, or of Sova's own API."""
    return Refused(error.get("reason") or error["data"][0]["reason"], error["message"])


class Client:
    def __init__(self, session, history, name, key, agent="", patience=None):
        """It leaves a node that is silent for `patience` seconds, and waits longer next time. With none, it stays."""
        self.name, self.agent = name, agent
        self._session, self._history = session, history
        self._headers = {"Authorization": f"Bearer {key}", "A2A-Version": "1.0", "Content-Type": "application/json"}
        self._timeout = aiohttp.ClientTimeout(sock_read=patience)

    async def insist(self, attempt):
        pause = MIN_PAUSE
        while True:
            try:
                return await attempt()
            except Refused as error:
                if error.reason not in PASSING:
                    raise
                self._history.retries[error.reason] += 1
            except TimeoutError:
                self._history.retries["silence"] += 1
                self._timeout = aiohttp.ClientTimeout(sock_read=min(2 * self._timeout.sock_read, MAX_SILENCE))
            except aiohttp.ClientError:
                self._history.retries["a broken connection"] += 1
            await asyncio.sleep(pause := min(2 * pause, MAX_PAUSE))

    async def exchange(self, method, path, body=None, headers=None):
        """Yields the id and JSON of each event of a stream, or a plain answer as the only one."""
        options = {"data": body, "headers": self._headers | (headers or {}), "timeout": self._timeout}
        async with self._session.request(method, path, **options) as response:
            if response.content_type == "text/event-stream":
                event_id = None
                async for line in response.content:
                    if line.startswith(b"id:"):
                        event_id = int(line[3:])
                    elif line.startswith(b"data:"):
                        yield event_id, _unless_error(line[5:])
            elif response.status == 502:  # The balancer's own.
                response.raise_for_status()
            else:
                yield None, _unless_error(await response.read())

    async def fetch(self, *request):
        async def attempt():
            [(_, document)] = [it async for it in self.exchange(*request)]
            return document

        return await self.insist(attempt)

    async def send(self, message, *, wait=True):
        asked_at, params = time.time(), {"message": message, "configuration": {"returnImmediately": not wait}}
        task = (await self._call("SendMessage", params, message.get("taskId")))["task"]
        return self._saw(task, asked_at, acknowledges=_token(message))

    async def get(self, task_id):
        asked_at = time.time()
        return self._saw(await self._call("GetTask", {"id": task_id}, task_id), asked_at)

    async def cancel(self, task_id):
        asked_at = time.time()
        return self._saw(await self._call("CancelTask", {"id": task_id}, task_id), asked_at)

    async def page(self, **query):
        """The tasks, which it does not record, and the next page's token."""
        asked_at, page = time.time(), await self._call("ListTasks", {"includeArtifacts": True, **query})
        return [self._sight(it, asked_at) for it in page.get("tasks", ())], page.get("nextPageToken")

    async def read(self, stream, message=None, *, most=None):
        """Adds one connection's events to the stream, which `message` begins. Returns the last state among them."""

        async def attempt():
            asked_at, state, sending = time.time(), None, message and not stream.task
            method, params = ("SendStreamingMessage", {"message": message}) if sending else _subscription(stream)
            after = {"Last-Event-ID": str(stream.events[-1].id)} if stream.events else {}
            async with aclosing(self.exchange(*self._request(method, params), after)) as replies:
                count = 0
                async for event_id, reply in replies:
                    sent = _token(message) if sending else ""
                    state = self._note(stream, event_id, reply["result"], asked_at, sent, first=not count) or state
                    if (count := count + 1) == most or state in FINAL:
                        break
            return state

        return await self._about(stream.task, self.insist(attempt))

    def _note(self, stream, event_id, result, asked_at, sent, *, first):
        if task := result.get("task"):
            sight = self._saw(task, asked_at, acknowledges=sent)
            stream.task, sight.replay = sight.task, bool(sent)
            stream.events.append(Event(event_id, "task", sight.text, first))
            return sight.state
        if update := result.get("artifactUpdate"):
            kind = "chunk" if update.get("append") else "artifact"
            stream.events.append(Event(event_id, kind, _text([update["artifact"]]), first))
            return None
        update = result["statusUpdate"]
        state = update["status"]["state"]
        if "sova.waitsUntil" not in update.get("metadata", ()):  # That one is only shown, and is no part of the task.
            stream.events.append(Event(event_id, "status", state, first))
        if state in FINAL:  # The others are of the past, on a stream that is catching up.
            sight = Sight(self.name, update["taskId"], state, asked_at, time.time(), reason=_reason(update))
            self._history.sights.append(sight)
        return state

    async def _call(self, method, params, task_id=None):
        return (await self._about(task_id, self.fetch(*self._request(method, params))))["result"]

    def _request(self, method, params):
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return "POST", f"/agents/{self.agent}", body

    async def _about(self, task_id, request):
        asked_at = time.time()
        try:
            return await request
        except Refused as error:
            if task_id and error.reason == ABSENT:
                self._history.sights.append(Sight(self.name, task_id, ABSENT, asked_at, time.time()))
            raise

    def _saw(self, task, asked_at, acknowledges=""):
        self._history.sights.append(sight := self._sight(task, asked_at, acknowledges))
        return sight

    def _sight(self, task, asked_at, acknowledges=""):
        state, text = task["status"]["state"], _text(task.get("artifacts", ()))
        token = _token(task["history"][0]) if task.get("history") else ""
        return Sight(self.name, task["id"], state, asked_at, time.time(), text, _reason(task), token, acknowledges)


def _subscription(stream):
    return "SubscribeToTask", {"id": stream.task}


def _unless_error(body):
    document = msgspec.json.decode(body)
    if "error" in document:
        raise refusal(document["error"])
    return document


def _token(message):
    return msgspec.json.decode(message["parts"][0]["text"], type=Script).token


def _text(artifacts):
    return "".join(part["text"] for artifact in artifacts for part in artifact["parts"])


def _reason(holder):
    return holder.get("metadata", {}).get("sova", {}).get("reason", "")

"""The sides of ACP and AConP. Their SDKs cannot share this environment, so the callers are plain HTTP."""

from base64 import b64decode, b64encode

from tests.matrix.agents import Agent
from tests.matrix.callers import Caller
from tests.matrix.talk import BYTES, Message, decode, encode
from tests.peers.runs import AconpServer, AcpServer


class AcpAgent(Agent):
    protocol = "acp"

    def __init__(self, folder, mirror):
        self.server = AcpServer(folder)
        self.settings = {"url": self.server.url}


class AconpAgent(Agent):
    protocol = "aconp"

    def __init__(self, folder, mirror):
        self.server = AconpServer(folder)
        self.settings = {"url": f"{self.server.url}/agents/talker"}


def _keyed(turn):
    return {"Idempotency-Key": turn.key} if turn.key else {}


def _errors(responses):
    return [None if it.is_success else it.text for it in responses]


class AcpCaller(Caller):
    @property
    def _runs(self):
        return f"/agents/{self.agent}/acp/runs"

    async def call(self, turn):
        ask = {"agent_name": self.agent, "input": [_as_message(turn.message)], "session_id": turn.context}
        run = await self._send(turn, self._runs, ask, _keyed(turn))
        while run.get("status") == "awaiting":
            turn.questions.append(_text(run["await_request"]["message"]))
            if not turn.answer:
                return
            run = await self._send(turn, f"{self._runs}/{run['run_id']}", _resume(turn.answer), {})
        if run.get("status") != "completed":
            turn.error = run.get("error", run).get("message") or run["status"]
        elif not turn.stream:
            for part in (part for it in run["output"] for part in it["parts"]):
                _take(turn, part)

    async def _send(self, turn, path, ask, headers):
        """The run as it ends, or an error."""
        async for event in self.post(path, ask | {"mode": "stream" if turn.stream else "sync"}, headers):
            if "part" in event:
                _take(turn, event["part"])
            elif "generic" in event:
                turn.progress += filter(None, [_text(event["generic"].get("message", {"parts": []}))])
        return event.get("run", event)

    async def stop(self, calling, task_id):
        (await self.http.post(f"{self.url}{self._runs}/{task_id}/cancel")).raise_for_status()
        await calling

    async def reach(self, task_id, context):
        run, http = f"{self.url}{self._runs}/{task_id}", self.http
        resumed = await http.post(run, json=_resume("Oslo"))
        return _errors(
            [resumed, await http.get(run), await http.get(f"{run}/events"), await http.post(f"{run}/cancel")]
        )


def _as_message(message):
    parts = [{"content": message.text}] if message.text else []
    parts += [{"content_type": "application/json", "content": encode(message.value).decode()}] if message.value else []
    if message.file:
        parts.append({"content_type": BYTES, "content_encoding": "base64", "content": b64encode(message.file).decode()})
    return {"role": "user", "parts": parts}


def _resume(text):
    return {"await_resume": {"type": "message", "message": _as_message(Message(text))}}


def _text(message):
    return "".join(it["content"] for it in message["parts"] if it["content_type"] == "text/plain")


def _take(turn, part):
    if part.get("content_encoding") == "base64":
        turn.files.append(b64decode(part["content"]))
    elif part["content_type"] == "application/json":
        turn.data.append(decode(part["content"]))
    elif part["content"]:
        turn.pieces.append(part["content"])


class AconpCaller(Caller):
    @property
    def _base(self):
        return f"/agents/{self.agent}/aconp"

    async def _takes_talk(self):
        """Otherwise its descriptor has the agent's own schema, in which `data` may mean something else."""
        descriptor = (await self.http.get(f"{self.url}{self._base}/agents/{self.agent}/descriptor")).json()
        return descriptor["specs"]["input"].get("properties", {}).keys() >= {"text", "data", "files"}

    async def call(self, turn):
        message, runs = turn.message, f"{self._base}/threads/{turn.context}/runs"
        given = {"text": message.text} if message.text else {"data": message.value} if message.value else {}
        given |= {"files": [{"bytes": b64encode(message.file).decode(), "mediaType": BYTES}]} if message.file else {}
        if message.value and not await self._takes_talk():
            given = message.value
        ask = {"input": given, "stream_mode": ["values", "custom"]}
        async for event in self.post(f"{runs}/{'stream' if turn.stream else 'wait'}", ask, _keyed(turn)):
            if type(event) is str:
                turn.error = event
                return
            update = event.get("update", {})
            turn.pieces += filter(None, [update.get("output", {}).get("text")])
            turn.progress += filter(None, [update.get("progress", {}).get("text")])
        run, output = f"{self.url}{runs}/{event.get('run', event)['run_id']}", event.get("output", event)
        while output["type"] == "interrupt":
            turn.questions.append(output["interrupt"]["text"])
            if not turn.answer:
                return
            (await self.http.post(run, json={"text": turn.answer})).raise_for_status()
            output = decode((await self.http.get(f"{run}/wait")).content)["output"]
        if output["type"] == "error":
            turn.error = output["description"]
            return
        values = output["values"]
        assert values["text"].startswith(turn.text)
        turn.pieces += filter(None, [values["text"].removeprefix(turn.text)])
        turn.data += values.get("data", [])
        turn.files += [b64decode(it["bytes"]) for it in values.get("files", [])]

    async def stop(self, calling, task_id):
        (await self.http.post(f"{self.url}{self._base}/runs/{task_id}/cancel")).raise_for_status()
        await calling

    async def reach(self, task_id, context):
        run, http = f"{self.url}{self._base}/threads/{context}/runs/{task_id}", self.http
        resumed = await http.post(run, json={"text": "Oslo"})
        return _errors([resumed, await http.get(run), await http.get(f"{run}/wait"), await http.post(f"{run}/cancel")])

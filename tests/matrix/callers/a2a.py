from base64 import b64decode, b64encode

from a2a import types
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.interop import client_1_0
from tests.matrix.callers import Caller, error_of
from tests.matrix.talk import BYTES, Message, new_id


class A2a(Caller):
    async def __aenter__(self):
        connecting = client_1_0.connect(f"{self.url}/agents/{self.agent}", "JSONRPC", self.headers)
        self._client = await self.stack.enter_async_context(connecting)
        return await super().__aenter__()

    async def call(self, turn):
        message = _written(turn.message, messageId=turn.key or new_id(), contextId=turn.context)
        while True:
            try:
                async for event in self._events(turn, message):
                    status, task_id = event.get("status"), event.get("taskId") or event["id"]
                    _take(turn, event)
            except A2AError as error:
                turn.error = str(error)
                return
            if status["state"] != "TASK_STATE_INPUT_REQUIRED":
                break
            turn.questions.append(_said(status))
            if not turn.answer:
                return
            message = _written(Message(turn.answer), messageId=new_id(), taskId=task_id)
        if status["state"] != "TASK_STATE_COMPLETED":
            turn.error = f"{status['state']}: {_said(status)}"

    async def _events(self, turn, message):
        if turn.exact:  # The SDK holds every number as a double.
            request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
            [response] = [it async for it in self.post(f"/agents/{self.agent}", request, {"A2A-Version": "1.0"})]
            yield response["result"]["task"]
        elif turn.stream:
            async for event in self._client.stream(ParseDict(message, types.Message())):
                yield MessageToDict(event)
        else:
            yield MessageToDict(await self._client.send(ParseDict(message, types.Message())))

    async def stop(self, calling, task_id):
        await self._client.cancel(task_id)
        await calling

    async def reach(self, task_id, context):
        client, message = self._client, _written(Message("Oslo"), messageId=new_id(), taskId=task_id)
        return [
            await error_of(client.send(ParseDict(message, types.Message())), A2AError),
            await error_of(client.get(task_id), A2AError),
            await error_of(anext(client.subscribe(task_id)), A2AError),
            await error_of(client.cancel(task_id), A2AError),
        ]


def _written(message, **ids):
    parts = [{"text": message.text}] if message.text else []
    parts += [{"data": message.value}] if message.value else []
    parts += [{"raw": b64encode(message.file).decode(), "mediaType": BYTES}] if message.file else []
    return {"role": "ROLE_USER", "parts": parts, **ids}


def _take(turn, event):
    artifacts = [event["artifact"]] if "artifact" in event else event.get("artifacts", ())
    for part in (part for it in artifacts for part in it["parts"]):
        turn.pieces += [part["text"]] if part.get("text") else []
        turn.data += [part["data"]] if "data" in part else []
        turn.files += [b64decode(part["raw"])] if "raw" in part else []
    if (status := event.get("status")) and status["state"] == "TASK_STATE_WORKING" and _said(status):
        turn.progress.append(_said(status))


def _said(status):
    return "".join(it.get("text", "") for it in status.get("message", {}).get("parts", ()))

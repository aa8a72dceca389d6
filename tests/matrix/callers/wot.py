"""Plain HTTP and, for a stream, the LMOS socket. node-wot has neither streams nor exact numbers."""

from base64 import b64decode, b64encode

from websockets.asyncio.client import connect

from tests.matrix.callers import Caller
from tests.matrix.talk import BYTES, decode, encode, new_id


class Wot(Caller):
    @property
    def _thing(self):
        return f"{self.url}/agents/{self.agent}/wot"

    async def call(self, turn):
        message = turn.message
        given = {"text": message.text} if message.text else {"data": message.value} if message.value else {}
        given |= {"files": [{"bytes": b64encode(message.file).decode(), "mediaType": BYTES}]} if message.file else {}
        talk = self._stream if turn.stream else self._post
        answer = await talk(turn, given | {"contextId": turn.context}, turn.key)
        while answer and answer["state"] != "completed":
            turn.questions.append(answer["text"])
            if not turn.answer:
                return
            turn.pieces.clear()
            answer = await talk(turn, {"text": turn.answer, "taskId": answer["taskId"]}, "")
        if answer:
            assert answer["text"].startswith(turn.text)
            turn.pieces += filter(None, [answer["text"].removeprefix(turn.text)])
            turn.data += answer.get("data", [])
            turn.files += [b64decode(it["bytes"]) for it in answer.get("files", [])]

    async def _post(self, turn, given, key):
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        response = await self.http.post(f"{self._thing}/actions/talk", content=encode(given), headers=headers)
        if response.is_success:
            return decode(response.content)
        turn.error = response.json()["detail"]
        return None

    async def _stream(self, turn, given, key):
        asked = {"thingId": self._thing, "messageId": key or new_id(), "messageType": "invokeAction"}
        url = self._thing.replace("http", "ws", 1)
        async with connect(url, subprotocols=["lmosprotocol"], additional_headers=self.headers, proxy=None) as socket:
            await socket.send(encode(asked | {"action": "talk", "input": given}), text=True)
            while (it := decode(await socket.recv()))["status"] == "pending":
                turn.pieces += filter(None, [it.get("output", {}).get("text")])
                turn.progress += filter(None, [it.get("progress", {}).get("text")])
        if it["status"] == "completed":
            return it["output"]
        turn.error = it.get("error", it)["detail"]
        return None

    async def stop(self, calling, task_id):
        (await self.http.delete(f"{self._thing}/actions/talk/{task_id}")).raise_for_status()
        await calling

    async def reach(self, task_id, context):
        action = f"{self._thing}/actions/talk"
        responses = [
            await self.http.post(action, json={"text": "Oslo", "taskId": task_id}),
            await self.http.get(f"{action}/{task_id}"),
            await self.http.delete(f"{action}/{task_id}"),
        ]
        return [None if it.is_success else it.text for it in responses]

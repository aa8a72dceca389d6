"""ANP and Agora in plain HTTP, through `talk`. The first SDK sends no key, and the second has its own environment."""

from base64 import b64decode, b64encode
from urllib.parse import unquote

from tests.matrix.callers import Caller
from tests.matrix.talk import BYTES, decode, encode, new_id


class _Talking(Caller):
    async def call(self, turn):
        message = turn.message
        given = {"text": message.text} if message.text else {"data": message.value} if message.value else {}
        given |= {"files": [{"bytes": b64encode(message.file).decode(), "mediaType": BYTES}]} if message.file else {}
        headers = {"Idempotency-Key": turn.key} if turn.key else {}
        answer, turn.error = await self.talk(given | {"contextId": turn.context}, headers)
        while answer and answer["state"] != "completed":
            turn.questions.append(answer["text"])
            if not turn.answer:
                return
            answer, turn.error = await self.talk({"text": turn.answer, "taskId": answer["taskId"]})
        if answer:
            turn.pieces += filter(None, [answer["text"]])
            turn.data += answer.get("data", [])
            turn.files += [b64decode(it["bytes"]) for it in answer.get("files", [])]

    async def reach(self, task_id, context):
        return [(await self.talk({"text": "Oslo", "taskId": task_id}))[1]]


class Anp(_Talking):
    async def talk(self, params, headers=None, method="talk"):
        call = {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params}
        [answer] = [it async for it in self.post(f"/agents/{self.agent}/anp", call, headers)]
        return answer.get("result"), answer.get("error", {}).get("message")

    async def stop(self, calling, task_id):
        await self.talk({"taskId": task_id}, method="sova.cancel_task")
        await calling

    async def reach(self, task_id, context):
        others = [(await self.talk({"taskId": task_id}, method=it))[1] for it in ("sova.get_task", "sova.cancel_task")]
        return [*await super().reach(task_id, context), *others]


class Agora(_Talking):
    _hash = None

    async def talk(self, given, headers=None):
        path = f"/agents/{self.agent}/agora"
        if self._hash is None:
            listed = (await self.http.get(f"{self.url}{path}/.wellknown")).json()
            self._hash = next(key for key, [source] in listed.items() if 'name: "talk"' in unquote(source))
        query = {"protocolHash": self._hash, "protocolSources": [], "body": encode(given).decode()}
        [answer] = [it async for it in self.post(path, query, headers)]
        return (decode(answer["body"]), None) if answer["status"] == "success" else (None, answer["body"])

"""Callers that keep the history themselves. They name a skill in JSON text, and send data as a JSON file."""

import re
from base64 import b64decode, b64encode

import openai
from ag_ui import core
from pydantic import TypeAdapter

from tests.matrix.callers import Caller, error_of
from tests.matrix.talk import BYTES, encode, new_id

_HANDLE = re.compile(r"\n\n\[//\]: # \(sova:\S+\)$")
_EVENT = TypeAdapter(core.Event)


class _Chat(Caller):
    def content(self, message):
        text, files = message.text, [(BYTES, message.file)] if message.file else []
        if message.skill or (message.data and self.native):
            text = encode(message.value).decode()
        elif message.data:
            files.append(("application/json", encode(message.data)))
        if not files:
            return text
        words = [{"type": "text", "text": text}] if text else []
        return [*words, *(self.file(media_type, b64encode(it).decode()) for media_type, it in files)]


class OpenAi(_Chat):
    protocol = "openai"

    async def __aenter__(self):
        await super().__aenter__()
        http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
        client = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=self.key, http_client=http)
        self._create = (await self.stack.enter_async_context(client)).chat.completions.create
        return self

    def file(self, media_type, content):
        return {"type": "file", "file": {"file_data": f"data:{media_type};base64,{content}"}}

    async def call(self, turn):
        content = self.content(turn.message)
        while content:
            turn.history.append({"role": "user", "content": content})
            try:
                said, about = await (self._streamed if turn.stream else self._whole)(turn)
            except openai.APIError as error:
                turn.error = str(error)
                return
            turn.history.append({"role": "assistant", "content": said})
            if about.get("state") != "input-required":
                return
            turn.questions.append(turn.text)
            turn.pieces, content = [], turn.answer

    def _ask(self, turn):
        headers = {"Idempotency-Key": turn.key} if turn.key else {}
        return self._create(model=self.agent, messages=turn.history, stream=turn.stream, extra_headers=headers)

    async def _whole(self, turn):
        completion = await self._ask(turn)
        said = completion.choices[0].message.content
        turn.pieces.append(_HANDLE.sub("", said))
        return said, completion.sova

    async def _streamed(self, turn):
        said = ""
        async with await self._ask(turn) as stream:
            async for chunk in stream:
                delta = chunk.choices[0].delta
                said += delta.content or ""
                turn.pieces += filter(None, [_HANDLE.sub("", delta.content or "")])
                turn.progress += filter(None, [getattr(delta, "reasoning_content", "").removesuffix("\n")])
        assert chunk.choices[0].finish_reason == "stop"
        return said, chunk.sova

    async def reach(self, task_id, context):
        request = {"model": self.agent, "messages": [{"role": "user", "content": "Oslo"}]}
        return [
            await error_of(self._create(**request, extra_headers={"Sova-Task-Id": task_id}), openai.APIError),
            await error_of(self._create(**request, metadata={"task_id": task_id}), openai.APIError),
        ]


class AgUi(_Chat):
    """The official client is JavaScript, and `tests/chat` runs it. Here the official types check each event."""

    protocol = "agui"

    def file(self, media_type, content):
        return {"type": "document", "source": {"type": "data", "value": content, "mimeType": media_type}}

    async def call(self, turn):
        turn.history.append({"id": turn.key or new_id(), "role": "user", "content": self.content(turn.message)})
        resume = []
        while True:
            run = {"threadId": turn.context, "runId": turn.key or new_id(), "messages": turn.history, "resume": resume}
            async for event in self._run(run, turn.key):
                _take(turn, event)
            if "type" not in event or event["type"] == "RUN_ERROR":
                turn.error = event.get("error", event)["message"]
                return
            assert event["type"] == "RUN_FINISHED"
            outcome = event.get("outcome", {"type": "success"})
            if outcome["type"] != "interrupt":
                assert outcome["type"] == "success"
                return
            [interrupt] = outcome["interrupts"]
            turn.questions.append(interrupt["message"])
            turn.pieces, turn.data, resume = [], [], [_resolved(interrupt["id"], turn.answer)]
            if not turn.answer:
                return

    async def _run(self, run, key=""):
        core.RunAgentInput.model_validate(run)
        async for event in self.post(f"/agents/{self.agent}/agui", run, key and {"Idempotency-Key": key}):
            if "error" not in event:
                _EVENT.validate_python(event)
            yield event

    async def reach(self, task_id, context):
        interrupt = f"{task_id}:1:question-1" if self.native else f"{task_id}:1"
        run = {"threadId": context, "runId": new_id(), "messages": [], "resume": [_resolved(interrupt, "Oslo")]}
        *_, last = [it async for it in self._run(run)]
        return [str(last["error"]) if "error" in last else None]


def _resolved(interrupt_id, answer):
    return {"interruptId": interrupt_id, "status": "resolved", "payload": answer}


def _take(turn, event):
    match event:
        case {"type": "TEXT_MESSAGE_START", "messageId": message_id}:
            turn.history.append({"id": message_id, "role": "assistant", "content": ""})
        case {"type": "TEXT_MESSAGE_CONTENT", "delta": delta}:
            turn.history[-1]["content"] += delta
            turn.pieces.append(delta)
        case {"type": "ACTIVITY_SNAPSHOT", "content": {"text": text}}:
            turn.progress.append(text)
        case {"type": "CUSTOM", "name": "sova.part", "value": {"raw": content}}:
            turn.files.append(b64decode(content))
        case {"type": "CUSTOM", "name": "sova.part", "value": {"data": data}}:
            turn.data.append(data)

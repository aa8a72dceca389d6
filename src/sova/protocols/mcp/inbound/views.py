"""How a task is shown to an MCP caller: as an agent's work, or as the call of a server's tool that it is."""

from abc import ABC, abstractmethod
from enum import Enum, auto

from msgspec import UNSET
from msgspec.structs import replace

from sova.exchange.run import Run
from sova.exchange.ticket import put_off
from sova.model.content import Message, Part, Request
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.model.lifecycle import FINAL, PAUSED, State
from sova.model.round import joined, rounds
from sova.model.task import ArtifactUpdate, StatusUpdate, Update
from sova.protocols import toon
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.wire import headers, questions, rpc, tool
from sova.protocols.mcp.wire.content import KEY, Render, as_json, text_block, write_block
from sova.protocols.mcp.wire.rpc import Client, object_in

MAX_REPEATED = 16 * 1024
"""Characters of text that `structuredContent` repeats, for hosts that show their model nothing else."""
MAX_PROGRESS = 1_000
RENDERINGS: dict[str, Render] = {"json": as_json, "toon": toon.render}

_FIRST_WITH_LINKS = "2025-06-18"
_NEXT_STEP = {
    State.INPUT_REQUIRED: 'The agent waits for an answer. Call again with task_id "{}" and the answer as message.',
    State.AUTH_REQUIRED: 'The agent waits for authorization. Once it has that, call again with task_id "{}".',
    State.SUBMITTED: 'The task has not begun yet. Ask for its result with task_id "{}".',
    State.WORKING: 'The agent is still at work. Ask for the result with task_id "{}".',
}


class Silence(Enum):
    """Why there is nothing to send."""

    UNANSWERED = auto()
    PUT_OFF = auto()
    DECLINED = auto()


class View(ABC):
    def __init__(self, ask: Ask) -> None:
        self.ask = ask

    @property
    @abstractmethod
    def notifies(self) -> bool: ...

    @abstractmethod
    def notification(self, update: Update) -> Object | None: ...

    @abstractmethod
    def questions(self, run: Run) -> Object:
        """What to ask the caller of a paused task. Empty if it cannot be asked."""

    @abstractmethod
    def follow_up(self, run: Run, answers: Object) -> Request | Silence: ...

    @abstractmethod
    def result(self, run: Run) -> Object: ...


class AgentView(View):
    def __init__(self, ask: Ask, rendering: str = "") -> None:
        super().__init__(ask)
        self._render = rendering_for(ask, rendering)
        self._steps = 0

    @property
    def notifies(self) -> bool:
        return self.ask.progress_token is not None

    def notification(self, update: Update) -> Object | None:
        """Partial output has no channel of its own, so it is shown as progress too."""
        if type(update) is ArtifactUpdate:
            parts = update.artifact.parts
        elif type(update) is StatusUpdate and update.status.state is State.WORKING:
            parts = update.status.message.parts if update.status.message else []
        else:
            return None
        self._steps += 1
        params = {"progressToken": self.ask.progress_token, "progress": self._steps}
        text = "".join(it.text[:MAX_PROGRESS] for it in parts if it.text)[:MAX_PROGRESS]
        return rpc.notification(rpc.PROGRESS, params | ({"message": text} if text else {}))

    def questions(self, run: Run) -> Object:
        asked = tool.kept_in(run.task.status.message, "inputRequests")
        if not asked:
            put = questions.as_form if run.record.state is State.INPUT_REQUIRED else questions.as_visit
            asked = {questions.ANSWER: put(rounds(run.log)[-1].parts)}
        capabilities = self.ask.client.capabilities
        able = self.ask.can_be_asked and all(questions.can_answer(capabilities, it) for it in asked.values())
        return asked if able else {}

    def follow_up(self, run: Run, answers: Object) -> Request | Silence:
        if any("error" in object_in(it) for it in answers.values()):
            return Silence.PUT_OFF
        if tool.kept_in(run.task.status.message, "inputRequests"):
            return _answering(answers, tool.Native(params={"inputResponses": answers}))
        if not (answer := object_in(answers, questions.ANSWER)):
            return Silence.UNANSWERED
        if answer.get("action") != "accept":
            return Silence.DECLINED if answer.get("action") == "decline" else Silence.PUT_OFF
        if run.record.state is State.AUTH_REQUIRED:
            return Request(Message(parts=[Part("I have opened the page.")]))
        if type(text := object_in(answer, "content").get(questions.ANSWER)) is not str:
            raise InvalidParams(f"the form's `{questions.ANSWER}` must be text", task_id=run.record.id)
        return Request(Message(parts=[Part(text)]))

    def result(self, run: Run) -> Object:
        task, state = run.task, run.record.state
        parts = [part for it in task.artifacts.values() for part in (joined(it.parts) if it.parts[1:] else it.parts)]
        last_word = rounds(run.log)[-1].status.message if state in PAUSED else task.status.message
        parts += last_word.parts if last_word else ()
        links = self.ask.client.version >= _FIRST_WITH_LINKS
        content = [write_block(it, self._render, links=links) for it in parts]
        structured = {"task_id": task.id, "state": state, "context_id": task.context_id} | self._gist(parts, content)
        if state not in FINAL:
            structured["next"] = _NEXT_STEP[state].format(task.id)
            content.append(text_block(structured["next"]))
        elif not content:
            content.append(text_block(f"The task is {state}."))
        failed = state in FINAL and state is not State.COMPLETED
        return {"content": content, "structuredContent": structured, "isError": failed}

    def _gist(self, parts: list[Part], content: list[Object]) -> Object:
        """Data that is rendered to save tokens is not repeated as JSON."""
        gist: Object = {}
        plain = self._render is as_json
        if plain and (data := [it.data for it in parts if it.data is not UNSET]):
            gist["data"] = data
        blocks = (block for part, block in zip(parts, content, strict=True) if not plain or part.data is UNSET)
        texts = [it["text"] for it in blocks if "text" in it]
        if sum(map(len, texts)) > MAX_REPEATED:
            gist["note"] = "The text is too long to repeat here; it is in the result's content."
        elif texts:
            gist["text"] = "\n".join(texts)
        return gist


class ToolView(View):
    """The server has been told what the caller can do, so all that it sends is passed on."""

    @property
    def notifies(self) -> bool:
        ask = self.ask
        return ask.progress_token is not None or not ask.stateless or bool(ask.client.level)

    def notification(self, update: Update) -> Object | None:
        kept = tool.kept_in(update.status.message, "notification") if type(update) is StatusUpdate else None
        return passed_back(self.ask, kept) if kept else None

    def questions(self, run: Run) -> Object:
        return tool.kept_in(run.task.status.message, "inputRequests")

    def follow_up(self, run: Run, answers: Object) -> Request:
        given = self.ask.params if self.ask.method == "tools/call" else {}
        return _answering(answers, native(self.ask, given | {"inputResponses": answers}))

    def result(self, run: Run) -> Object:
        if run.deferred:  # Only an error may go without the output that the tool's schema promises.
            return tool.restored_result(replace(run.task, status=put_off(run).status))
        return tool.restored_result(run.task)


def rendering_for(ask: Ask, name: str = "") -> Render:
    if (render := RENDERINGS.get(name or ask.request.query().get("format", "json"))) is None:
        raise InvalidParams(f"`format` is {' or '.join(RENDERINGS)}")
    return render


def client_of(ask: Ask) -> Client:
    """As a server behind Sova is to see it."""
    client = ask.client
    if not ask.stateless:
        return client
    capabilities = rpc.without_tasks(client.capabilities)
    return Client(client.version, capabilities, client.info, client.level, "", headers.passed_on(ask.request.headers))


def native(ask: Ask, params: Object) -> tool.Native:
    rest = rpc.without(params, "name", "arguments", "requestState", "_meta")
    if meta := rpc.without(object_in(params, "_meta"), *rpc.ENVELOPE):
        rest["_meta"] = meta
    return tool.Native(client_of(ask), rest)


def passed_back(ask: Ask, notification: Object) -> Object | None:
    """A server's notification, under the caller's own token."""
    params = object_in(notification, "params")
    if notification["method"] != rpc.PROGRESS:
        return rpc.notification(notification["method"], params)
    token = ask.progress_token
    return None if token is None else rpc.notification(rpc.PROGRESS, params | {"progressToken": token})


def _answering(answers: Object, given: tool.Native) -> Request:
    return Request(Message(parts=[Part(data=answers)]), metadata={KEY: given})

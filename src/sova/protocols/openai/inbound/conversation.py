"""Which conversation a chat request belongs to, and whether it answers a question.

Only an id says which conversation it is: one that the request names, or the handle in an earlier answer. The
history around it says no more than where in that conversation the caller stands.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sova.directory.agent import Agent
from sova.exchange.exchange import Exchange
from sova.exchange.run import Run
from sova.model.call import Caller
from sova.model.content import Message, Role
from sova.model.errors import AgentLost, InvalidParams, TaskNotFound
from sova.model.ids import MAX_ID_LENGTH, is_id
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, State
from sova.model.round import rounds
from sova.model.task import Task
from sova.protocols.chat.caller import UNSUCCESSFUL, error_of
from sova.protocols.chat.content import INSTRUCTING
from sova.protocols.chat.prose import text_of
from sova.protocols.openai.wire.handle import Handle
from sova.protocols.openai.wire.messages import read_content

ID_FIELDS = ("task_id", "context_id")
LOOK_BACK = 10
"""Of a conversation's latest tasks, among which those that never left Sova are passed over."""


class Ids(NamedTuple):
    task: str
    context: str
    chat: str
    """A front end's own id for the chat, which it also sends with requests that are no part of it."""

    @classmethod
    def read(cls, headers: Mapping[str, str], metadata: Object | None) -> "Ids":
        task, context = (metadata.get(it) or "" for it in ID_FIELDS) if metadata else ("", "")
        if type(task) is not str or type(context) is not str:
            raise InvalidParams("`metadata.task_id` and `metadata.context_id` must be strings")
        chat = headers.get("x-openwebui-chat-id") or headers.get("x-conversation-id", "")
        # A front end that has no id yet sends its template or a placeholder, which all its chats would share.
        unset = "{{" in chat or chat.lower() in ("new", "local", "none", "null", "undefined")
        ids = cls(headers.get("sova-task-id", task), headers.get("sova-context-id", context), "" if unset else chat)
        if any(ids) and not all(map(is_id, ids)):
            raise InvalidParams(f"a task's or conversation's id must be at most {MAX_ID_LENGTH} printable characters")
        return ids


class Place(NamedTuple):
    message: Message
    seen: int = 0
    """How many of the earlier messages the agent knows."""
    turn: int = 0
    """Of its task, if the answer is to bear a handle."""
    repeat: bool = False
    """The message has been sent before, just so."""


@dataclass(slots=True)
class Chat:
    exchange: Exchange
    caller: Caller
    agent: Agent
    earlier: list[Object]
    message: Message

    async def place(self, ids: Ids, handle: Handle | None) -> Place:
        if ids.task:
            self.message.task_id, self.message.context_id = ids.task, ids.context
            return Place(self.message, len(self.earlier))
        if ids.context:
            return self._after(ids.context, await self._latest(ids.context))
        if handle and (run := await self._own(handle.task_id)):
            return await self._at(handle, run)
        if ids.chat:
            latest = await self._latest(ids.chat)
            # With no answer in it, it is a request for a title or the like, or the chat is being started over.
            if latest is None or self._last_answer() is not None or self._retry_in(latest):
                return self._after(ids.chat, latest)
        return Place(self.message, turn=1)

    def _after(self, context_id: str, latest: Task | None) -> Place:
        message, answered = self.message, self._last_answer()
        message.context_id = context_id
        if latest is None:
            return Place(message)
        if sent := self._retry_in(latest):
            task_id = "" if sent is latest.history[0] else latest.id
            return Place(Message(sent.id, parts=sent.parts, context_id=context_id, task_id=task_id), repeat=True)
        if latest.status.state in PAUSED and (answered is None or _asks(self.earlier[answered], latest.status.message)):
            message.task_id = latest.id
        elif answered == len(self.earlier) - 1 and _has_lapsed(self.earlier[-1], latest):
            raise error_of(latest.status, latest.metadata, latest.id)
        instructions = sum(it["role"] in INSTRUCTING for it in self.earlier)
        return Place(message, instructions if answered is None else answered + 1)

    async def _at(self, handle: Handle, run: Run) -> Place:
        """An agent cannot be rewound, so going back in the chat starts a new conversation that is told the past."""
        message, seen, record = self.message, handle.position + 1, run.record
        later = rounds(run.log)[handle.turn :]
        if not later and record.state in PAUSED:
            message.task_id = record.id
            return Place(message, seen, handle.turn + 1)
        if seen < len(self.earlier):  # The caller has gone on past an answer that failed or was stopped.
            since = [*(it.request.message for it in later), *(it.history[0] for it in await self._tasks_after(run))]
            shown = [read_content(it.get("content"))[:1] for it in self.earlier[seen:] if it["role"] == "user"]
            went_back = any(it.id != message.id and it.parts[:1] not in shown for it in since)
        elif later:
            sent = later[0].request.message
            if sent.parts == message.parts and len(later) == 1 and record.state not in UNSUCCESSFUL:
                return Place(sent, turn=handle.turn + 1, repeat=True)
            went_back = True
        elif record.state is State.FAILED:  # It bears a handle, so it was a question that has lapsed since.
            raise error_of(run.task.status, run.task.metadata, record.id)
        else:
            others = await self._tasks_after(run)
            went_back = bool(others) and not (message.id and self._retry_in(others[0]))
        if went_back:
            return Place(message, turn=1)
        message.context_id = record.context_id
        return Place(message, seen, 1)

    async def _tasks_after(self, run: Run) -> list[Task]:
        """Of its conversation, that have reached the agent. Latest first."""
        page = await self.exchange.conversation(self.caller, self.agent, run.record.context_id, LOOK_BACK)
        return [task for record, task in page.tasks if record.id > run.record.id and record.replica]

    def _retry_in(self, task: Task) -> Message | None:
        """The first try has moved the conversation on, so a retry would else be placed somewhere new."""
        wanted, parts = self.message.id, self.message.parts
        return next((it for it in task.history if it.id == wanted and it.parts[: len(parts)] == parts), None)

    def _last_answer(self) -> int | None:
        places = reversed(range(len(self.earlier)))
        return next((at for at in places if self.earlier[at]["role"] == "assistant"), None)

    async def _own(self, task_id: str) -> Run | None:
        """None for one that is another owner's, another agent's, or purged."""
        try:
            return await self.exchange.task(self.caller, self.agent.name, task_id)
        except TaskNotFound:
            return None

    async def _latest(self, context_id: str) -> Task | None:
        """Of the tasks that the agent has had, or is about to."""
        for limit in (1, LOOK_BACK):
            page = await self.exchange.conversation(self.caller, self.agent, context_id, limit)
            for record, task in page.tasks:
                if record.replica or record.finished_at is None:
                    return task
            if page.total <= limit:
                break
        return None


def _asks(answer: Object, question: Message | None) -> bool:
    """Whether the caller has this question before it, and not an earlier one."""
    shown = text_of(read_content(answer.get("content")))
    return all(it.text.strip() in shown for it in (question.parts if question else ()) if it.text)


def _has_lapsed(answer: Object, task: Task) -> bool:
    """Whether the task failed on the question that the caller has before it. The answer would else be a new task."""
    last = task.history[-1]
    lost = task.status.state is State.FAILED and (task.metadata or {}).get("sova") == {"reason": AgentLost.reason}
    return lost and last.role is Role.AGENT and _asks(answer, last)

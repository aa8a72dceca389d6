"""Shows one call's content to its agent's guards, on the way in and on the way out."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

from msgspec import UNSET

from sova.directory.agent import Agent
from sova.exchange.files.collector import parts_in
from sova.exchange.skills import invoked, skill_in
from sova.model.call import Via
from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.description import Skill
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Event, Note, StatusUpdate, Task
from sova.security.guards.content import Content, Datum, Place
from sova.security.guards.guards import Chosen, Guards, enforce

Linked: TypeAlias = Callable[[Iterable[Part]], Awaitable[list[bytes]]]
"""Reads the files that parts link to, where Sova keeps them."""

FLAGS = "sova.flags"
"""In a task's metadata."""
OVERLAP = 1024
"""Characters of a stream that are read again with its next chunk, so that a match across the two is found."""


class Screen:
    """Each method raises the error of a guard that blocks."""

    def __init__(
        self, guards: Guards, chosen: Chosen, agent: Agent, owner: str, opening: Message | None, linked: Linked | None
    ) -> None:
        self._linked = linked
        self._guards, self._chosen, self._agent, self._owner = guards, chosen, agent, owner
        self._skill: Skill | None = None
        if opening and agent.description and any(it.reads_skill for it in chosen.values()):
            self._skill = skill_in(opening, agent.description.skills)

    @classmethod
    def of(
        cls,
        guards: Guards,
        agent: Agent,
        owner: str,
        opening: Message | None = None,
        linked: Linked | None = None,
        via: Via | None = None,
    ) -> Self | None:
        """`opening` is the task's first message. None if no guard applies."""
        chosen = guards.of(agent.target)
        if via is not None:
            chosen = {**chosen, **guards.of(agent.target._replace(name=via.role))}
        return cls(guards, chosen, agent, owner, opening, linked) if chosen else None

    async def request(self, request: Request, task: Task | None) -> list[Event]:
        """What to add to the log for its flags. `task` is the one that it goes on with."""
        message, skill, flags = request.message, self._skill, []
        if about := self._agent.description:
            flags = enforce(await self._guards.check_description(self._chosen, self._agent.target, about, self._owner))
        content = self._content("messages", await self._with_files(request, message.parts))
        content.joined = [_text(message.parts)] if len(message.parts) > 1 else ()
        if task is None:
            call = invoked(message, skill) if skill and skill.input_schema else None
            content.data = [Datum(call.arguments, [message.metadata])] if call else list(_data(message))
            content.lacks_data = not content.data
        flags += await self._check(content, task.id if task else "")
        return _noted(flags, task)

    async def events(self, events: list[Event], task: Task) -> list[Event]:
        """Those to commit in their place. All earlier ones must have been applied to the task."""
        content = self._content("results", await self._with_files(events, parts_in(events)))
        content.joined = list(_streams(events, task))
        content.data = [datum for it in _outputs(events) for datum in _data(it)]
        if not content.data and any(type(it) is StatusUpdate and it.status.state is State.COMPLETED for it in events):
            content.lacks_data = not any(any(_data(it)) for it in task.artifacts.values())
        flagged = {it["guard"] for it in _flags(task) if it.get("in") == "results"}
        notes = _noted(await self._check(content, task.id, but=flagged), task)
        flags = notes[0].metadata if notes else {FLAGS: _flags(task)} if _flags(task) else None
        for it in events:
            if isinstance(it, Note | StatusUpdate) and it.metadata:  # No agent writes or erases its own flags.
                it.metadata = {key: value for key, value in it.metadata.items() if key != FLAGS} or None
            if flags and type(it) is StatusUpdate:  # A stream shows no notes.
                it.metadata = (it.metadata or {}) | flags
        return [*notes, *events]

    async def other(self, place: Place, value: Any, task_id: str = "") -> None:
        """For what is no part of a task's log: a relayed operation, or an agent's error."""
        await self._check(self._content(place, value), task_id)

    async def _with_files(self, value: Any, parts: Iterable[Part]) -> Any:
        files = await self._linked(parts) if self._linked else ()
        return [value, *files] if files else value

    def _content(self, place: Place, value: Any) -> Content:
        return Content(place, self._agent.target, value, self._guards.workers, self._skill)

    async def _check(self, content: Content, task_id: str, but: Iterable[str] = ()) -> list[Object]:
        chosen = {name: it for name, it in self._chosen.items() if name not in but or it.settings.action == "block"}
        return enforce(await self._guards.check(chosen, content, self._owner, task_id))


def _flags(task: Task | None) -> list[Object]:
    """An agent may have written them before it had a guard."""
    flags = task.metadata.get(FLAGS) if task and task.metadata else None
    return [it for it in flags if type(it) is dict and type(it.get("guard")) is str] if type(flags) is list else []


def _noted(flags: list[Object], task: Task | None) -> list[Any]:
    known = _flags(task)
    new = [it for it in flags if it not in known]
    return [Note(metadata={FLAGS: known + new})] if new else []


def _outputs(events: Sequence[Event]) -> Iterator[Artifact | Message]:
    """Progress, questions and reasons for failing are not output."""
    for it in events:
        if type(it) is ArtifactUpdate:
            yield it.artifact
        elif type(it) is StatusUpdate and it.status.state is State.COMPLETED and it.status.message:
            yield it.status.message


def _data(holder: Artifact | Message) -> Iterator[Datum]:
    return (Datum(it.data, (it.metadata, holder.metadata)) for it in holder.parts if it.data is not UNSET)


def _streams(events: Sequence[Event], task: Task) -> Iterator[str]:
    """The text of each artifact, and of what the agent says as it works, where that has come in pieces."""
    pieces: dict[str | None, list[Part]] = {}
    for it in events:
        if type(it) is ArtifactUpdate:
            pieces.setdefault(it.artifact.id, []).extend(it.artifact.parts)
        elif type(it) is StatusUpdate and it.status.message:
            pieces.setdefault(None, []).extend(it.status.message.parts)
    for key, parts in pieces.items():
        before = _tail(_said(task) if key is None else reversed(task.artifacts.get(key, Artifact()).parts))
        if before or len(parts) > 1:
            yield before + _text(parts)


def _said(task: Task) -> Iterator[Part]:
    """Since the caller last spoke, latest first."""
    if task.status.message:
        yield from reversed(task.status.message.parts)
    for message in reversed(task.history):
        if message.role is not Role.AGENT:
            return
        yield from reversed(message.parts)


def _tail(latest_first: Iterable[Part]) -> str:
    pieces, size = [], 0
    for part in latest_first:
        pieces.append(part.text[-OVERLAP:] if part.text else _as_text(part.raw and part.raw[-OVERLAP:]))
        if (size := size + (len(pieces[-1]) or 1)) >= OVERLAP:
            break
    return "".join(reversed(pieces))


def _text(parts: Iterable[Part]) -> str:
    """A file is read whole elsewhere, so only its ends are needed here."""
    return "".join(it.text or _as_text(it.raw and _ends(it.raw)) for it in parts)


def _ends(file: bytes) -> bytes:
    return file if len(file) <= 2 * OVERLAP else b"%b\n%b" % (file[:OVERLAP], file[-OVERLAP:])


def _as_text(file: bytes | None) -> str:
    return file.decode("ascii", "replace") if file else ""

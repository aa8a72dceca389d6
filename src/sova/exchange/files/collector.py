"""Gives a task's owner the files in an agent's reports in the form that they need, before any is committed.

A snapshot repeats what was said before, so the same part must become the same link each time, across restarts too.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace
from yarl import URL

from sova.directory.agent import Agent
from sova.directory.endpoint import Report
from sova.exchange.files import source
from sova.exchange.files.files import Files
from sova.exchange.files.links import Link, plain
from sova.exchange.files.porter import described, has_file, stored
from sova.exchange.run import Run
from sova.model import errors, json
from sova.model.call import Grant, Standing
from sova.model.content import Artifact, Message, Part, Role
from sova.model.files import LINK, FileHabits, FileNotKept
from sova.model.ids import digest
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Event, Note, Status, StatusUpdate, Task, Turn
from sova.net.asgi import STALL_TIMEOUT
from sova.net.client import EgressDenied, Route
from sova.store.files.index import FileRecord

log = logging.getLogger(__name__)

ATTEMPTS, PAUSE = 3, 0.25
_NO_HABITS = FileHabits()


def holders(report: Report | Event) -> Sequence[Artifact | Message]:
    """Of what the agent says. The caller's messages in a snapshot are never recorded."""
    if type(report) is ArtifactUpdate:
        return (report.artifact,)
    if type(report) is StatusUpdate:
        return (report.status.message,) if report.status.message else ()
    if type(report) is Task:
        said = [it for it in report.history if it.role is Role.AGENT] if report.history else ()
        return (*report.artifacts.values(), *said, *([report.status.message] if report.status.message else ()))
    return (report,) if type(report) is Message else report.history if type(report) is Note else ()


def holds_file(batch: list[Report]) -> bool:
    for report in batch:
        for holder in holders(report):
            if has_file(holder.parts):
                return True
    return False


def parts_in(events: Sequence[Event]) -> Iterator[Part]:
    return (part for event in events for holder in holders(event) for part in holder.parts)


async def last_word(files: Files, run: Run, agent: Agent, theirs: Task) -> Task:
    """What an agent answers to a cancellation, whose caller does not wait for a large file."""
    try:
        async with asyncio.timeout(agent.settings.timeouts.reconnect):
            await Collector(files, run, agent, run.turns()[-1][1]).collect([theirs])
    except (FileNotKept, TimeoutError):
        said = Part(f"Task {run.record.id} was canceled, and the files in its agent's last answer were not kept.")
        return Task(Status(State.CANCELED, Message(role=Role.AGENT, parts=[said])))
    return theirs


class Collector:
    def __init__(self, files: Files, run: Run, agent: Agent, turn: Turn) -> None:
        self._files, self._run, self._agent, self._turn = files, run, agent, turn
        self.before_fetch: Callable[[], Awaitable[None]] | None = None
        self._replica = agent.pool.replica(run.record.replica)
        habits = files.habits.get(turn.caller.name if turn.caller else "", _NO_HABITS)
        self._inlines = habits.links is False
        limits = habits.link_above, turn.link_above, agent.settings.files.link_above
        self._above = None if self._inlines else min(filter(None, limits), default=None)

    def _is_large(self, part: Part) -> bool:
        return part.raw is not None and self._above is not None and len(part.raw) > self._above

    async def collect(self, batch: list[Report]) -> None:
        """Changes the reports. It raises only AgentFaults, since the agent has had the message whatever goes wrong."""
        for report in batch:
            for holder in holders(report):
                if has_file(holder.parts):
                    holder.parts = [await self._patiently(it, holder.id, type(report) is Task) for it in holder.parts]

    async def _patiently(self, part: Part, holder: str, repeated: bool) -> Part:
        for left in reversed(range(ATTEMPTS)):
            try:
                return await self._part(part, holder, repeated)
            except errors.SovaError as error:
                passing = isinstance(error, errors.Unavailable | errors.OutcomeUnknown)
                if not (left and passing) or isinstance(error, EgressDenied):
                    if not self._may_pass(part):
                        raise FileNotKept(f"a file in the agent's answer could not be kept: {error}") from None
                    log.warning("a URL of the agent's in task %s was passed on: %s", self._run.record.id, error)
                    return part
            await asyncio.sleep(PAUSE)
        raise AssertionError

    def _may_pass(self, part: Part) -> bool:
        """A link to a Sova opens for no caller of another."""
        return self._agent.settings.files.fetch == "try" and part.url is not None and not LINK.fullmatch(part.url)

    async def _part(self, part: Part, holder: str, repeated: bool) -> Part:
        if self._is_large(part):
            return replace(part, raw=None, url=self._link((await stored(self._files, self._run, part)).id))
        if part.url is None:
            return part
        if link := self._files.links.read(part):
            return await self._own(part, link)
        found = await source.located(self._files, self._agent, self._replica, part.url)
        if found is None or self._came_from_caller(part.url) or (repeated and part.url in self._shown):
            return part
        origin = digest(self._run.record.id, "url", repr((holder, part.url))).hex()
        record = await self._files.made_from(origin) if repeated else None
        if record is None and self.before_fetch is not None:
            await self.before_fetch()
        return await self._given(part, record or await self._fetched(part, origin, *found))

    def _came_from_caller(self, url: str) -> bool:
        """Then it tells the caller nothing, and to fetch it would open any path of an echoing agent to callers."""
        return json.encode(url)[1:-1] in self._asked

    @cached_property
    def _asked(self) -> bytes:
        return json.encode([turn.request for _, turn in self._run.turns()])

    async def _own(self, part: Part, link: Link) -> Part:
        """No token is recorded, but one that the caller had been lent."""
        grant, owner = self._turn.caller and self._turn.caller.grant, self._run.record.owner
        record = await self._files.find(link.id)
        if record and record.owner != owner and record.owner == self._as_delegate():
            await self._files.index.change(
                record.id, now=self._files.index.now(), owner=owner, task_id=self._run.record.id
            )
        elif record is None or record.owner != owner:
            is_lent = grant and grant.task and self._files.links.task_of(link) == grant.task
            return part if is_lent else replace(part, url=self._link(link.id))
        return await self._given(part, record)

    def _as_delegate(self) -> str:
        """The owner that the agent is when it acts for this task's owner. It hands over a file by answering with it."""
        if (who := self._turn.caller) is None:
            return ""
        chain = [*(who.grant.chain if who.grant else ()), self._agent.name]
        return replace(who, grant=Grant(chain=chain)).caller(Standing.MEMBER, "").owner

    async def _fetched(self, part: Part, origin: str, url: URL, route: Route) -> FileRecord:
        files, task = self._files, self._run.record
        try:
            async with asyncio.timeout(max(self._turn.deadline - time.time(), STALL_TIMEOUT)):
                with await source.opened(files.client, url, route) as response:
                    served_as = response.headers.get("Content-Type", "")
                    source.require_file(served_as, announced=part.media_type + (part.filename or url.name))
                    media_type = part.media_type or served_as
                    draft = files.draft(task.owner, part.filename or url.name, media_type, task.id, origin)
                    return await files.keep(draft, source.chunks(response), response.length)
        except TimeoutError:
            raise errors.DeadlineExceeded("it stopped arriving, or the task's time ran out") from None

    async def _given(self, part: Part, record: FileRecord) -> Part:
        if self._files.forward and (url := await self._files.forward(record, self._turn)):
            return described(part, record, url=url)
        if self._inlines and record.size <= self._files.settings.max_inline:
            return described(part, record, raw=await self._files.content(record))
        return described(part, record, url=self._link(record.id))

    def _link(self, file_id: str) -> str:
        """As the task has it already, if it does: a later turn may have come by another of Sova's names."""
        return self._known.get(file_id) or plain(self._files.base_url(self._turn.host), file_id)

    @cached_property
    def _known(self) -> dict[str, str]:
        read = self._files.links.read
        return {link.id: url for url, part in self._shown.items() if (link := read(part)) and not link.token}

    @cached_property
    def _shown(self) -> dict[str, Part]:
        """By their URLs."""
        return {it.url: it for it in parts_in([entry.event for entry in self._run.log]) if it.url}

"""Gives an agent the files of a message in the form that it needs: links that it can fetch, or bytes."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from msgspec.structs import replace
from yarl import URL

from sova.directory.agent import Agent
from sova.directory.pool import Replica
from sova.exchange.files.files import Files, absent
from sova.exchange.files.links import UPLOAD, Link
from sova.exchange.run import Run
from sova.model.call import Caller, Grant
from sova.model.content import Part, Request
from sova.model.errors import CallerFault, InvalidParams, TooLarge
from sova.model.files import ANY_BYTES, StorageFull, in_words
from sova.model.ids import digest
from sova.model.round import Round
from sova.model.task import MAX_TASK_BYTES, Turn
from sova.net.address import is_loopback
from sova.store.files.index import FileRecord

UPLOAD_KEY = "sova.upload"
"""In a message's metadata."""
MAX_LINKS = 1_000
"""To Sova's own files, in one message. Each costs a read of the store."""


def has_file(parts: Iterable[Part]) -> bool:
    for part in parts:  # noqa: SIM110 - every call comes here, and a generator would cost it three times as much
        if part.text is None and (part.url is not None or part.raw is not None):
            return True
    return False


async def admit(files: Files, caller: Caller, request: Request, wait: float) -> None:
    """Refuses a message that links to a file which is not the caller's to give. It may `wait` in a mailbox."""
    links = [link for it in request.message.parts if (link := files.links.read(it))]
    if len(links) > MAX_LINKS:
        raise InvalidParams(f"a message may link to at most {MAX_LINKS:,} files")
    for link in dict.fromkeys(links):
        if (record := await reachable(files, link, caller.owner, caller.grant)) is None:
            raise InvalidParams(str(absent(link.id)))
        await files.prolong(record, wait)


async def reachable(files: Files, link: Link, owner: str, grant: Grant | None) -> FileRecord | None:
    """The owner's own file, or one that an agent was sent for the task on which it is calling onward."""
    record = await files.find(link.id)
    lent = grant is not None and grant.task and files.links.task_of(link) == grant.task
    return record if record and (record.owner == owner or lent) else None


async def contents(files: Files, owner: str, grant: Grant | None, parts: Iterable[Part]) -> list[bytes]:
    """For guards: the files that the parts link to, as far as they would have fitted in a task."""
    found, room = [], MAX_TASK_BYTES
    for link in dict.fromkeys(filter(None, map(files.links.read, parts))):
        if (record := await reachable(files, link, owner, grant)) and record.size <= room:
            room -= record.size
            found.append(await files.content(record))
    return found


async def stored(files: Files, run: Run, part: Part) -> FileRecord:
    """The part's bytes as a file, which is made once however often the task has them."""
    raw = part.raw or b""

    async def chunks() -> AsyncIterator[bytes]:
        yield raw

    names = run.record.id, "bytes", repr((part.filename, part.media_type))
    origin = (await asyncio.to_thread(digest, *names, content=raw)).hex()
    draft = files.draft(run.record.owner, part.filename, part.media_type, run.record.id, origin)
    return await files.made_from(origin) or await files.keep(draft, chunks(), len(raw))


def described(part: Part, record: FileRecord, *, url: str | None = None, raw: bytes | None = None) -> Part:
    """Where a protocol has no type for a link, the part has a vague one."""
    vague = part.media_type in ("", ANY_BYTES) or ("*" in part.media_type and record.media_type != ANY_BYTES)
    media_type = record.media_type if vague else part.media_type
    return replace(part, url=url, raw=raw, filename=part.filename or record.name, media_type=media_type)


class Porter:
    """For one send. It changes nothing that is in the task's log."""

    __slots__ = ("_agent", "_dialler", "_files", "_replica", "_room", "_run", "_turn")

    def __init__(self, files: Files, run: Run, agent: Agent, turn: Turn, replica: Replica) -> None:
        self._files, self._run, self._agent, self._turn, self._replica = files, run, agent, turn, replica
        self._room: int = files.settings.max_inline
        self._dialler = replica.endpoint.dialler

    def is_needed(self, request: Request) -> bool:
        return self._uploads() or has_file(request.message.parts)

    def _uploads(self) -> bool:
        """Sova cannot fetch from an agent that dials in, so uploading takes the place of that."""
        habits = self._agent.settings.files
        return habits.upload or (self._dialler is not None and self._dialler.moves_files and habits.fetch != "never")

    async def prepared(self, request: Request) -> Request:
        """Raises a CallerFault or Unavailable."""
        message = replace(request.message, parts=[await self._part(it) for it in request.message.parts])
        if self._uploads():
            message.metadata = {**(message.metadata or {}), UPLOAD_KEY: self._link(UPLOAD)}
        return replace(request, message=message)

    async def recalled(self, rounds: list[Round]) -> list[Round]:
        """Earlier turns, for an agent that is sent them again. The latest files have the first claim to go inline."""
        return [await self._round(it) for it in reversed(rounds)][::-1]

    async def _round(self, it: Round) -> Round:
        asked, said = it.request.message, it.status.message
        if not (has_file(asked.parts) or has_file(it.parts)):
            return it
        return replace(
            it,
            request=replace(it.request, message=replace(asked, parts=await self._earlier(asked.parts))),
            status=replace(it.status, message=said and replace(said, parts=await self._earlier(said.parts))),
            artifacts=[replace(each, parts=await self._earlier(each.parts)) for each in it.artifacts],
        )

    async def _earlier(self, parts: list[Part]) -> list[Part]:
        """A file that has expired, or no longer fits, must not end the conversation."""
        given = []
        for part in parts:
            try:
                given.append(await self._part(part))
            except CallerFault:
                given.append(Part(f"[The file {part.filename or 'that was here'} is no longer included.]"))
        return given

    async def _part(self, part: Part) -> Part:
        files, run, above = self._files, self._run, self._agent.settings.files.link_above
        if part.raw is not None and above and len(part.raw) > above and await self._fetches():
            try:
                return replace(part, raw=None, url=self._link((await stored(files, run, part)).id))
            except StorageFull as error:
                raise TooLarge(str(error)) from None
        if (link := files.links.read(part)) is None:
            return part
        record = await reachable(files, link, run.record.owner, self._turn.caller.grant if self._turn.caller else None)
        if record is None:
            raise InvalidParams(str(absent(link.id)))
        if await self._fetches(fits=record.size <= self._room):
            lender = None if record.owner == run.record.owner else files.links.task_of(link)
            return described(part, record, url=self._link(record.id, lender))
        if record.size > self._room:
            raise TooLarge(
                f"this agent is not sent links, and a message holds up to {in_words(files.settings.max_inline)} of "
                "files inline; if it can fetch from Sova, set its `files.links`, and `public_url`"
            )
        self._room -= record.size
        return described(part, record, raw=await files.content(record))

    async def _fetches(self, *, fits: bool = False) -> bool:
        if (links := self._agent.settings.files.links) is not None:
            return links
        if self._dialler is not None:  # Bytes need no second connection, and the agent behind it no way to Sova.
            return self._dialler.moves_files and not fits
        far = not is_loopback(URL(self._replica.url).host or "")
        if far and is_loopback(URL(self._base()).host or "") and not self._agent.settings.files.sova_url:
            return False
        return (await self._replica.endpoint.resolved()).takes_links

    def _link(self, file_id: str, task_id: str | None = None) -> str:
        return self._files.links.signed(self._base(), file_id, task_id or self._run.record.id)

    def _base(self) -> str:
        """Never from the caller's Host, or the caller could have the agent's token sent anywhere."""
        reached = self._dialler.sova_url if self._dialler else self._files.base_url("")
        return (self._agent.settings.files.sova_url or reached).rstrip("/")

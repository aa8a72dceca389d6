"""Serves `/files` to their owners, and to the agents that were sent a link with a token."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from sova.directory.roster import Roster
from sova.exchange.files.files import absent
from sova.exchange.files.links import UPLOAD, Link, plain
from sova.infrastructure.slices import COPIES, Slice
from sova.model import errors, json
from sova.model.call import Caller, Standing, principal_of
from sova.model.files import BLOCK, PATH
from sova.model.lifecycle import FINAL
from sova.net import compression, lane
from sova.net.asgi import BadCredential, HttpRequest
from sova.protocols.files import transfer, wire
from sova.protocols.site import Site
from sova.security import standing
from sova.store.files.index import FileRecord
from sova.telemetry import Access

MAX_TRANSFERS = 64
"""At once, for each caller. Each holds a file, a connection and a few blocks."""
PAGE = 1000
RECHECK = 2.0
"""Seconds between looks at whether a transfer's credential still holds."""
_OPERATIONS = {
    ("POST", False): "upload",
    ("PUT", False): "upload",
    ("GET", False): "list_files",
    ("GET", True): "download",
    ("HEAD", True): "download",
    ("DELETE", True): "remove_file",
}


@dataclass(slots=True)
class _Party:
    owner: str
    slice: Slice
    confirm: Callable[[], Awaitable[object]]
    caller: Caller | None = None
    """None for an agent with a token."""
    agent: str = ""
    task_id: str = ""
    checked_at: float = 0.0


class FileServer:
    def __init__(self, site: Site, roster: Roster) -> None:
        self._site, self._files, self._roster = site, site.exchange.depot.files, roster
        self._transfers: Counter[str] = Counter()

    async def serve(self, request: HttpRequest, path: str, access: Access) -> None:
        file_id, token = path.removeprefix(PATH).strip("/"), request.query().get("token")
        access.protocol, access.operation = "files", _OPERATIONS.get((request.method, bool(file_id)), "")
        if token is not None and access.operation in ("upload", "download"):
            party = await self._holder(request, Link(file_id or UPLOAD, token), access)
        else:
            caller = await self._site.identify(request, access)
            party = _Party(caller.owner, self._site.slices[caller.slice], request.check_credential, caller)
        if not access.operation:
            raise errors.UnknownMethod(f"upload with POST {PATH}, and use GET, HEAD or DELETE on a file's link")
        try:
            await party.slice.provide(principal_of(party.owner))
            party.slice.spend(principal_of(party.owner), now=time.monotonic())
            if party.caller:
                self._site.exchange.warden.conduct.require_free(party.caller, now=time.time())
            await getattr(self, f"_{access.operation}")(request, party, file_id)
        except (errors.Forbidden, errors.Unauthenticated, errors.NotFound) as refusal:
            self._site.audit.decided(False, party.owner, access.operation, party.agent, str(refusal), None)
            raise

    async def _holder(self, request: HttpRequest, link: Link, access: Access) -> _Party:
        """It goes in the slice of its task."""
        site = self._site
        try:
            party = await self._party_of(link)
        except BadCredential as refusal:
            site.audit.refused(str(refusal), access.client)
            await site.hold_back_stranger()
            raise
        access.caller, access.slice, access.agent, access.task = (
            party.owner,
            party.slice.name,
            party.agent,
            party.task_id,
        )
        lane.current.set(party.slice.lane)
        site.treat(request, party.slice)
        await self._take_turn(party)
        return party

    async def _party_of(self, link: Link) -> _Party:
        task_id = self._files.links.task_of(link)
        run = await self._site.exchange.run_of(task_id) if task_id else None
        agent = await self._roster.by_id(run.carrier_id) if run else None
        if run is None or agent is None or run.record.state in FINAL:
            raise BadCredential("that link's token is not valid, or has ended with its task")
        return _Party(run.record.owner, run.slice, partial(self._party_of, link), None, agent.name, run.record.id)

    async def _upload(self, request: HttpRequest, party: _Party, _: str) -> None:
        files, headers = self._files, request.headers
        if party.caller:
            self._require_uploader(party.caller)
        media_type = headers.get("content-type", "")
        if media_type.lower().startswith("multipart/form-data"):
            raise errors.ContentTypeNotSupported("send the file itself as the body, as `curl -T FILE` does, not a form")
        chunks = transfer.received(request, partial(self._pause, party))
        size = int(headers["content-length"]) if "content-length" in headers else None
        if compression.is_coded(coding := headers.get("content-encoding", "")):
            chunks, size = transfer.expanded(chunks, compression.Expander(coding)), None
        draft = files.draft(party.owner, request.query().get("name", ""), media_type, party.task_id)
        with self._transferring(party, files.place.memory):
            record = await files.keep(draft, chunks, size)
        self._note("upload", party, record)
        url = plain(self._site.base_url(headers), record.id)
        await request.respond(201, json.encode(wire.written(record, url)), headers=[(b"location", url.encode())])

    def _require_uploader(self, caller: Caller) -> None:
        if caller.standing is Standing.ANONYMOUS and not self._files.settings.anonymous:
            raise errors.Unauthenticated("uploading needs a key, unless the operator sets `files.anonymous`")
        permits = partial(self._site.exchange.warden.permits, caller)
        if caller.standing is Standing.STRANGER and not any(map(permits, self._roster)):
            raise errors.Forbidden("uploading is for callers that may call an agent")

    async def _download(self, request: HttpRequest, party: _Party, file_id: str) -> None:
        record = await self._files.owned(party.owner, file_id) if party.caller else await self._files.find(file_id)
        if record is None:
            raise absent(file_id)
        answer = wire.answer_to(request.headers, record)
        headers = wire.headers_of(record, answer)
        self._note("download", party, record)
        if request.method == "HEAD" or answer.start == answer.stop:
            await request.start(answer.status, headers)
            await request.write(b"", more=False)
            return
        with self._transferring(party, 2 * BLOCK):
            blocks = self._files.read(record, answer.start, answer.stop)
            await transfer.send(request, answer.status, headers, blocks, partial(self._pause, party))

    async def _remove_file(self, request: HttpRequest, party: _Party, file_id: str) -> None:
        record = await self._files.owned(party.owner, file_id)
        await self._files.remove(record)
        self._note("remove_file", party, record)
        await request.start(204, ())
        await request.write(b"", more=False)

    async def _list_files(self, request: HttpRequest, party: _Party, _: str) -> None:
        """Results are found through their tasks, so that one which a guard has blocked is not found at all."""
        assert party.caller is not None
        standing.require_own_files(party.caller)
        index, principal, now = self._files.index, principal_of(party.owner), time.time()
        cursor, base = request.query().get("cursor", ""), self._site.base_url(request.headers)
        if cursor and not (cursor.isascii() and cursor.isalnum()):
            raise errors.InvalidParams("`cursor` must be one that an earlier page gave")
        page = await index.uploads(party.owner, principal, before=cursor, limit=PAGE, now=now)
        listing = {
            "files": [wire.written(it, plain(base, it.id)) for it in page],
            "cursor": page[-1].id if len(page) == PAGE else None,
            "used": (await index.usage(principal, now=now)).size,
            "quota": int(self._files.settings.quota),
        }
        await request.respond(200, json.encode(listing))

    def _note(self, action: str, party: _Party, record: FileRecord) -> None:
        if self._site.audit.settings.allowed:
            reason = "the owner's" if party.caller else f"the token of task {party.task_id}"
            about = {"caller": party.owner, "agent": party.agent, "action": action, "reason": reason}
            self._site.audit.note("allowed", **about, file=record.id, size=record.size)

    @contextmanager
    def _transferring(self, party: _Party, memory: int) -> Iterator[None]:
        """Its buffers count as a task's bytes do, so lower slices run out of room first."""
        principal, slices = principal_of(party.owner), self._site.slices
        if self._transfers[principal] >= MAX_TRANSFERS:
            raise party.slice.refusal("queue", f"this caller has {MAX_TRANSFERS} files on their way already")
        party.slice.check_memory(memory // COPIES)
        party.checked_at = time.monotonic()
        self._transfers[principal] += 1
        slices.held += memory
        try:
            yield
        finally:
            slices.held -= memory
            self._transfers -= Counter([principal])

    async def _pause(self, party: _Party) -> None:
        with suppress(errors.Unavailable):  # What has begun is slowed, not refused.
            await self._take_turn(party)
            if (now := time.monotonic()) > party.checked_at + RECHECK:
                party.checked_at = now
                await party.confirm()

    async def _take_turn(self, party: _Party) -> None:
        if party.slice.level:
            await self._site.turnstile.enter(party.slice, principal_of(party.owner))

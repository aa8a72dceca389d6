"""For a connector, to which nobody could follow a link: large results go up to the Sova that it dials."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from yarl import URL

from sova.exchange.files.files import Files
from sova.exchange.files.links import plain
from sova.exchange.files.porter import UPLOAD_KEY
from sova.model import json
from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, TooLarge, Unavailable
from sova.model.files import BLOCK, PATH, Upload, in_words
from sova.model.task import Turn
from sova.net.asgi import STALL_TIMEOUT
from sova.net.client import Route
from sova.store.files.index import FileRecord

log = logging.getLogger(__name__)

MAX_INLINE = BLOCK
"""Of one file. Bytes hold up every other call on the socket."""
FIRST_PAUSE, MAX_PAUSE = 0.25, 15.0
_MAX_ANSWER, _PIECE = BLOCK, 128 * 1024


class Forwarder:
    def __init__(self, files: Files, url: str, route: Route) -> None:
        self._files, self._url, self._route = files, url, replace(route, attestation=dict)

    async def link(self, record: FileRecord, turn: Turn) -> str | None:
        """None for a file that goes as bytes. One that has gone up keeps its row, under the other Sova's id."""
        files = self._files
        if not files.links.is_own(record.id):
            return plain(self._url, record.id)
        # Only the token is taken, since a caller can write metadata too.
        token = str((turn.request.message.metadata or {}).get(UPLOAD_KEY, "")).partition("?token=")[2]
        if not token and record.size > files.settings.max_inline:
            raise TooLarge(
                f"it is over {in_words(files.settings.max_inline)}, so the agent needs `files.upload` at Sova"
            )
        if not token or record.size <= MAX_INLINE:
            return None
        await files.prolong(record, turn.deadline - time.time())
        file_id = await self._patiently(record, token, turn.deadline)
        await files.index.change(record.id, now=time.time(), id=file_id)
        await files.place.remove(record)
        return plain(self._url, file_id)

    async def _patiently(self, record: FileRecord, token: str, deadline: float) -> str:
        pause = FIRST_PAUSE
        while True:
            try:
                return await self._upload(record, token)
            except (Unavailable, OutcomeUnknown) as error:
                if time.time() > deadline:
                    raise
                if pause == FIRST_PAUSE:
                    log.warning("cannot upload a result of task %s: %s; trying again", record.task_id, error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE)

    async def _upload(self, record: FileRecord, token: str) -> str:
        url, headers = (
            URL(self._url + PATH).with_query(token=token, name=record.name),
            {"Content-Type": record.media_type},
        )
        try:
            async with asyncio.timeout(STALL_TIMEOUT) as stall:
                body = Upload(partial(self._pieces, record, stall), record.size)
                with await self._files.client.request("POST", url, self._route, headers, body) as response:
                    return _id_in(response.status, await response.read(_MAX_ANSWER))
        except TimeoutError:
            raise OutcomeUnknown("the link stands still") from None

    async def _pieces(self, record: FileRecord, stall: asyncio.Timeout) -> AsyncIterator[bytes]:
        async with aclosing(self._files.read(record, 0, record.size)) as blocks:
            async for block in blocks:
                for at in range(0, len(block), _PIECE):
                    if not stall.expired():
                        stall.reschedule(asyncio.get_running_loop().time() + STALL_TIMEOUT)
                    yield block[at : at + _PIECE]


def _id_in(status: int, answer: bytes) -> str:
    problem = f"Sova answers the upload with HTTP status {status}"
    if status in (429, 502, 503, 504):
        raise Unavailable(problem)
    with suppress(ValueError, LookupError, TypeError):
        body = json.decode_trusted(answer)
        if status == 201:
            return str(body["id"])
        problem = str(body["error"]["message"])
    raise InvalidAgentResponse(problem)

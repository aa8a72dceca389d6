"""Keeps files for their owners: within quotas, durably, and no longer than their retention."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.settings import AgentSettings
from sova.exchange.files.links import Links
from sova.exchange.files.settings import FilesSettings
from sova.model.call import principal_of
from sova.model.errors import InvalidRequest, NotFound, SovaError, StoreUnavailable, TooLarge
from sova.model.files import ANY_BYTES, BLOCK, FileHabits, OverQuota, StorageFull, in_words
from sova.model.task import Turn
from sova.net.client import Client, Route
from sova.store import Store
from sova.store.files.blocks import Blocks
from sova.store.files.folder import Folder
from sova.store.files.index import FileIndex, FileRecord, Limits, Usage
from sova.store.files.place import Chunks, Place

if TYPE_CHECKING:
    from sova.exchange.files.commons import Commons

Routes: TypeAlias = Callable[[URL, AgentSettings, Callable[[URL], bool]], Route]

LEASE, RENEW_EVERY = 300.0, 60.0
"""Seconds. An upload that stalls for one minute is given up, so one that is not renewed for five has no writer."""
SWEEP_INTERVAL, SWEEP_BATCH = 60.0, 500
STEP = 64 * BLOCK
"""The most room that is set aside ahead of a file of unknown size."""
MAX_NAME = 255
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}( ?;[ -+\--~]{0,100})?", re.ASCII)


class Files:
    def __init__(self, store: Store, folder: Folder, key: bytes, client: Client, routes: Routes) -> None:
        self.index, self.links, self.client, self.routes = FileIndex(store.database), Links(key), client, routes
        self.settings = FilesSettings()
        self.habits: Mapping[str, FileHabits] = {}
        """Of the callers that have any, by name."""
        self.base_url: Callable[[str], str]
        """Sova's address, for one who has reached it by this Host, or by none."""
        self.forward: Callable[[FileRecord, Turn], Awaitable[str | None]] | None = None
        """Gives a link to a result at another Sova, if it is to be had there."""
        self.place: Place = folder
        """For new files, but for those that must go to the store."""
        self._folder, self._blocks, self._catalog = folder, Blocks(store.database), store.catalog
        self._commons: Commons | None = None
        self._background, self._retention = Background(), 0.0

    async def load(self, cluster: Cluster) -> None:
        if cluster.shared:
            from sova.exchange.files.commons import Commons

            self._commons = Commons(self.index, self._folder, self._blocks, self._catalog, cluster, self._background)
            await self._commons.load()

    def configure(self, settings: FilesSettings, retention: float, habits: Mapping[str, FileHabits | None]) -> None:
        self.settings, self._retention = settings, settings.retention or retention
        self.habits = {name: it for name, it in habits.items() if it}
        self._folder.keep_free = settings.keep_free
        self.place = self._commons or self._folder
        if self._commons:
            self._commons.room = 0 if settings.s3 else settings.in_store
        if settings.s3:
            from sova.exchange.files.s3 import Bucket

            self.place = Bucket(settings.s3, self.client)

    def start(self) -> None:
        self._background.repeat(lambda: self.sweep(now=self.index.now()), every=SWEEP_INTERVAL)

    def draft(self, owner: str, name: str, media_type: str, task_id: str = "", origin: str = "") -> FileRecord:
        """The name and type are fit for a header. A part that links to the file keeps its own."""
        name = "".join(it if it.isprintable() else "_" for it in re.split(r"[/\\]", name)[-1][-MAX_NAME:])
        media_type = media_type.strip() if _MEDIA_TYPE.fullmatch(media_type.strip()) else ANY_BYTES
        return FileRecord(self.links.new_id(), owner, principal_of(owner), name, media_type, task_id, origin)

    async def keep(self, record: FileRecord, chunks: Chunks, size: int | None) -> FileRecord:
        """Returns once the file is durable. Nothing is left of one that fails, or that has not the `size` given."""
        commons = self._commons if self.place is self._commons else None
        place, now = self._blocks if commons and await commons.are_apart() else self.place, self.index.now()
        record.place, record.created_at, record.expires_at = place.name, now, now + LEASE
        await self._reserve(record, None, least=size or 0, wanted=BLOCK if size is None else size)
        try:
            await place.write(record, self._metered(record, chunks, size), partial(self._begun, record))
            record.ready, record.upload, record.expires_at = True, "", self.index.now() + self._retention
            await self._update(record, "ready", "upload", "size", "expires_at")
            if commons and place is commons and await commons.are_apart():  # A node has joined meanwhile.
                await commons.move(record)
        except BaseException:
            await self._background.shielded(self._discard(record, place))
            raise
        return record

    async def _discard(self, record: FileRecord, place: Place) -> None:
        """The bytes go even if the store cannot be written, since they may be what has filled its disk.

        The row is left for a sweep, because a write that was cut off may yet land.
        """
        with suppress(SovaError):
            await self.index.condemn(record.id)
        with suppress(SovaError):
            await place.remove(record)

    async def _metered(self, record: FileRecord, chunks: Chunks, size: int | None) -> Chunks:
        count = 0
        async for chunk in chunks:
            count += len(chunk)
            if count > record.size:
                await self._reserve(record, record.size, least=count, wanted=count + min(count, STEP))
            if (now := self.index.now()) > record.expires_at - LEASE + RENEW_EVERY:
                record.expires_at = now + LEASE
                await self._update(record, "expires_at")
            yield chunk
        if size not in (None, count):
            raise InvalidRequest(f"the file was said to have {size:,} bytes, and {count:,} came")
        record.size = count

    async def _reserve(self, record: FileRecord, held: int | None, *, least: int, wanted: int) -> None:
        settings = self.settings
        if least > settings.max_size:
            raise TooLarge(f"a file may have up to {in_words(settings.max_size)}; `files.max_size` sets that")
        asked, quota = replace(record, size=min(wanted, settings.max_size)), Usage(settings.quota, settings.max_files)
        limits = Limits(quota, settings.total, settings.in_store)
        if (room := await self.index.reserve(asked, held=held, least=least, limits=limits)) is not None:
            record.size = room
            return
        used = await self.index.usage(record.principal, now=self.index.now())
        if used.size - record.size + least <= quota.size and used.files < quota.files:
            if record.place == Blocks.name and await self.index.held_in(Blocks.name) + least > settings.in_store:
                raise StorageFull(
                    "Sova's nodes share no folder, and its store has no room for more files; "
                    "its operator can set `files.s3`, or raise `files.in_store`"
                )
            if settings.total:
                raise StorageFull("Sova has no room for more files; its operator can raise `files.total`")
        raise OverQuota(
            f"the caller may keep {in_words(quota.size)} in {quota.files:,} files, and has "
            f"{in_words(used.size - record.size)} in use; remove some with `sova files remove`"
        )

    async def _begun(self, record: FileRecord, upload: str) -> None:
        record.upload = upload
        await self._update(record, "upload")

    async def _update(self, record: FileRecord, *names: str) -> None:
        if not await self.index.change(record.id, now=self.index.now(), **{it: getattr(record, it) for it in names}):
            raise StoreUnavailable("the upload stood still for too long, and was removed; send it again")

    async def find(self, file_id: str) -> FileRecord | None:
        return await self.index.get(file_id, now=self.index.now())

    async def made_from(self, origin: str) -> FileRecord | None:
        return await self.index.latest_from(origin, now=self.index.now())

    async def owned(self, owner: str, file_id: str) -> FileRecord:
        """Another owner's looks absent."""
        if (record := await self.find(file_id)) is None or record.owner != owner:
            raise absent(file_id)
        return record

    async def prolong(self, record: FileRecord, wait: float) -> None:
        """Its retention begins again, after that wait."""
        now = self.index.now()
        if (until := now + wait + self._retention) > record.expires_at + min(RENEW_EVERY, self._retention / 10):
            await self.index.change(record.id, now=now, expires_at=until)

    def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        return self._place_of(record).read(record, start, stop)

    async def content(self, record: FileRecord) -> bytes:
        """For a file that is known to be small."""
        async with aclosing(self.read(record, 0, record.size)) as chunks:
            return b"".join([it async for it in chunks])

    def _place_of(self, record: FileRecord) -> Place:
        for place in (self.place, self._commons or self._folder, self._blocks):
            if place.name == record.place:
                return place
        raise StoreUnavailable("the file is in an S3 bucket, and `files.s3` no longer names one")

    async def remove(self, record: FileRecord, *, expired_by: float | None = None) -> None:
        """It is gone for callers at once. If its bytes cannot be removed now, a later sweep does that."""
        elsewhere = self._commons and await self._commons.is_elsewhere(record)
        if elsewhere and expired_by is not None:
            return
        if await self.index.condemn(record.id, expired_by=expired_by) and not elsewhere:
            with suppress(StoreUnavailable):
                await self._place_of(record).remove(record)
                await self.index.forget(record.id)

    async def sweep(self, *, now: float) -> None:
        """Removes the files that are past their retention, and uploads that nobody is writing."""
        last = ""
        while expired := await self.index.expired(now=now, after=last, limit=SWEEP_BATCH):
            for record in expired:
                await self.remove(record, expired_by=now)
            last = expired[-1].id

    async def close(self) -> None:
        await self._background.close()
        await self._folder.close()


def absent(file_id: str) -> NotFound:
    return NotFound(f"there is no file {file_id[:100]!r}; it may have expired, so upload it again")

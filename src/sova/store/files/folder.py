"""Files in the data folder. All that touches the disk runs on threads of its own, so name look-ups never wait on it."""

import asyncio
import errno
import logging
import os
import shutil
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from sova.model.errors import StoreUnavailable
from sova.model.files import BLOCK, StorageFull
from sova.store.files.index import FileRecord
from sova.store.files.place import Chunks, blocks

T = TypeVar("T")
log = logging.getLogger(__name__)

THREADS = 8
SYNC_EVERY = 32 * BLOCK
"""Gigabytes that were all synced at the end would hold up the store's own commits for seconds."""
STALE = 3600.0
"""Seconds after which the signature of a node that is no member is removed. One that has just joined may be unknown."""


class Folder:
    name = "folder"
    memory = 3 * BLOCK

    def __init__(self, path: Path) -> None:
        self.keep_free = 0
        """Bytes of the disk that no file may take, so that tasks can still be stored."""
        self._path, self._signatures, self._signed = path, path / ".nodes", ""
        self._threads = ThreadPoolExecutor(THREADS, "sova-files")

    async def write(self, record: FileRecord, chunks: Chunks, begun: Callable[[str], Awaitable[None]]) -> None:
        file = await self._run(self._create, record)
        try:
            async for block in blocks(chunks, BLOCK):
                await self._run(self._append, file, block)
            await self._run(self._sync, file)
        finally:
            self._threads.submit(file.close)  # The file's own lock makes it wait for a write that was abandoned.

    def _make(self) -> None:
        if not self._path.is_dir():
            self._path.mkdir(mode=0o700, exist_ok=True)
            sync_folder(self._path.parent)

    def _create(self, record: FileRecord) -> BinaryIO:
        self._make()
        self._require_room(record.size)
        return open(self._path / record.id, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))

    def _append(self, file: BinaryIO, block: bytes) -> None:
        self._require_room(len(block))
        file.write(block)
        if not file.tell() % SYNC_EVERY:
            os.fsync(file.fileno())

    def _sync(self, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        sync_folder(self._path)

    def _require_room(self, size: int) -> None:
        if shutil.disk_usage(self._path).free < size + self.keep_free:
            raise OSError(errno.ENOSPC, "less than `files.keep_free` would be left")

    async def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        with await self._run(self._open, record, start) as file:
            while start < stop:
                if not (block := await self._run(file.read, min(BLOCK, stop - start))):
                    raise StoreUnavailable("the file has been cut short in the data folder")
                start += len(block)
                yield block

    def _open(self, record: FileRecord, start: int) -> BinaryIO:
        file = (self._path / record.id).open("rb")
        file.seek(start)
        return file

    async def has(self, record: FileRecord) -> bool:
        return await self._run((self._path / record.id).exists)

    async def sign(self, node: str, members: Collection[str]) -> None:
        """Shows the nodes that share this folder that this one does."""
        self._signed = node
        await self._run(self._sign, node, members)

    def _sign(self, node: str, members: Collection[str]) -> None:
        self._make()
        self._signatures.mkdir(mode=0o700, exist_ok=True)
        (self._signatures / node).touch()
        for it in self._signatures.iterdir():
            with suppress(FileNotFoundError):
                if it.name not in members and it.stat().st_mtime < time.time() - STALE:
                    it.unlink()

    async def signatures(self) -> set[str]:
        return set(await self._run(os.listdir, self._signatures))

    async def remove(self, record: FileRecord) -> None:
        await self._run(self._unlink, record)

    def _unlink(self, record: FileRecord) -> None:
        with suppress(FileNotFoundError):
            (self._path / record.id).unlink()

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        except OSError as error:
            log.warning("cannot use %s: %s", self._path, error.strerror)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StorageFull("Sova's disk has no room for the file; its operator must free some") from None
            raise StoreUnavailable(f"Sova's folder of files cannot be used: {error.strerror}") from None

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        if self._signed:
            with suppress(OSError):  # Others have signed too.
                (self._signatures / self._signed).unlink()
                self._signatures.rmdir()


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

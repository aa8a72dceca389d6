"""A job that is run again for as long as there is cause, and never overlaps itself."""

import asyncio
import logging

from sova.background import Background
from sova.cluster.cluster import Job
from sova.model.errors import StoreUnavailable

log = logging.getLogger(__name__)


class Chore:
    def __init__(self, job: Job, background: Background, *, retry: float, rest: float = 0.0) -> None:
        """`retry` is the seconds to wait after a failure, and `rest` after a success."""
        self._job, self._background, self._retry, self._rest = job, background, retry, rest
        self._due: asyncio.Event | None = None
        self._latest: asyncio.Event | None = None
        self._running = self._failing = False

    def poke(self) -> None:
        if self._due is None:
            self._due = self._latest = asyncio.Event()
        if not self._running:
            self._running = True
            self._background.spawn(self._run())

    async def tried(self) -> None:
        """Returns once a run that began after the last poke has ended, well or not."""
        if self._latest is not None:
            await self._latest.wait()

    async def _run(self) -> None:
        try:
            while (ended := self._due) is not None:
                self._due = None
                try:
                    if not await self._attempt():
                        self.poke()
                finally:
                    ended.set()
                await asyncio.sleep(self._retry if self._failing else self._rest)
        finally:
            if self._due is not None:
                self._due.set()
            self._running, self._due = False, None

    async def _attempt(self) -> bool:
        failed_before, self._failing = self._failing, True
        try:
            await self._job()
        except StoreUnavailable:
            return False  # The store reports that itself, once.
        except Exception:
            if not failed_before:
                log.exception("a job of the cluster failed, and will be run again")
            return False
        self._failing = False
        return True

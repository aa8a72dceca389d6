"""What the ACP and AConP agents let a test see and do."""

import asyncio
import contextlib

from tests.peers.behaviour import wait


class Journal:
    def __init__(self):
        self.runs, self._working = [], {}

    @contextlib.contextmanager
    def working_on(self, text):
        """Gives a sleep that a release ends."""
        released = asyncio.Event()
        self._working[released] = text
        try:
            yield lambda seconds: wait(released, float(seconds))
        finally:
            del self._working[released]

    def serve(self, app):
        @app.get("/control/journal")
        async def journal():
            return {"runs": self.runs, "working": list(self._working.values())}

        @app.post("/control/release")
        async def release():
            for it in self._working:
                it.set()

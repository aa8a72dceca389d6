"""What the ACP and AConP agents let a test see and do."""

import asyncio

from tests.peers.behaviour import wait


class Journal:
    def __init__(self):
        self.runs, self._working = [], {}

    async def work(self, text, seconds, session=None):
        """A release ends it early."""
        released = asyncio.Event()
        self._working[released] = text, session
        try:
            await wait(released, float(seconds))
        finally:
            del self._working[released]

    def end(self, session):
        for released, (_, its) in self._working.items():
            if its == session:
                released.set()

    def serve(self, app):
        @app.get("/control/journal")
        async def journal():
            return {"runs": self.runs, "working": [text for text, _ in self._working.values()]}

        @app.post("/control/release")
        async def release():
            for it in self._working:
                it.set()

"""The research community's callers. Each pauses between its calls, but for the time from SIGUSR1 to SIGUSR2.

Usage: researchers.py SOVA_URL, with their keys in RESEARCH_KEYS. Each line that it prints is a list of the calls that
have ended since the last, as [role, seconds], with null for the seconds of one that did not complete.
"""

import asyncio
import itertools
import os
import random
import signal
import sys
from contextlib import suppress
from time import perf_counter

import uvloop
from yarl import URL

from sova.model import json
from sova.model.errors import SovaError
from sova.model.ids import new_id
from sova.net.client import Client, Route

QUESTIONS = {
    "crc.analyst": {"readings": [11.2, 14.9, 9.3, 12.6]},
    "crc.critic": {"count": 4, "mean": 12.0},
    "crc.maps": {"skill": "traffic", "arguments": {"road": "bridge"}},
}
LONGEST_PAUSE, AFTER_REFUSAL, REPORT_INTERVAL = 10.0, 0.5, 0.25
MAX_ANSWER = 1 << 20
_HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0"}


class Researchers:
    def __init__(self, url: str) -> None:
        self.flooding = asyncio.Event()
        self.ended: list[tuple[str, float | None]] = []
        self._url, self._client = URL(url), Client()

    async def keep_asking(self, key: str, role: str) -> None:
        url = self._url / "agents" / role / "message:send"
        route = Route(lambda it: it == url, {"Authorization": f"Bearer {key}"})
        while True:
            if not self.flooding.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.flooding.wait(), random.uniform(0, LONGEST_PAUSE))
            began = perf_counter()
            if await self._ask(url, route, QUESTIONS[role]):
                self.ended.append((role, perf_counter() - began))
            else:
                self.ended.append((role, None))
                await asyncio.sleep(AFTER_REFUSAL)

    async def _ask(self, url: URL, route: Route, question: object) -> bool:
        """A blocking A2A call. It costs a third of what `sova.AsyncClient` does, which leaves the CPU to Sova."""
        body = json.encode({"message": {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"data": question}]}})
        try:
            with await self._client.request("POST", url, route, _HEADERS, body) as response:
                answer = json.decode_trusted(await response.read(MAX_ANSWER))
        except SovaError:
            return False
        return "task" in answer and answer["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


async def main(url: str) -> None:
    researchers, loop = Researchers(url), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGUSR1, researchers.flooding.set)
    loop.add_signal_handler(signal.SIGUSR2, researchers.flooding.clear)
    async with asyncio.TaskGroup() as callers:
        for key, role in zip(os.environ["RESEARCH_KEYS"].split(), itertools.cycle(QUESTIONS)):
            callers.create_task(researchers.keep_asking(key, role))
        while True:
            print(json.encode(researchers.ended).decode(), flush=True)
            researchers.ended.clear()
            await asyncio.sleep(REPORT_INTERVAL)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))

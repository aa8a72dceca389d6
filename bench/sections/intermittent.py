"""What becomes of messages to an agent that is offline half the time, while its link breaks and Sova is killed.

The agent is a Python function behind the real `sova connect`, and writes down each message that it runs. A test can
call `trial` and assert that the tally has no `violations`.
"""

import asyncio
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from time import perf_counter

from bench import Failure, report, servers
from bench.cable import Cable
from bench.callers import AGENT, KEY, Address
from bench.calls import UNFINISHED, Call, Script
from bench.connection import Disconnected
from bench.load import PATIENCE_SECONDS, connect, together
from bench.options import Options
from bench.process import Server
from bench.replies import Task

SEED = 1
SENDERS = 16
MESSAGES_A_SECOND = 100
SPELL_SECONDS = 4.0
"""The mean time for which the agent is online."""
POLL_SECONDS = 0.05
DEVICE_KEY = "a-key-for-the-benchmark-device"
APP = """
import asyncio, os, sova

journal = os.open({journal!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

@sova.agent
async def echo(text: str) -> str:
    os.write(journal, text.encode() + b"\\n")
    await asyncio.sleep(0.05)
    return text
"""


@dataclass(slots=True)
class Tally:
    messages: int
    cuts: int = 0
    kills: int = 0
    restarts: int = 0
    offline: float = 0
    """The share of the time during which the agent ran no message."""
    lost: int = 0
    ran_twice: int = 0
    unknown: int = 0
    unfinished: int = 0
    otherwise_failed: int = 0

    @property
    def violations(self) -> list[str]:
        return [f"{label}: {getattr(self, name)}" for name, label in MUST_BE_ZERO.items() if getattr(self, name)]


MUST_BE_ZERO = {
    "lost": "Lost: unreadable, or never run",
    "ran_twice": "Run twice",
    "unknown": "Of unknown outcome",
    "unfinished": "Unfinished",
    "otherwise_failed": "Failed in another way, or with a wrong result",
}
LABELS = {
    "messages": "Messages",
    "cuts": "Link cuts",
    "kills": "Kills of Sova",
    "restarts": "Restarts of the connector",
}


async def run(options: Options) -> None:
    report.heading(
        "An intermittent agent",
        f"{MESSAGES_A_SECOND} messages a second to an agent with `offline: queue`, behind `sova connect` and a proxy "
        f"that is unplugged to keep it offline half the time. Spells online average {SPELL_SECONDS:g} s, and end "
        f"in mid-traffic with a cut, `kill -9` of Sova or SIGTERM of the connector. The schedule's seed is {SEED}.",
    )
    tally = await trial(options.folder, options.messages)
    rows = [[label, f"{getattr(tally, name):,}", ""] for name, label in LABELS.items()]
    rows += [["Time offline", f"{tally.offline:.0%}", ""]]
    rows += [[label, f"{getattr(tally, name):,}", "0"] for name, label in MUST_BE_ZERO.items()]
    report.table(["Count", "", "Must be"], rows)
    if tally.violations:
        raise Failure("; ".join(tally.violations))


class _Connector(Server):
    async def _await_ready(self) -> None:
        """It serves nothing to ask."""


async def trial(folder: Path, messages: int, *, spell: float = SPELL_SECONDS, rate: int = MESSAGES_A_SECOND) -> Tally:
    """Messages go on until each kind of fault has struck, however few they are."""
    journal, app = folder / "runs", folder / "app.py"
    app.write_text(APP.format(journal=str(journal)))
    config = {
        "agents": {AGENT: {"dial_in": "device", "offline": "queue"}},
        "callers": {"bench": {"key": KEY}, "device": {"key": DEVICE_KEY, "allow": []}},
    }
    sova, tally = servers.sova(folder, servers.upstream(folder), config=config), Tally(messages)
    async with sova, Cable(sova.address.port) as cable:
        command = [Path(sys.executable).with_name("sova"), "connect", app, "--name", AGENT, "--url", cable.url]
        command += ["--key", DEVICE_KEY, "--folder", folder / "connector"]
        async with _Connector(command, port=0, log=folder / "connector.log") as connector:
            tasks: dict[int, Task | None] = {}
            weather = _Weather(sova, connector, cable, journal, tally, random.Random(SEED), spell)
            sending = asyncio.ensure_future(_send_all(sova.address, tasks, weather.numbers(messages), rate))
            await together([sending, weather.last(until=sending.done)], within=messages + PATIENCE_SECONDS)
            await _read_back(sova.address, tasks)
    runs, tally.messages = Counter(journal.read_text().splitlines()), len(tasks)
    tally.ran_twice = sum(it > 1 for it in runs.values())
    for number, task in tasks.items():
        ran = _call(number).text in runs
        if task is None or (task.answers(_call(number)) and not ran):
            tally.lost += 1
        elif task.state in UNFINISHED:
            tally.unfinished += 1
        elif task.reason in ("OUTCOME_UNKNOWN", "AGENT_LOST"):
            tally.unknown += 1
        elif not task.answers(_call(number)):
            tally.otherwise_failed += 1
            tally.lost += not ran
    return tally


@dataclass(slots=True)
class _Weather:
    sova: Server
    connector: Server
    cable: Cable
    journal: Path
    tally: Tally
    chance: random.Random
    spell: float

    def numbers(self, least: int) -> Iterator[int]:
        number, tally = 0, self.tally
        while number < least or not (tally.cuts and tally.kills and tally.restarts):
            yield (number := number + 1)

    async def last(self, until: Callable[[], bool]) -> None:
        faults = [self._cut, self._kill, self._restart]
        began, online = perf_counter(), 0.0
        while not until():
            faults = faults or self.chance.sample([self._cut] * 6 + [self._kill] * 2 + [self._restart], 9)
            ran = self._ran()
            while self._ran() == ran and not until():
                await asyncio.sleep(POLL_SECONDS / 10)
            await asyncio.sleep(spell := self.chance.expovariate(1 / self.spell))
            online += spell
            await faults.pop(0)()
            self.cable.unplug()
            # Restarts and the connector's backoff keep it offline too.
            await asyncio.sleep(2 * online - (perf_counter() - began))
            self.cable.plugged = True
        self.tally.offline = 1 - online / (perf_counter() - began)

    def _ran(self) -> int:
        return self.journal.stat().st_size if self.journal.exists() else 0

    async def _cut(self) -> None:
        """What is sent just before a link breaks is lost on the way."""
        self.cable.stall()
        await asyncio.sleep(0.1)
        self.tally.cuts += 1

    async def _kill(self) -> None:
        await self.sova.stop(Signals.SIGKILL, within=PATIENCE_SECONDS)
        await self.sova.__aenter__()
        self.tally.kills += 1

    async def _restart(self) -> None:
        await self.connector.stop(Signals.SIGTERM, within=PATIENCE_SECONDS)
        await self.connector.__aenter__()
        self.tally.restarts += 1


def _call(number: int) -> Call:
    return Call(f"message-{number}", Script(echo=True), return_immediately=True)


async def _send_all(address: Address, tasks: dict[int, Task | None], numbers: Iterator[int], rate: int) -> None:
    """A send that goes unanswered is repeated under its message id, as a caller would."""

    async def keep_sending() -> None:
        number: int | None = next(numbers, None)
        while number is not None:
            with suppress(Disconnected):
                async with AsyncExitStack() as stack:
                    caller = await connect(stack, address)
                    while number is not None:
                        tasks[number], took = await caller.send(_call(number), f"m{number}")
                        number = next(numbers, None)
                        await asyncio.sleep(SENDERS / rate - took)
            await asyncio.sleep(POLL_SECONDS)

    await asyncio.gather(*(keep_sending() for _ in range(SENDERS)))


async def _read_back(address: Address, tasks: dict[int, Task | None]) -> None:
    gives_up_at = perf_counter() + PATIENCE_SECONDS
    async with AsyncExitStack() as stack:
        caller = await connect(stack, address)
        for number, sent in tasks.items():
            try:
                while (task := await caller.get(sent.id)).state in UNFINISHED and perf_counter() < gives_up_at:
                    await asyncio.sleep(POLL_SECONDS)
                tasks[number] = task
            except Disconnected:
                raise
            except Failure:
                tasks[number] = None  # Sova answered, but with no task.

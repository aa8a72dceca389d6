"""What becomes of tasks when Sova is killed, or told to stop, under load.

Quick blocking calls and a steady flow of slow tasks run until the signal. Sova then restarts on the same
data, each unanswered send is retried with its messageId, and every task is read back. The upstream, which
stays up throughout, counts how often each message ran. A test can call `trial` and assert that the tally
has no `violations`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals
from time import perf_counter
from uuid import uuid4

import msgspec

from bench import Failure, report, servers
from bench.callers import Address, JsonRpcCaller
from bench.calls import COMPLETED, UNFINISHED, WORKING, Call, Script
from bench.connection import Disconnected, fetch
from bench.load import CONNECTIONS, MAX_CALLS, PATIENCE_SECONDS, connect, together
from bench.options import Options
from bench.process import Server
from bench.replies import Task

QUICK = Call(script=Script(remember=True))
SLOW_TASK_EVERY_SECONDS = 0.05  # At 30 s each, 600 at once: within an agent's default 1,024 seats.
OVERLAP_SECONDS = 1  # The load outlasts the signal by this much, so that calls arrive during a drain.
RECOVERY_SECONDS = 30  # How long past its own length a task may take to finish after the restart.
POLL_SECONDS = 0.2


@dataclass(slots=True)
class Send:
    """One message, and what its caller has been told."""

    call: Call
    message_id: str = field(default_factory=lambda: str(uuid4()))
    before: Task | None = None  # The last word before the restart; none if the send went unanswered.
    after: Task | None = None  # The last word after it; none if the task cannot be read.


@dataclass(frozen=True, slots=True)
class Tally:
    signal: Signals
    acknowledged: int
    retried: int
    slow_working: int
    outcome_unknown: int
    unreadable: int
    retries_refused: int
    results_changed: int
    slow_incomplete: int
    ran_twice: int
    otherwise_incomplete: int

    @property
    def violations(self) -> list[str]:
        """The promises that were broken. Only a kill may leave an outcome unknown."""
        must_be_zero = [*MUST_BE_ZERO, *([] if self.signal is Signals.SIGKILL else ["outcome_unknown"])]
        return [f"{LABELS[name]}: {getattr(self, name)}" for name in must_be_zero if getattr(self, name)]


MUST_BE_ZERO = {
    "unreadable": "Acknowledged tasks that are unreadable",
    "retries_refused": "Retries that gave no readable task",
    "results_changed": "Completed tasks that then changed",
    "slow_incomplete": "Slow tasks shown as working that did not complete",
    "ran_twice": "Messages that ran twice",
    "otherwise_incomplete": "Tasks that failed in another way, or never finished",
}
LABELS = {
    "acknowledged": "Tasks acknowledged before the restart",
    "slow_working": "Slow tasks shown as working",
    "retried": "Unanswered sends, retried",
    "outcome_unknown": "Tasks that ended with outcome unknown",
    **MUST_BE_ZERO,
}


async def run(options: Options) -> None:
    report.heading(
        "Crash and drain",
        f"{CONNECTIONS} connections of blocking calls, and {1 / SLOW_TASK_EVERY_SECONDS:g} tasks a second "
        f"that take {options.task_seconds:g} s each. The signal comes after {options.seconds:g} s. Sova "
        "restarts on the same data, and unanswered sends are retried with the same `messageId`.",
    )
    tallies = []
    for signal in Signals.SIGKILL, Signals.SIGTERM:
        folder = options.folder / signal.name
        folder.mkdir()
        tally = await trial(folder, signal, load_seconds=options.seconds, task_seconds=options.task_seconds)
        tallies.append(tally)
    musts = dict.fromkeys(MUST_BE_ZERO, "0") | {"outcome_unknown": "0 after SIGTERM"}
    report.table(
        ["Count", *(tally.signal.name for tally in tallies), "Must be"],
        (
            [label, *(f"{getattr(tally, name):,}" for tally in tallies), musts.get(name, "")]
            for name, label in LABELS.items()
        ),
    )
    if broken := [f"{tally.signal.name}: {violation}" for tally in tallies for violation in tally.violations]:
        raise Failure("; ".join(broken))


async def trial(folder: Path, signal: Signals, *, load_seconds: float, task_seconds: float) -> Tally:
    """Stop and restart one Sova, whose data and logs go in `folder`."""
    slow = Call(script=Script(seconds=task_seconds), return_immediately=True)
    async with servers.upstream(folder) as agent:
        sova = servers.sova(folder, agent)
        async with sova:
            sends = await _load_until_stopped(sova, signal, slow, load_seconds)
        async with sova:
            await _read_back(sova.address, sends, within=task_seconds + RECOVERY_SECONDS)
        runs = msgspec.json.decode((await fetch(agent.address.port, "GET", "/runs")).body)
    tally = _tally(signal, sends, runs)
    if not tally.slow_working:
        raise Failure("no slow task was shown as working before the signal, so the trial proves nothing")
    return tally


async def _load_until_stopped(sova: Server, signal: Signals, slow: Call, seconds: float) -> list[Send]:
    sends: list[Send] = []
    signalled = False
    ends_at = perf_counter() + seconds + OVERLAP_SECONDS

    async def quick_call(caller: JsonRpcCaller) -> None:
        sends.append(send := Send(QUICK))
        send.before, _ = await caller.send(QUICK, send.message_id)

    async def slow_task(caller: JsonRpcCaller) -> None:
        sends.append(send := Send(slow))
        send.before, _ = await caller.send(slow, send.message_id)
        await asyncio.sleep(SLOW_TASK_EVERY_SECONDS)
        send.before = await caller.get(send.before.id)  # The first answer may say only "submitted".

    async def repeat(step: Callable[[JsonRpcCaller], Awaitable[None]], caller: JsonRpcCaller) -> None:
        try:
            while perf_counter() < ends_at and len(sends) < MAX_CALLS:
                await step(caller)
        except Failure:
            if not signalled:  # After the signal, a refusal is as good as silence: the send is retried.
                raise

    async def stop() -> None:
        nonlocal signalled
        await asyncio.sleep(seconds)
        signalled = True
        await sova.stop(signal, within=PATIENCE_SECONDS)

    async with AsyncExitStack() as stack:
        steps = [slow_task] + [quick_call] * CONNECTIONS
        callers = [await connect(stack, sova.address) for _ in steps]
        await together([stop(), *map(repeat, steps, callers)], within=seconds + 2 * PATIENCE_SECONDS)
    return sends


async def _read_back(address: Address, sends: list[Send], *, within: float) -> None:
    """Retry what went unanswered, then follow every task to its end."""
    gives_up_at = perf_counter() + within
    # Retries first, while Sova is still recovering, as a real caller's would be.
    waiting = iter(sorted(sends, key=lambda send: send.before is not None))

    async def follow(caller: JsonRpcCaller, send: Send) -> Task:
        known = send.before or (await caller.send(send.call, send.message_id))[0]
        while (task := await caller.get(known.id)).state in UNFINISHED and perf_counter() < gives_up_at:
            await asyncio.sleep(POLL_SECONDS)
        return task

    async def keep_following(caller: JsonRpcCaller) -> None:
        for send in waiting:
            try:
                send.after = await follow(caller, send)
            except Disconnected:
                raise
            except Failure:
                continue  # Sova answered, but with no task, which the tally counts.

    async with AsyncExitStack() as stack:
        callers = [await connect(stack, address) for _ in range(CONNECTIONS)]
        await together(map(keep_following, callers), within=within + PATIENCE_SECONDS)


def _tally(signal: Signals, sends: list[Send], runs: dict[str, int]) -> Tally:
    acknowledged = [send for send in sends if send.before]
    retried = [send for send in sends if not send.before]
    completed = [send for send in acknowledged if send.before.state == COMPLETED]
    working = [send for send in acknowledged if send.before.state == WORKING]
    incomplete = [send.after for send in sends if send.after and not send.after.answers(send.call)]
    unknown = sum(task.state == "TASK_STATE_FAILED" and task.reason == "OUTCOME_UNKNOWN" for task in incomplete)
    return Tally(
        signal=signal,
        acknowledged=len(acknowledged),
        retried=len(retried),
        slow_working=sum(send.call is not QUICK for send in working),
        outcome_unknown=unknown,
        unreadable=sum(not send.after for send in acknowledged),
        retries_refused=sum(not send.after for send in retried),
        results_changed=sum(send.after not in (None, send.before) for send in completed),
        slow_incomplete=sum(not (send.after and send.after.answers(send.call)) for send in working),
        ran_twice=sum(count > 1 for count in runs.values()),
        otherwise_incomplete=len(incomplete) - unknown,
    )

"""What a full mailbox costs while it waits, and how soon it is delivered."""

import asyncio
from contextlib import AsyncExitStack
from signal import Signals
from time import perf_counter

from bench import Failure, report, servers, usage
from bench.callers import Address
from bench.calls import UNFINISHED, Call, Script
from bench.load import CONNECTIONS, PATIENCE_SECONDS, connect, together
from bench.options import Options
from bench.replies import Task

CALL = Call(script=Script())
TIMES_THE_MESSAGES = 10
POLL_SECONDS = 0.02


async def run(options: Options) -> None:
    count = TIMES_THE_MESSAGES * options.messages
    report.heading(
        "A mailbox's backlog",
        f"{count:,} blocking calls on {CONNECTIONS} connections, to an agent with `offline: queue` that is not "
        f"running. Sova is then killed and restarted, is left alone for {options.seconds:g} s, and the agent starts.",
    )
    agent = servers.upstream(options.folder)
    sova = servers.sova(options.folder, agent, offline="queue", mailbox={"messages": count})
    async with sova:
        empty, began = usage.resident_bytes(sova.pid), perf_counter()
        tasks = await _fill(sova.address, count)
        filling = perf_counter() - began
        await sova.stop(Signals.SIGKILL, within=PATIENCE_SECONDS)
    began = perf_counter()
    async with sova, AsyncExitStack() as stack:
        starting, full, cpu = perf_counter() - began, usage.resident_bytes(sova.pid), usage.cpu_seconds(sova.pid)
        await asyncio.sleep(options.seconds)
        idle = (usage.cpu_seconds(sova.pid) - cpu) / options.seconds
        await stack.enter_async_context(agent)
        began, ended = perf_counter(), []
        for task in tasks[0], tasks[-1]:
            await asyncio.wait_for(_await_end(sova.address, task), PATIENCE_SECONDS + count / 20)
            ended.append(perf_counter() - began)
    figures = {
        "Messages taken in a second": count / filling,
        "Memory for each, after the restart, bytes": (full - empty) / count,
        "Restart, s": starting,
        "CPU while they wait, % of a core": 100 * idle,
        "From the agent's start to the first result, s": ended[0],
        "Messages delivered a second": count / ended[1],
    }
    report.table(["Figure", ""], ([label, report.number(it)] for label, it in figures.items()))


async def _fill(address: Address, count: int) -> list[Task]:
    tasks: list[Task] = []
    numbers = iter(range(count))

    async def keep_sending() -> None:
        async with AsyncExitStack() as stack:
            caller = await connect(stack, address)
            for number in numbers:
                tasks.append((await caller.send(CALL, f"m{number}"))[0])

    await together([keep_sending() for _ in range(CONNECTIONS)], within=PATIENCE_SECONDS + count / 20)
    return tasks


async def _await_end(address: Address, sent: Task) -> None:
    async with AsyncExitStack() as stack:
        caller = await connect(stack, address)
        while (task := await caller.get(sent.id)).state in UNFINISHED:
            await asyncio.sleep(POLL_SECONDS)
    if not task.answers(CALL):
        raise Failure(f"a message from the mailbox ended as {task.state}")

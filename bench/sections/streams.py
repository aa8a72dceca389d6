"""The memory that Sova holds for a stream that is open and silent."""

import asyncio
import resource
from contextlib import AsyncExitStack
from uuid import uuid4

from bench import Failure, report, servers
from bench.callers import JsonRpcCaller
from bench.calls import MODES, WORKING, Call, Script
from bench.connection import fetch
from bench.load import CONNECTIONS, WARM_UP_SECONDS, Load, connect, together
from bench.options import Options
from bench.process import POLL_SECONDS, Server
from bench.usage import resident_bytes

MOST_KB = 60
SEATS = 10_000
SPARE_FILES = 512  # For logs, the database and pooled connections.
HELD = Call(script=Script(seconds=3600), stream=True)


async def run(options: Options) -> None:
    report.heading(
        "Open streams",
        "Resident memory with streams held open from caller to agent, less that of a warm Sova with none. "
        "Socket buffers in the kernel are not counted. Every stream is then finished and checked.",
    )
    allow_files(2 * options.streams + SPARE_FILES)
    async with (
        servers.upstream(options.folder) as agent,
        servers.sova(options.folder, agent, concurrency=max(SEATS, options.streams)) as sova,
        AsyncExitStack() as stack,
    ):
        # One connection, so that the streams find little freed memory to reuse.
        await Load(sova.address, sova.pid, MODES["streamed"], connections=1).run(WARM_UP_SECONDS)
        before = resident_bytes(sova.pid)
        streams = await _open(stack, sova, options.streams)
        await asyncio.sleep(options.seconds)
        held = resident_bytes(sova.pid)
        _check_open(streams)
        await fetch(agent.address.port, "POST", "/release")
        await together(streams)
        for stream in streams:
            task, _ = stream.result()
            task.check(HELD)
    each_kb = (held - before) / options.streams / 1e3
    figures = map(report.number, (before / 1e6, held / 1e6, each_kb))
    report.table(
        ["Streams", "Before, MB", "While open, MB", "Each, KB", "Target"],
        [[f"{options.streams:,}", *figures, report.verdict(f"under {MOST_KB} KB", each_kb < MOST_KB)]],
    )


async def _open(stack: AsyncExitStack, sova: Server, count: int) -> list[asyncio.Task]:
    """Open streams a few at a time. One is open once the agent's word that it is working has come through."""
    streams: list[asyncio.Task] = []
    tickets = iter(range(count))

    async def keep_opening() -> None:
        for _ in tickets:
            caller: JsonRpcCaller = await connect(stack, sova.address)
            stream = asyncio.create_task(caller.send(HELD, str(uuid4())))
            stack.callback(stream.cancel)
            streams.append(stream)
            while WORKING.encode() not in b"".join(caller.connection.received):
                await asyncio.sleep(POLL_SECONDS)
                _check_open([stream])

    await together(keep_opening() for _ in range(CONNECTIONS))
    return streams


def _check_open(streams: list[asyncio.Task]) -> None:
    for stream in streams:
        if stream.done():
            raise Failure(f"a stream ended early: {stream.exception() or stream.result()}")


def allow_files(count: int) -> None:
    """Raise this process's limit, which the servers inherit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))
    except ValueError:
        raise Failure(
            f"the streams need {count:,} open files and the hard limit is {hard:,}; "
            "raise it (`ulimit -Hn`) or pass fewer --streams"
        ) from None

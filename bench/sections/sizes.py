"""How the cost of a call grows with the size of a part and the length of a stream."""

from bench import report, servers
from bench.calls import Call, Script
from bench.load import Load, compare
from bench.options import Options

PART_BYTES = {"400 B": 400, "64 KiB": 64 * 2**10, "1 MiB": 2**20, "10 MiB": 10 * 2**20}
CHUNK_COUNTS = (10, 1000, 100_000)
BYTES_A_ROUND = 200 * 2**20  # Sova stores what it carries, so this bounds the disk that a run takes.


async def run(options: Options) -> None:
    report.heading(
        "Large parts and long streams",
        f"One connection; {options.rounds} x {options.seconds:g} s. A part goes to the agent and comes back. "
        "The CPU of `direct` is the upstream's own.",
    )
    echo = Script(echo=True)
    cases = {f"part of {label}": Call("x" * size, echo) for label, size in PART_BYTES.items()}
    cases |= {f"{count:,} chunks": Call(script=Script(chunks=count), stream=True) for count in CHUNK_COUNTS}
    async with servers.running(options.folder, options.among("direct", "nginx", "sova")) as running:
        loads = {
            (case, target): Load(
                server.address, server.pid, call, connections=1, max_calls=BYTES_A_ROUND // len(call.answer)
            )
            for case, call in cases.items()
            for target, server in running.items()
        }
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    report.table(
        ["Call", "Target", "Time a call, ms", "CPU a call, ms"],
        (
            [
                *case,
                report.spread([sample.p50_ms for sample in taken]),
                report.spread([sample.cpu_us / 1e3 for sample in taken]),
            ]
            for case, taken in samples.items()
        ),
    )

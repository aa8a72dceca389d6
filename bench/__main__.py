"""Measure Sova and print the figures as Markdown.

A wrong reply or a broken promise about crashes fails the run. A missed performance target is only shown,
because it depends on the machine.
"""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from bench import Failure, report, servers
from bench.options import Options
from bench.sections import (
    backlog,
    cluster,
    commands,
    console,
    cpu,
    crash,
    demo,
    dial_in,
    directory,
    federation,
    files,
    intermittent,
    latency,
    pairs,
    python_api,
    scale,
    security,
    sizes,
    slices,
    slim,
    soak,
    start,
    streams,
    systems,
    topics,
    tracing,
    wire,
)

SECTIONS = {
    "cpu": cpu.run,
    "latency": latency.run,
    "streams": streams.run,
    "start": start.run,
    "sizes": sizes.texts,
    "events": sizes.events,
    "files": files.run,
    "wire": wire.run,
    "security": security.run,
    "tracing": tracing.run,
    "pairs": pairs.run,
    "slim": slim.run,
    "crash": crash.run,
    "cluster": cluster.run,
    "dial-in": dial_in.run,
    "intermittent": intermittent.run,
    "backlog": backlog.run,
    "topics": topics.run,
    "directory": directory.run,
    "commands": commands.run,
    "python": python_api.run,
    "console": console.run,
    "scale": scale.run,
    "federation": federation.run,
    "slices": slices.run,
    "systems": systems.run,
    "demo": demo.run,
    "soak": soak.run,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--seconds", type=float, default=3, help="length of one measurement (default: %(default)s)")
    add("--rounds", type=int, default=5, help="measurements of each case (default: %(default)s)")
    add(
        "--targets",
        type=lambda names: names.split(","),
        default=",".join(servers.TARGETS),
        help="what cpu and files compare (default: %(default)s)",
    )
    add("--streams", type=int, default=5000, help="streams to hold open (default: %(default)s)")
    add("--task-seconds", type=float, default=30, help="length of crash's slow tasks (default: %(default)s)")
    add(
        "--entries",
        type=lambda sizes: sorted(set(map(int, sizes.split(",")))),
        default="10000,100000,1000000",
        help="the sizes of directory to search (default: %(default)s)",
    )
    add(
        "--megabytes",
        type=lambda sizes: list(map(int, sizes.split(","))),
        default="50,500,5000",
        help="the sizes of file to upload and download (default: %(default)s)",
    )
    add("--leases", type=int, default=100_000, help="entries that have a lease (default: %(default)s)")
    add("--devices", type=int, default=10_000, help="agents that dial in (default: %(default)s)")
    add("--messages", type=int, default=10_000, help="sent to the intermittent agent (default: %(default)s)")
    add("--fan-out", type=int, default=1000, help="events, and subscribers to them (default: %(default)s)")
    add("--soak-minutes", type=float, default=30, help="length of the soak (default: %(default)s)")
    add("--plot", type=Path, help="a file for the plot that slices draws, such as docs/slices.svg")
    # Not /tmp, which is often in memory, where an fsync is free.
    add("--folder", type=Path, default="/var/tmp", help="where data and logs go (default: %(default)s)")
    add("--keep", action="store_true", help="keep data and logs even if the run succeeds")
    arguments = parser.parse_args()
    for given, known in (arguments.sections, SECTIONS), (arguments.targets, servers.TARGETS):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    if (
        min(
            arguments.seconds,
            arguments.rounds,
            arguments.streams,
            arguments.task_seconds,
            arguments.leases,
            arguments.fan_out,
            arguments.devices,
            arguments.messages,
            arguments.soak_minutes,
            *arguments.entries,
            *arguments.megabytes,
        )
        <= 0
    ):
        parser.error("times and counts must be above zero")
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder; name one with --folder")
    return arguments


async def run_section(name: str, arguments: argparse.Namespace) -> bool:
    """Whether the section succeeded. One that fails leaves its folder behind, for the logs."""
    options = Options(
        folder=Path(tempfile.mkdtemp(prefix=f"sova-bench-{name}-", dir=arguments.folder.resolve())),
        seconds=arguments.seconds,
        devices=arguments.devices,
        messages=arguments.messages,
        fan_out=arguments.fan_out,
        rounds=arguments.rounds,
        targets=arguments.targets,
        streams=arguments.streams,
        task_seconds=arguments.task_seconds,
        entries=arguments.entries,
        megabytes=arguments.megabytes,
        leases=arguments.leases,
        soak_minutes=arguments.soak_minutes,
        plot=arguments.plot,
    )
    try:
        await SECTIONS[name](options)
    except Failure as failure:
        print(f"{name} failed: {failure}\nIts logs are in {options.folder}", file=sys.stderr)
        return False
    if arguments.keep:
        print(f"Kept {options.folder}", file=sys.stderr)
    else:
        shutil.rmtree(options.folder)
    return True


async def main(arguments: argparse.Namespace) -> int:
    # Unwind on SIGTERM as on Ctrl-C, so that no server is left running.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    report.hardware(arguments.folder)
    succeeded = [await run_section(name, arguments) for name in arguments.sections or SECTIONS]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    try:
        sys.exit(uvloop.run(main(parse_arguments())))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")

"""The smart city of `sova demo`, run as a user runs it, with its findings held against their targets."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import msgspec

from bench import Failure, report
from bench.options import Options
from sova.demo.city import EMERGENCY
from sova.demo.settings import RESEARCHERS
from sova.demo.story import Findings
from sova.systems.watch import FIRST_BAN

MOST_READY, MOST_HOP, MOST_REBINDING, MOST_REPLANNING = 15, 0.025, 2, 5
SCENE = int(FIRST_BAN / 2)
"""Seconds. The story then goes on past the time for which the degraded link is shunned, when a plan would flap."""


async def _play(options: Options, *arguments: str) -> Findings:
    command = [sys.executable, "-m", "sova", "demo", "--no-serve", "--json", "--scene", str(SCENE), *arguments]
    with (options.folder / "demo.log").open("ab") as log:
        demo = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=log, env=os.environ | {"TMPDIR": str(options.folder)}
        )
    try:
        found, _ = await demo.communicate()
    finally:
        with suppress(ProcessLookupError):
            demo.terminate()
        await demo.wait()
    if demo.returncode:
        raise Failure(f"`sova demo` exited with status {demo.returncode}")
    return msgspec.json.decode(found, type=Findings)


def _or_never(seconds: float | None) -> float:
    return inf if seconds is None else seconds


def _p99(role: str) -> Callable[[Findings], float]:
    return lambda it: _or_never(it.flooded[role].p99) * 1e3


FIGURES: dict[str, tuple[Callable[[Findings], float], float | None]] = {
    "Ready, s": (lambda it: it.ready, MOST_READY),
    "The flood, calls a second": (lambda it: it.flood_rate, None),
    **{f"p99 of `{role}`, ms": (_p99(role), MOST_HOP * 1e3) for role in EMERGENCY},
    "Calls behind each p99, at least": (lambda it: min(it.flooded[role].calls for role in EMERGENCY), None),
    "Kill until the role is rebound, s": (lambda it: _or_never(it.rebound), MOST_REBINDING),
    "Kill until a trip ends at the other hospital, s": (lambda it: _or_never(it.readmitted), None),
    "Degraded link until the plan changes, s": (lambda it: _or_never(it.replanned), MOST_REPLANNING),
    "Later changes of link": (lambda it: it.later_changes, 1),
    "Trips that failed": (lambda it: it.failed_trips, None),
}
"""How each is read, and what it must stay under."""


def _cell(values: Sequence[float]) -> str:
    return report.spread(values).replace("inf", "never")


async def run(options: Options) -> None:
    report.heading(
        "The smart city",
        f"`sova demo --scene {SCENE}`, {options.rounds} times with slices and once without. {len(RESEARCHERS)} callers "
        f"flood for {4 * SCENE} s, while a hospital is killed and a link degrades. A hop is timed in the ambulance's "
        "process, with the agent's work, and the signals' leave out the time on the degraded link. "
        "A target is met only if it is in every round.",
    )
    sliced = [await _play(options) for _ in range(options.rounds)]
    unsliced = await _play(options, "--no-slices")
    if any(it.detour is None for it in sliced):
        raise Failure("an ambulance did not avoid the flooded road")
    rows = []
    for name, (read, limit) in FIGURES.items():
        values = list(map(read, sliced))
        verdict = report.verdict(f"under {limit:g}", max(values) < limit) if limit else ""
        rows.append([name, _cell(values), _cell([read(unsliced)]), verdict])
    report.table(["Figure", "Slices", "No slices", "Target"], rows)
    print(f"\nThe plan was watched for {min(it.watched for it in sliced):.0f} s after the link degraded.")

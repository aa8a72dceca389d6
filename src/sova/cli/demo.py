"""`sova demo`."""

from __future__ import annotations

import asyncio
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sova.cli.output import command_line, say, show, show_json, show_table

if TYPE_CHECKING:
    from sova.demo.city import City
    from sova.demo.story import Event, Findings, Story

FRAME = 0.25
CUT_SHORT = 130
"""The exit code if the story was not told to its end."""


def demo(
    slices: Annotated[bool, typer.Option(help="Without them, ambulances wait in line with research.")] = True,
    serve: Annotated[bool, typer.Option(help="Go on serving after the story, until Ctrl-C.")] = True,
    scene: Annotated[int, typer.Option(min=1, max=60, help="The least seconds for each of its six scenes.")] = 6,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Run a smart city behind Sova, and watch it through a flood of calls, a dead hospital and a bad link."""
    import uvloop

    uvloop.run(_until_stopped(_demo(slices=slices, serve=serve, scene=scene, as_json=as_json)))


async def _until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """Only the first signal counts, so that a second does not cut the tidying short."""
    working = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lambda: working.cancelling() or working.cancel())
    try:
        await working
    except asyncio.CancelledError:
        raise typer.Exit(CUT_SHORT) from None


async def _demo(*, slices: bool, serve: bool, scene: int, as_json: bool) -> None:
    began = time.monotonic()
    say("Starting Sova and the city's agents...")
    from rich.console import Console

    from sova.demo.city import City
    from sova.demo.story import Story
    from sova.demo.view import clock

    live = sys.stdout.isatty() and not (as_json or Console().is_dumb_terminal)

    def tell(event: Event) -> None:
        if not live:
            (say if as_json else show)(f"{clock(event.at - story.began)}  {event.text}")

    with tempfile.TemporaryDirectory(prefix="sova-demo-") as folder:
        async with City(Path(folder), slices=slices) as city:
            story = Story(city, tell, scene=scene, ready=time.monotonic() - began)
            say(f"Ready in {story.findings.ready:.1f} s, at {city.url}")
            findings = await (_watch(story) if live else story.play())
            (show_json if as_json else _show_findings)(findings)
            if serve:
                _invite(city)
                with suppress(asyncio.CancelledError):
                    await city.serve()


async def _watch(story: Story) -> Findings:
    from rich.live import Live

    from sova.background import Background
    from sova.demo.view import View

    view, painter = View(story), Background()
    with Live(view, screen=True, auto_refresh=False) as screen:

        async def paint() -> None:
            screen.refresh()

        painter.repeat(paint, every=FRAME)
        try:
            findings = await story.play()
        finally:
            await painter.close()
    view.ended = time.time()
    screen.console.print(view)
    return findings


def _show_findings(found: Findings) -> None:
    from sova.demo.view import milliseconds

    show("")
    rows = (
        [role, *map(milliseconds, (found.calm[role].p99, it.p50, it.p99)), f"{it.calls:,}", f"{it.failed:,}"]
        for role, it in found.flooded.items()
    )
    show_table(("HOP, IN MS", "CALM P99", "FLOOD P50", "FLOOD P99", "CALLS", "FAILED"), rows, empty="")
    rebound = "was not rebound" if found.rebound is None else f"was rebound after {found.rebound:.1f} s"
    moved = "did not change link" if found.replanned is None else f"changed link after {found.replanned:.1f} s"
    again = "" if found.replanned is None else f" Later changes: {found.later_changes}."
    show(
        "(The signals' figures leave out the time on the degraded link.)\n"
        f"The flood was {found.flood_rate:,.0f} calls a second. {found.failed_trips} of {found.trips} trips failed.\n"
        f"The hospital's role {rebound}.\nThe signals {moved}.{again}"
    )


def _invite(city: City) -> None:
    lines = [
        "\nThe city runs until Ctrl-C. In another terminal:",
        f"  export SOVA_DATA={shlex.quote(str(city.home.path))}",
        f"  {command_line('call', 'ambulance', 'A fall')}",
        f"  {command_line('call', 'study', 'Dust')}",
        f"  {command_line('systems')}",
        f"  {command_line('console')}",
        f"For the contrast: {command_line('demo', *['--no-slices'] * city.slices)}",
    ]
    say("\n".join(lines))

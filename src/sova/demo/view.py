"""The story on a terminal: each role's latency as it goes, and what has happened."""

import time
from collections.abc import Iterator
from itertools import chain, pairwise
from math import log10

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from sova.demo.calls import figures
from sova.demo.city import EMERGENCY, RESEARCH
from sova.demo.settings import AIR_SENSORS
from sova.demo.story import SCENES, Event, Story

BARS = "▁▂▃▄▅▆▇█"
LOWEST, DECADES = 0.003, 2.7
"""The bars run from 3 ms to 1.5 s."""
GOOD, POOR = 0.025, 0.1
LATELY = 2.0
"""Seconds of calls behind the numbers."""
STYLES = {"blow": "bold", "plan": "cyan", "outcome": ""}
WAYS = {
    "a2a/GRPC": "A2A gRPC",
    "a2a/JSONRPC": "A2A JSON-RPC",
    "a2a/websocket": "dial-in",
    "openapi": "OpenAPI",
    "openai": "chat",
    "python": "Python",
}
ROLE, MEMBERS, NUMBERS = 13, 22, 19
"""Widths."""
MIN_CHART = 12


def milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.{1 if seconds < 0.09995 else 0}f}"


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(max(0, int(seconds)), 60))


def _colour(role: str, seconds: float | None) -> str:
    """Only the emergency path is in a hurry."""
    if seconds is None or role not in EMERGENCY:
        return "blue" if seconds else "dim"
    return "green" if seconds < GOOD else "yellow" if seconds < POOR else "red"


class View:
    """It fills the terminal's height, with the latest events. Once `ended` is set, it has them all."""

    def __init__(self, story: Story) -> None:
        self._story, self._city = story, story.city
        self.ended: float | None = None
        self._bars: dict[tuple[str, float, float], Text] = {}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        board = list(self._board(options.max_width, self.ended or time.time()))
        told = [list(self._event(it, console, options.max_width)) for it in self._story.events]
        while told and not self.ended and len(board) + sum(map(len, told)) > console.height:
            del told[0]
        for line in chain(board, *told):
            line.truncate(options.max_width, overflow="ellipsis")
            yield line

    def _board(self, width: int, now: float) -> Iterator[Text]:
        story, city = self._story, self._city
        columns = max(MIN_CHART, width - ROLE - MEMBERS - NUMBERS - 2)
        step = story.scene_seconds * len(SCENES) / columns
        while story.began + columns * step < now - 1:  # A scene has run over.
            step *= 1.25
        edges = [story.began + at * step for at in range(columns + 1)]
        title = Text.assemble(
            ("Sova smart city", "bold"), ("  with slices", "green") if city.slices else ("  with no slices", "red")
        )
        scene = f"scene {len(story.scenes)} of {len(SCENES)}: {SCENES[len(story.scenes) - 1]}"
        yield _spread(title, Text(f"{'the end' if self.ended else scene}  {clock(now - story.began)}"), width)
        heads = f"{'role':<{ROLE}}{'served by':<{MEMBERS}}{'calls/s':>7}{'p50':>6}{'p99':>6}  ms; p99 over time"
        yield Text(heads, "dim")
        awake = f"{city.awake.get('air', 0)} of {len(AIR_SENSORS)} sensors awake"
        yield self._heading("Smart Transport and Healthcare", "sth", f"route: {city.trips[-1].route}", width)
        yield from (self._row(it, edges, now) for it in EMERGENCY)
        yield self._heading("Collaborative Research Community", "crc", awake, width)
        yield from (self._row(it, edges, now) for it in RESEARCH)
        yield self._axis(edges)

    def _heading(self, title: str, system: str, news: str, width: int) -> Text:
        name = self._city.systems[system].plan.slice
        left = Text.assemble((title, "bold"), (f"  slice {name} ", "dim"))
        return _spread(left, Text(f" {news}"), width, "─")

    def _row(self, role: str, edges: list[float], now: float) -> Text:
        calls = self._city.calls
        lately = figures(calls.between(role, now - LATELY, now))
        shown = lately if lately.calls else figures(calls.between(role, end=now)[-1:])
        return Text.assemble(
            f"{role:<{ROLE}}",
            self._members(role),
            f"{lately.calls / LATELY:>7,.0f}",
            *((f"{milliseconds(it):>6}", _colour(role, it)) for it in (shown.p50, shown.p99)),
            "  ",
            *(self._bar(role, start, end) for start, end in pairwise(edges) if end <= now),
        )

    def _members(self, role: str) -> Text:
        members = self._city.members(role)
        names = members[0].agent if len(members) == 1 else f"{len(members)} agents"
        way = str(members[0].way) if members else ""
        text = Text.assemble(names, (f" {WAYS.get(way, way)}", "dim"))
        text.truncate(MEMBERS, overflow="ellipsis", pad=True)
        return text

    def _bar(self, role: str, start: float, end: float) -> Text:
        if (key := (role, start, end)) not in self._bars:
            taken = figures(self._city.calls.between(role, start, end))
            if taken.failed or taken.p99 is None:
                self._bars[key] = Text("x", "bold red") if taken.failed else Text("·", "dim")
            else:
                height = int(len(BARS) * log10(max(taken.p99, LOWEST) / LOWEST) / DECADES)
                self._bars[key] = Text(BARS[min(height, len(BARS) - 1)], _colour(role, taken.p99))
        return self._bars[key]

    def _axis(self, edges: list[float]) -> Text:
        marks = [" "] * len(edges)
        for number, at in enumerate(self._story.scenes, 1):
            marks[min(int((at - edges[0]) / (edges[1] - edges[0]) + 0.01), len(marks) - 1)] = str(number)
        return Text(f"{'scene':>{ROLE + MEMBERS + NUMBERS}}  {''.join(marks).rstrip()}", "dim")

    def _event(self, event: Event, console: Console, width: int) -> Iterator[Text]:
        when = f"{clock(event.at - self._story.began)}  "
        for at, line in enumerate(Text(event.text, STYLES[event.kind]).wrap(console, max(20, width - len(when)))):
            yield Text.assemble((" " * len(when) if at else when, "dim"), line)


def _spread(left: Text, right: Text, width: int, filler: str = " ") -> Text:
    return Text.assemble(left, (filler * max(1, width - len(left) - len(right)), "dim"), right)

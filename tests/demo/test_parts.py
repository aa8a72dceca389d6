"""The demo's figures, its view and its link, with no city."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

from sova.demo import calls, link
from sova.demo.calls import Calls, Figures, figures
from sova.demo.city import ROLES, SIGNALS, Trip
from sova.demo.story import Event, Story
from sova.demo.view import View
from sova.systems.plan import Member, Plan
from sova.systems.system import Change


def test_figures_count_failures_and_rank_the_rest():
    assert figures([None, *range(200, 0, -1)]) == Figures(calls=201, failed=1, p50=100, p99=198)
    assert figures([None]) == Figures(1, 1, None, None)


def test_only_the_latest_calls_are_kept(monkeypatch):
    monkeypatch.setattr(calls, "MAX_CALLS", 4)
    log = Calls()
    for at in range(5):
        log.add("role", at / 10, now=at)
    assert log.between("role") == [0.2, 0.3, 0.4]
    assert log.between("role", 3, 4) == [0.3]


@pytest.fixture
def story():
    """At its end. Each role has taken 5 ms, ten times a second, but the signals 205 ms from 18 s until 21 s."""
    system = SimpleNamespace(plan=Plan(slice="sth.urllc"), history=[])
    city = SimpleNamespace(slices=True, calls=Calls(), awake={"air": 250}, systems={"sth": system, "crc": system})
    city.members = lambda role: [Member("a-name-that-is-too-long-for-its-column", "a2a", "GRPC")]
    story = Story(city, print, scene=6, ready=1)
    story.began = began = time.time() - 36
    story.scenes, story._degraded_at = [began + 6 * it for it in range(6)], began + 18
    city.trips = [Trip(began + it / 10 - 0.01, began + it / 10 + 0.051, "", "", "bridge") for it in range(360)]
    for tick in range(360):
        for role in ROLES:
            slow = role == SIGNALS and 180 <= tick <= 210
            city.calls.add(role, 0.205 if slow else 0.005, now=began + tick / 10 + 0.05)
    return story


def test_only_the_time_on_the_degraded_link_is_left_out_and_flapping_is_counted(story):
    changes = [
        (3, "~ role signals: early"),
        (21, "~ role signals: a"),
        (22, "~ role maps: b"),
        (33, "~ role signals: c"),
    ]
    story.city.systems["sth"].history += [Change(story.began + at, "", [it]) for at, it in changes]
    story._conclude()
    found = story.findings
    assert (found.replanned, found.later_changes) == (pytest.approx(3), 1)
    assert found.flooded["sth.maps"] == Figures(240, 0, 0.005, 0.005)
    assert found.flooded[SIGNALS] == Figures(240 - 31, 0, 0.005, 0.005)
    assert found.flood_rate == pytest.approx(40)


def test_a_plan_that_never_changed_is_no_figure(story):
    story._conclude()
    assert story.findings.replanned is None


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 50), (40, 15)])
def test_the_view_fits_its_terminal_and_keeps_the_latest_event(story, width, height):
    story.events += [Event(story.began + it, f"Event {it} [red]is{' long' * (it % 3) * 10}") for it in range(61)]
    console = Console(width=width, height=height, color_system=None)
    with console.capture() as shown:
        console.print(View(story))
    lines = shown.get().splitlines()
    assert len(lines) <= height and max(map(len, lines)) <= width
    assert lines[-1] == "1:00  Event 60 [red]is"
    bars = {role: set(next(it for it in lines if it.startswith(role))[56:]) for role in (SIGNALS, "sth.maps")}
    assert width < 80 or (bars[SIGNALS], bars["sth.maps"]) == ({"▁", "▆"}, {"▁"})


async def test_a_degraded_link_holds_back_what_it_carries_and_loses_none(monkeypatch):
    async def echo(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    held, release, sleep = asyncio.Event(), asyncio.Event(), asyncio.sleep

    async def hold(seconds):
        if seconds > 0:
            held.set()
            await release.wait()
        await sleep(0)

    monkeypatch.setattr(link, "DELAY", 3600)
    monkeypatch.setattr(link.asyncio, "sleep", hold)
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as far:
        cable = link.Link(far.sockets[0].getsockname()[1])
        async with await asyncio.start_server(cable.join, "127.0.0.1", 0) as near:
            reader, writer = await asyncio.open_connection(*near.sockets[0].getsockname())
            writer.write(b"quick")
            assert await reader.readexactly(5) == b"quick" and not held.is_set()
            cable.degrade()
            writer.write(sent := bytes(range(256)) * 1000)
            await held.wait()
            release.set()
            assert await reader.readexactly(len(sent)) == sent
            writer.close()

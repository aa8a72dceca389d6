"""Probes, what calls reveal, cards that change, and pinned versions."""

import asyncio
import time

import pytest

from sova.directory import agent as probing
from sova.directory import health
from tests.directory.desk import LOOPBACK
from tests.operations.calls import KEY, eventually, state


def test_the_longest_that_a_hung_agent_can_go_unnoticed_is_under_15_seconds():
    assert health.PROBE_INTERVAL + 1.2 * health.TICK + probing.PROBE_TIMEOUT < 15


def test_a_replica_that_is_down_is_probed_eagerly_at_first():
    def probes(seconds, reachable):
        return sum(schedule.on_tick(all_reachable=reachable, now=now) for now in seconds)

    schedule = health.Schedule()
    assert (probes(range(60), True), probes(range(60, 120), False), probes(range(120, 180), False)) == (12, 60, 12)


def test_a_crowd_is_probed_no_more_often_in_all_than_a_thousand_are():
    def probes(agents):
        schedule, pace = health.Schedule(), health.pace(agents)
        return agents * sum(schedule.on_tick(all_reachable=True, now=now, pace=pace) for now in range(100))

    assert probes(10_000) == probes(1_000) == 10 * probes(100)


async def test_a_configured_description_rests_until_it_is_called_and_is_then_watched(start, mock, monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.01)
    async with start(agents={"a": {"description": mock.card}}, egress=LOOPBACK) as desk:
        assert health.is_dormant(desk.directory.get("a"))
        assert state(await desk.send("a", KEY)) == "COMPLETED"
        await eventually(lambda: len(mock.seen) > len(mock.posts))


async def test_an_agent_that_dies_leaves_the_results_and_returns_by_itself(start, mock):
    async with start(agents={"a": mock.url}) as desk:
        mock.down = True
        await desk.probe("a")
        assert (await desk.find("echo"), await desk.names()) == ([], ["a"])
        mock.down = False
        await eventually(lambda: not desk.directory.registry.indexer.down)
        assert await desk.find("echo") == ["a"]
        assert (await desk.changes())[-2:] == [("down", "a"), ("up", "a")]


async def test_an_agent_that_hangs_is_down(desk, monkeypatch):
    monkeypatch.setattr(probing, "PROBE_TIMEOUT", 0.05)
    held = []
    server = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    try:
        added = await desk.put("a", url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert (added["availability"], added["problem"], await desk.find()) == ("down", "it does not answer", [])
    finally:
        for closable in (server, *held):
            closable.close()


async def test_a_described_agent_is_probed_once_called_and_let_go_once_idle(start, mock):
    async with start(egress=LOOPBACK) as desk:
        await desk.put("a", mock.card)
        await desk.send("a", KEY)
        agent, later = desk.directory.get("a"), time.monotonic() + health.IDLE_AFTER_CALL + 1
        mock.down = True
        await desk.probe("a")
        assert (await desk.find("echo"), health.is_idle(agent, now=later)) == ([], False)
        mock.down = False
        await desk.probe("a")
        assert not health.is_idle(agent, now=time.monotonic())
        agent.used_at -= health.IDLE_AFTER_CALL
        await eventually(lambda: not list(desk.directory))
        assert await desk.find("echo") == ["a"]
        assert state(await desk.send("a", KEY)) == "COMPLETED"


async def test_a_failed_call_hides_its_agent_at_once(start, mock):
    async with start(agents={"a": mock.url}) as desk:
        mock.shutdown()
        mock.server_close()
        await desk.send("a", KEY)
        assert await desk.find("echo") == []


@pytest.mark.parametrize(
    ("validator", "condition"), [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
)
async def test_a_card_is_fetched_again_only_if_it_has_changed_and_is_then_indexed(start, mock, validator, condition):
    mock.validator = validator, condition, "one"
    async with start(agents={"a": mock.url}) as desk:
        mock.card["description"] = "Paints portraits."
        await desk.probe("a")
        assert mock.seen[-1].headers[condition] == "one"
        assert await desk.find("echo") == ["a"]
        mock.validator = validator, condition, "two"
        await desk.probe("a")
        assert (await desk.find("echo"), await desk.find("portrait")) == ([], ["a"])
        assert (await desk.changes())[-1] == ("updated", "a")


async def test_calls_are_refused_while_any_replica_is_past_the_pinned_version(start, mocks, caplog):
    first, second = mocks(), mocks()
    async with start(agents={"a": {"urls": [first.url, second.url], "major_version": 1}}) as desk:
        for version, refused in [("1.9.0", False), ("v2.0.0", True), ("10", True), ("latest", False)]:
            second.card["version"] = version
            await desk.probe("a")
            answer = await desk.send("a", KEY)
            assert ("`major_version` pins it to 1" in answer.text, answer.is_error) == (refused, refused)
            assert ("major_version" in (await desk.read("agents/a"))["problem"]) == refused
            assert bool(await desk.metric('sova_version_refused{agent="a"}')) == refused
            assert await desk.find("echo") == ([] if refused else ["a"])
    assert caplog.text.count("calls to 'a' are refused") == 1

"""Agents that get events as tasks."""

import sqlite3
import time
from contextlib import closing

import pytest

from sova.exchange.topics import outlet
from tests.calls.harness import Caller, state, until
from tests.topics.harness import Refused, serve

SUBSCRIBER = {"subscribers": {"work": {"agent": "agent", "topics": "jobs/#", "caller": "bob"}}}
LAMP = """
import sova

@sova.agent
async def dim(text: str) -> str:
    "Dims the lamp."
    return text
"""


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(outlet, "MAX_PAUSE", 0.05)


@pytest.fixture
def owner(sova, session, seen):
    return Caller(sova, session, "bob", seen)


async def completed(agent):
    turn = await agent.receive()
    turn.complete()
    return turn.text


async def test_each_event_is_a_task_in_its_turn_whatever_became_of_the_last(sova, agent, alice, owner):
    await serve(sova, agent, bob={"subscribe": ["jobs/a"]}, topics=SUBSCRIBER)
    await alice.publish("jobs/unreadable")
    await alice.publish("jobs/a?id=one", '{"n": 9007199254740993}', {"Content-Type": "application/json"})
    await alice.publish_all("jobs/a", "23")
    first = (await agent.receive()).accept()
    assert first.message["parts"][0]["data"] == {"n": 9007199254740993}
    told = first.message["metadata"]["sova.event"]
    assert (told["topic"], told["publisher"], told["id"], told["position"]) == ("jobs/a", "key/alice", "one", 2)
    assert len(await owner.tasks()) == 1
    first.status("failed")
    (await agent.receive()).refuse(-32602)
    assert await completed(agent) == "3"


async def test_a_crash_at_any_step_makes_no_second_task(sova, agent, alice, owner):
    await serve(sova, agent, topics=SUBSCRIBER, retry_window="0.001ms")
    await alice.publish_all("jobs/a", "1234")
    assert (await agent.receive()).text == "1"
    await sova.restart()  # Its outcome is unknown.
    second = (await agent.receive()).accept()
    await until(lambda: _states(owner, ["working", "failed"]))
    await sova.restart()
    second.complete()
    assert (second.text, await completed(agent)) == ("2", "3")
    assert await completed(agent) == "4"
    await until(lambda: _states(owner, ["completed"] * 3 + ["failed"]))

    await sova.crash()  # Before the position was saved, and for longer than a retry is known by its message id.
    with closing(sqlite3.connect(sova.home.store)) as store, store:
        store.execute("UPDATE outbox SET position = 3")
        store.execute("DELETE FROM claims")
    await sova.start()
    await alice.publish("jobs/a", "5")
    assert await completed(agent) == "5"


async def _states(owner, wanted):
    return [state(it) for it in await owner.tasks()] == wanted


async def test_an_absent_agent_holds_back_retention_and_then_publishers(sova, agent, alice):
    subscriber = {"subscribers": {"work": {"agent": "agent", "topics": "jobs/#"}}, "backlog": "0.0003MB"}
    await agent.stop()
    await serve(sova, agent, topics=subscriber)
    await alice.publish_all("jobs/a", "123")
    await sova.node.site.topics.sweep(now=time.time() + 8 * 86400)
    await sova.restart()
    await alice.publish("other")
    with pytest.raises(Refused, match=r"429 .*waiting for one of its subscribers"):
        await alice.publish("jobs/a", "refused")
    await agent.start()
    await sova.node.directory.roster.refresh(sova.node.directory.get("agent"))
    assert [await completed(agent) for _ in range(3)] == ["1", "2", "3"]
    await alice.publish("jobs/a", "4")
    assert await completed(agent) == "4"
    await sova.node.site.topics.sweep(now=time.time())
    assert await sova.node.site.topics.log.store.at([1, 2, 3]) == []


async def test_a_full_agent_and_a_lost_right_only_delay_events(sova, agent, alice):
    await serve(sova, agent, topics=SUBSCRIBER)
    await alice.publish("jobs/a", "1")
    (await agent.receive()).http(429)
    assert await completed(agent) == "1"
    await serve(sova, agent, bob={}, topics=SUBSCRIBER)
    await alice.publish("jobs/a", "2")
    await serve(sova, agent, topics=SUBSCRIBER)
    assert await completed(agent) == "2"


async def test_an_agent_is_not_given_its_own_events(sova, agent, alice):
    await serve(sova, agent, topics={"subscribers": {"all": {"agent": "agent", "topics": "#"}}})
    await sova.node.site.topics.publish_own("agent", "a", b"1")
    await alice.publish("a", "other")
    assert await completed(agent) == "other"


async def test_an_agent_with_a_mailbox_has_one_event_there_at_a_time(sova, agent, alice, owner):
    await agent.stop()
    await serve(sova, agent, topics=SUBSCRIBER, settings={"offline": "queue"})
    await alice.publish_all("jobs/a", "12")
    await until(lambda: _states(owner, ["submitted"]))
    await sova.crash()
    await agent.start()
    await sova.start()
    assert [await completed(agent) for _ in range(2)] == ["1", "2"]
    await until(lambda: _states(owner, ["completed"] * 2))


async def test_an_event_that_a_guard_blocks_holds_up_no_other(sova, agent, alice):
    await serve(
        sova, agent, topics=SUBSCRIBER, guards={"secrets": {"checks": ["messages"], "patterns": {"number": "PT-1"}}}
    )
    await alice.publish_all("jobs/a", ["PT-1", "harmless"])
    assert await completed(agent) == "harmless"


async def test_a_node_that_is_stopping_begins_no_more_tasks(sova, agent, alice, owner):
    await serve(sova, agent, topics=SUBSCRIBER)
    await alice.publish_all("jobs/a", "12")
    first = await agent.receive()
    sova.node.site.topics.drain()
    first.complete()
    await until(lambda: _saved(sova))
    assert await _states(owner, ["completed"])
    await sova.restart()
    assert await completed(agent) == "2"


async def _saved(sova):
    return [it.position for it in await sova.node.store.outbox.readers("topics")] == [1]


async def test_an_event_that_expires_in_a_mailbox_is_sent_again(sova, agent, alice, owner):
    await agent.stop()
    await serve(sova, agent, topics=SUBSCRIBER, settings={"offline": "queue", "mailbox": {"expiry": "100ms"}})
    await alice.publish_all("jobs/a", "12")
    await until(lambda: _has_failed(owner))
    await sova.stop()
    await agent.start()
    await serve(sova, agent, topics=SUBSCRIBER, settings={"offline": "queue"})
    assert [await completed(agent) for _ in range(2)] == ["1", "2"]


async def _has_failed(owner):
    return "failed" in map(state, await owner.tasks())


async def test_an_event_that_names_a_forbidden_skill_holds_up_no_other(sova, agent, alice, owner, tmp_path):
    (tmp_path / "lamp.py").write_text(LAMP)
    topics = {"subscribers": {"work": SUBSCRIBER["subscribers"]["work"] | {"agent": "lamp"}}}
    bob = {"subscribe": ["#"], "allow": ["lamp/dim"]}
    await serve(sova, agent, bob=bob, agents={"lamp": {"python": str(tmp_path / "lamp.py")}}, topics=topics)
    await alice.publish_all("jobs/a", ['{"skill": "burn"}', "a little"])
    await until(lambda: _states(owner.but(agent="lamp"), ["completed"]))

"""The Python clients, a hosted agent and `sova topics`."""

import asyncio
import json
import re
import sys
from decimal import Decimal

import pytest

from sova import AsyncClient, CallerFault, Client
from sova.config import Config
from sova.connector import Connector
from sova.exchange.topics import feeding
from sova.model.settings import BadSetting
from sova.net.address import Address
from tests.calls.harness import KEYS, Caller, output, state, until
from tests.peers.processes import ROOT, free_port_pair
from tests.topics.harness import serve, texts

HOSTED = """
import sova

@sova.agent
def doubler(n: int, context: sova.Context) -> int:
    "Doubles a number."
    return context.publish_blocking("doubled", {"n": 2 * n}, id=context.metadata["sova.event"]["id"])
"""
PLAYER = """
import sova

@sova.agent
async def player(context: sova.Context) -> str:
    "Returns the ball."
    try:
        await context.publish("ball", "back")
    except sova.CallerFault as error:
        return str(error)
    return "played"
"""


async def test_a_subscription_is_exact_and_goes_on_across_a_crash(sova, agent):
    await serve(sova, agent, listen=str(Address("127.0.0.1", free_port_pair())))
    client = AsyncClient(sova.url, KEYS["alice"])
    number = {"n": 2**53 + 1, "x": Decimal("0.10000000000000000001")}
    async with client.subscribe("a b/+", "../#") as events:
        sent = [await client.publish("a b/1", it) for it in (number, bytes(range(256)), "line\nbreak", None)]
        assert [await anext(events) for _ in sent] == sent
        assert (sent[0].data, sent[0].publisher) == (number, "key/alice")
        await sova.restart()
        pretty = await client.publish("../x", "[\n]", content_type="application/json", id="same")
        assert await client.publish("../x", "[\n]", content_type="application/json", id="same") == pretty
        assert await anext(events) == pretty
        await serve(sova, agent, alice={})
        await sova.node.site.topics.beat()
        with pytest.raises(CallerFault, match="may not subscribe"):
            await anext(events)


async def test_a_hosted_agent_takes_events_and_publishes_its_own_to_a_group(sova, agent, tmp_path):
    (tmp_path / "doubler.py").write_text(HOSTED)
    subscribers = {"double": {"agent": "doubler", "topics": "numbers"}}
    agents = {"doubler": {"python": str(tmp_path / "doubler.py")}}
    await serve(sova, agent, agents=agents, topics={"subscribers": subscribers})

    def use():
        with Client(sova.url, KEYS["alice"]) as client, client.subscribe("agents/doubler/#", group="g") as events:
            client.publish("numbers", {"n": 21})
            client.retry(next(events))
            client.ack(event := next(events))
            return event

    event = await asyncio.to_thread(use)
    assert (event.topic, event.publisher) == ("agents/doubler/doubled", "agents/doubler")
    assert (event.data, event.attempt) == ({"n": 42}, 2)
    assert not sova.node.site.topics.groups.get("key/alice", "g").leases


async def test_agents_that_answer_each_others_events_are_stopped(sova, agent, alice, session, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "MAX_CHAIN", 4)
    (tmp_path / "player.py").write_text(PLAYER)
    agents = {it: {"python": str(tmp_path / "player.py")} for it in ("ping", "pong")}
    subscribers = {
        "ping": {"agent": "ping", "topics": ["serve", "agents/pong/#"], "caller": "bob"},
        "pong": {"agent": "pong", "topics": "agents/ping/#"},
    }
    await serve(sova, agent, agents=agents, topics={"subscribers": subscribers})
    owner = Caller(sova, session, "bob", []).but(agent="ping")

    async def refused():
        return [
            it for it in await owner.tasks() if state(it) == "completed" and output(await owner.get(it)) != "played"
        ]

    await alice.publish("serve")
    [task] = await until(refused)
    assert "in a loop" in output(await owner.get(task))
    assert len(await alice.read("agents/#")) == 4


def test_topics_are_no_protocol_for_an_agent():
    with pytest.raises(BadSetting, match="choose from") as refusal:
        Config.read({"agents": {"a": {"url": "http://a", "protocol": "topics"}}})
    assert "topics" not in str(refusal.value)


async def test_a_function_that_dials_in_is_told_that_it_cannot_publish(sova, session, tmp_path):
    (tmp_path / "player.py").write_text(PLAYER)
    await sova.serve(urls=None, dial_in="bob")
    async with Connector(str(tmp_path / "player.py"), sova.url, KEYS["bob"], name="agent", folder=tmp_path / "c") as it:
        await it.connected()
        task = await Caller(sova, session, "alice", []).send()
    assert "publish with a sova.Client" in output(task)


async def test_the_command(sova, agent, alice):
    await serve(sova, agent)

    async def run(*words):
        command = [sys.executable, "-m", "sova", *words, "--data", sova.home.path]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].decode()

    await alice.publish("a/b", "\x1b[2Jhi")
    published, read, explained = await asyncio.gather(
        run("topics", "publish", "c", "12", "--json"),
        run("topics", "subscribe", "a/#", "--after", "oldest", "--group", "g", "-n", "1"),
        run("policy", "explain", "bob", "a/#", "--action", "subscribe"),
    )
    assert (json.loads(published)["content_type"], read) == ("application/json", "1  a/b  key/alice  \\x1b[2Jhi\n")
    assert "may subscribe to a/#: its `subscribe` list has #" in explained
    assert (await run("topics", "groups")).splitlines()[1].split()[:3] == ["g", "sova/admin", "a/#"]
    assert texts(await alice.read("a/b")) == ["\x1b[2Jhi"]


async def test_the_manuals_example_prints_what_it_says(sova, agent, monkeypatch, capsys):
    await serve(sova, agent)
    monkeypatch.setenv("SOVA_URL", sova.url)
    monkeypatch.setenv("SOVA_KEY", KEYS["alice"])
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/topics.md").read_text("utf-8"), re.DOTALL)
    await asyncio.to_thread(exec, example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", example)

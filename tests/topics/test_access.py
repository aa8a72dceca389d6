"""Topics under the policy and in slices."""

import pytest

from sova.exchange.topics import topics
from tests.topics.harness import ALL, Party, Refused, serve, texts


def topics_of(events):
    return [it["topic"] for it in events]


async def test_only_a_list_or_a_rule_opens_a_topic(sova, agent, session, alice, bob):
    rules = {"any-agent": {"allow": "true"}}
    await serve(sova, agent, bob={"publish": ["a/bob"], "subscribe": ["a/+/open"]}, rules=rules, anonymous=True)
    for topic in ("a/1/open", "a/1/shut", "b"):
        await alice.publish(topic)
    await bob.publish("a/bob")
    assert topics_of(await bob.read("#")) == topics_of(await bob.read("a/1/+")) == ["a/1/open"]
    anyone = Party(sova, session, "")
    for refused in (bob.publish("a/1/open"), bob.read("a/bob"), bob.read("b/#"), anyone.publish("b"), anyone.read("b")):
        with pytest.raises(Refused, match="403"):
            await refused
    log = [it async for _, entries in sova.node.site.audit.latest(None) for it in entries]
    bobs = {(it["event"], it["action"], it["detail"]["topic"]) for it in log if it.get("caller") == "key/bob"}
    assert bobs > {("allowed", "publish", "a/bob"), ("denied", "publish", "a/1/open"), ("denied", "subscribe", "b/#")}


async def test_rules_are_tried_on_each_event_and_explained(sova, agent, session, alice, bob):
    rules = {
        "own": {"topics": ["users/#"], "allow": "topic.startsWith('users/' + caller.name + '/')"},
        "secrets": {"topics": ["+/+/secret"], "deny": "action == 'subscribe'"},
        "for-agents": {"deny": "agent.trust != 'verified'"},
    }
    await serve(sova, agent, bob={}, rules=rules)
    for topic in ("users/bob/a", "users/bob/secret", "users/alice/a"):
        await alice.publish(topic)
    assert topics_of(await bob.read("users/#")) == ["users/bob/a"]
    admin = Party(sova, session, "admin", sova.home.admin_key.read_text().strip())
    question = {"caller": "bob", "action": "subscribe", "topic": "users/bob/secret"}
    answer = await admin.http("POST", "api/policy/explanation", json=question)
    assert (answer["allowed"], answer["reason"]) == (False, "the rule 'secrets' denies it")


@pytest.mark.parametrize("query", ["", "?group=g"])
async def test_a_stream_ends_when_its_right_or_its_key_goes(sova, agent, alice, bob, query):
    banned = {"rules": {"banned": {"deny": "caller.name == 'bob'"}}}
    rekeyed = {"bob": ALL | {"key": "another-key"}}
    for change, reason in (({"bob": {}}, "FORBIDDEN"), (banned, "FORBIDDEN"), (rekeyed, "UNAUTHENTICATED")):
        await serve(sova, agent)
        stream = await bob.stream(f"a/#{query}")
        await serve(sova, agent, **change)
        await alice.publish("a")
        with pytest.raises(Refused, match=f"stream {reason}"):
            while await stream.next():
                pytest.fail("an event came after the right had gone")
        if group := sova.node.site.topics.groups.find("key/bob", "g"):
            await sova.node.site.topics.groups.remove(group)


async def test_an_agents_topics_are_for_its_callers_to_read_and_nobody_to_write(sova, agent, session, alice, bob):
    await serve(sova, agent, alice={}, bob=ALL | {"allow": ["other"]})
    await sova.node.site.topics.publish_own("agent", "lit", b"true")
    [event] = await alice.read("agents/agent/#")
    assert (event["topic"], event["publisher"], event["data"]) == ("agents/agent/lit", "agents/agent", True)
    assert (await alice.read("#"), await bob.read("#")) == ([event], [])
    admin = Party(sova, session, "admin", sova.home.admin_key.read_text().strip())
    for refused in (bob.read("agents/agent/#"), bob.publish("agents/other/a"), admin.publish("agents/agent/lit")):
        with pytest.raises(Refused, match="403"):
            await refused


async def test_an_agents_events_do_not_pass_to_the_next_with_its_name(sova, agent, new_agent, session, alice):
    await serve(sova, agent)
    admin = Party(sova, session, "admin", sova.home.admin_key.read_text().strip())
    for said in (b"first", b"second"):
        await admin.http("PUT", "api/agents/lamp", json={"url": (await new_agent()).url})
        await sova.node.site.topics.publish_own("lamp", "a", said, "text/plain")
        assert texts(await alice.read("agents/#")) == [said.decode()]
        await admin._request("DELETE", "api/agents/lamp")


async def test_a_grant_does_not_carry_its_callers_lists(sova, agent, session, alice):
    await serve(sova, agent)
    token = await alice.http("POST", "api/grants", json={"allow": ["agent"]})
    holder = Party(sova, session, "holder", token["token"])
    await alice.publish("a")
    await sova.node.site.topics.publish_own("agent", "a", b"1")
    assert topics_of(await holder.read("#")) == ["agents/agent/a"]
    with pytest.raises(Refused, match="403"):
        await holder.publish("a")


async def test_a_lower_slice_has_its_rate_and_takes_turns(sova, agent, alice, bob):
    slices = {"slow": {"caller_rate": "3/h", "priority": 1}, "fast": {"priority": 3}}
    await serve(sova, agent, alice=ALL | {"slice": "fast"}, bob=ALL | {"slice": "slow"}, slices=slices)
    stream = await bob.stream("a")
    await bob.publish_all("a", "12")
    with pytest.raises(Refused, match=r"429 .*rate limit"):
        await bob.publish("a")
    await alice.publish_all("a", "345")
    assert texts(await stream.take(5)) == list("12345")


async def test_one_caller_cannot_take_every_subscription(sova, agent, alice, bob, monkeypatch):
    monkeypatch.setattr(topics, "MAX_OWN_SUBSCRIPTIONS", 1)
    await serve(sova, agent)
    held = await bob.stream("a")
    with pytest.raises(Refused, match="429"):
        await bob.read("a")
    await alice.publish("a")
    assert await alice.read("a") == await held.take(1)

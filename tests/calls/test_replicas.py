"""Choosing a replica, and finding the way to it."""

import asyncio

import pytest

from sova.directory import breaker, health
from sova.directory.breaker import FAILURES_TO_OPEN
from sova.exchange import exchange
from sova.store.records import TaskQuery
from tests.calls.harness import Refused, failure, output, state, until
from tests.peers.scripted import echo, hold


@pytest.fixture(autouse=True)
def open_breakers_stay_open(monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_COOLDOWN", 3600)


@pytest.fixture
async def pair(new_agent):
    return await new_agent(), await new_agent()


async def test_a_task_goes_to_the_replica_with_least_work(sova, pair, alice):
    busy, free = pair
    await sova.serve(*pair)
    await alice.working(busy)
    free.on["send"] = echo
    for _ in range(5):
        await alice.send()
        await sova.holds(seats=1)
    assert (len(busy.turns), len(free.turns)) == (1, 5)


@pytest.mark.parametrize("fields", [{}, {"contextId": "talk"}])
@pytest.mark.parametrize("trouble", ["stopped", 429, 404])
async def test_a_send_that_certainly_never_arrived_goes_to_another_replica(sova, pair, alice, trouble, fields):
    first, second = pair
    await sova.serve(*pair)
    first.on["send"], second.on["send"] = lambda turn: turn.http(trouble), echo
    if trouble == "stopped":
        await first.stop()
    assert [output(await alice.send(text, **fields)) for text in "abc"] == ["a", "b", "c"]
    await sova.holds(seats=0)


@pytest.mark.parametrize("deduplicates", [False, True])
async def test_a_send_that_may_have_arrived_goes_to_no_other_replica(sova, pair, alice, deduplicates):
    first, second = pair
    await sova.serve(*pair, deduplicates=deduplicates)
    first.on["send"] = lambda turn: turn.http(503)
    assert failure(await alice.send()) == "OUTCOME_UNKNOWN"
    assert (len(first.turns) > 1, second.turns) == (deduplicates, [])


async def test_a_task_and_its_context_stay_on_their_replica(sova, pair, alice):
    home, other = pair
    await sova.serve(*pair)
    task, _ = await alice.paused(home)
    await sova.restart()
    await alice.working(home, contextId=task["contextId"])
    await alice.working(home, task=task)
    assert state(await alice.cancel(task)) == "canceled"

    await home.stop()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send(contextId=task["contextId"])
    assert other.requests == []


async def test_tasks_that_open_a_context_together_share_a_replica(sova, pair, alice):
    await sova.serve(*pair)
    for replica in pair:
        replica.on["send"] = echo
    await asyncio.gather(*(alice.send(f"{talk}", contextId=f"talk {talk}") for talk in range(8) for _ in range(4)))
    places = {(turn.text, replica, turn.message["contextId"]) for replica in pair for turn in replica.turns}
    assert len(places) == 8
    await sova.holds(seats=0)


async def test_a_task_at_work_keeps_a_replica_that_a_reload_drops(sova, pair, alice):
    old, new = pair
    await sova.serve(old)
    task, turn = await alice.working(old)
    await sova.serve(new)
    await alice.completed(new)
    await alice.working(old, task=task)
    assert state(await alice.cancel(task)) == turn.job.state == "canceled"
    assert len(new.requests) == 1


async def test_the_queue_moves_when_a_replica_comes_back(sova, pair, alice, monkeypatch):
    monkeypatch.setattr(exchange, "HEARTBEAT", 0.02)
    monkeypatch.setattr(health, "TICK", 0.02)
    busy, returning = pair
    await returning.stop()
    await sova.serve(*pair, concurrency=1)
    await alice.working(busy)
    sending = alice.send()
    await sova.holds(seats=1, queued=1)
    returning.on["send"] = echo
    await returning.start()
    assert output(await sending) == "hello"


@pytest.mark.parametrize("answer", [(500, b""), (200, b"<html>")])
async def test_a_replica_that_keeps_failing_is_left_alone(sova, pair, alice, answer):
    sick, well = pair
    await sova.serve(*pair)
    sick.on["send"], well.on["send"] = lambda turn: turn.http(*answer), echo
    while len(sick.turns) < FAILURES_TO_OPEN:
        await alice.send()
    assert sova.pool.broken == 1
    assert {state(await alice.send()) for _ in range(3)} == {"completed"}


async def test_an_open_breaker_refuses_at_once_and_closes_when_the_agent_answers(served, sova, agent, alice):
    agent.on["send"] = lambda turn: turn.http(500)
    await asyncio.gather(*(alice.send() for _ in range(FAILURES_TO_OPEN)))
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE.*paused"):
        await alice.send()
    assert len(agent.turns) == FAILURES_TO_OPEN

    sova.pool.replica().breaker.retry_at = 0
    agent.on["send"] = lambda turn: turn.refuse(-32602)
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await alice.send()
    agent.on["send"] = hold
    assert state((await alice.completed(agent))[0]) == "completed"


async def test_the_failures_of_one_caller_turn_no_other_away(served, agent, alice, bob):
    agent.on["send"] = lambda turn: turn.http(502)
    await asyncio.gather(*(alice.send() for _ in range(FAILURES_TO_OPEN)))
    with pytest.raises(Refused, match="paused"):
        await alice.send()
    assert failure(await bob.send()) == "OUTCOME_UNKNOWN"
    with pytest.raises(Refused, match="paused"):  # So it was not her doing.
        await bob.send()


async def test_a_caller_whom_the_agent_forbids_turns_no_other_away(served, sova, agent, alice, bob):
    agent.on["send"] = lambda turn: turn.http(403)
    while not sova.pool.broken:
        with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
            await alice.send()
    agent.on["send"] = lambda turn: turn.complete("done")
    assert state(await bob.send()) == "completed"


async def test_an_agent_that_is_down_at_start_is_picked_up(sova, agent, alice, monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.02)
    await agent.stop()
    await sova.serve(agent)
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    await agent.start()
    await until(lambda: sova.node.directory.get("agent").availability == "up")
    assert state((await alice.completed(agent))[0]) == "completed"


@pytest.mark.parametrize("streaming", [True, False])
async def test_calls_reuse_connections_and_the_card(sova, new_agent, alice, streaming):
    agent = await new_agent(streaming=streaming)
    agent.on["send"] = echo
    await sova.serve(agent)
    for _ in range(20):
        await alice.send()
    assert len({turn.connection for turn in agent.turns}) <= 3
    assert agent.card_fetches <= 2


async def test_a_binding_that_cannot_be_reached_gives_way_to_the_next(sova, pair, alice):
    agent, dead = pair
    agent.card["supportedInterfaces"] = [agent.interface(dead.url), agent.interface(f"{agent.url}/rest", "HTTP+JSON")]
    agent.on["send"] = echo
    await dead.stop()
    await sova.serve(agent)
    assert output(await alice.send()) == "hello"
    await dead.start()
    assert output(await alice.send()) == "hello"
    assert ([turn.path for turn in agent.turns], dead.requests) == (["/rest/message:stream"] * 2, [])


async def test_a_binding_that_may_have_delivered_gives_way_to_none(sova, agent, alice):
    agent.card["supportedInterfaces"].append(agent.interface(f"{agent.url}/rest", "HTTP+JSON"))
    agent.on["send"] = lambda turn: turn.hang_up()
    await sova.serve(agent)
    assert failure(await alice.send()) == "OUTCOME_UNKNOWN"
    assert [turn.path for turn in agent.turns] == ["/rpc"]


@pytest.mark.parametrize("host", ["localhost", "0.0.0.0", "127.0.0.1", "[::]"])
async def test_a_card_that_names_itself_as_in_a_container_is_reached_where_it_was_fetched(
    sova, new_agent, alice, seen, host
):
    agent, decoy = await new_agent("127.0.0.2"), await new_agent()
    agent.card["supportedInterfaces"] = [agent.interface(f"http://{host}:{decoy.port}/a2a")]
    agent.card["description"] = f"Find me at {agent.url}."
    await sova.serve(agent)
    _, turn = await alice.completed(agent)
    assert (turn.path, decoy.requests) == ("/a2a", [])
    async with alice.http("GET", "/.well-known/agent-card.json") as response:
        seen.append(await response.read())
        assert (await response.json())["url"] == f"{sova.url}/agents/agent"


@pytest.mark.parametrize("allowed", [True, False])
async def test_another_host_in_a_card_needs_the_egress_policy_and_gets_no_credential(sova, new_agent, alice, allowed):
    agent, other = await new_agent(), await new_agent("127.0.0.2")
    sova.resolver.names["other.test"] = other.host
    agent.card["supportedInterfaces"] = [agent.interface(f"http://other.test:{other.port}/a2a")]
    await sova.serve(agent, auth={"bearer": "secret"}, config={"egress": {"allow": [other.host] if allowed else []}})
    _, turn = await alice.completed(other if allowed else agent)
    assert len(agent.requests + other.requests) == 1
    assert ("Authorization" in turn.headers) is not allowed


async def test_replicas_whose_cards_name_their_load_balancer_are_called_directly(sova, pair, new_agent, alice):
    balancer = await new_agent("127.0.0.2")
    for replica in pair:
        replica.card["supportedInterfaces"] = [replica.interface(f"{balancer.url}/a2a")]
    await sova.serve(*pair, config={"egress": {"allow": [balancer.host]}})
    for replica in pair:
        await alice.working(replica)
    assert balancer.requests == []


async def test_garbage_for_one_caller_does_not_close_a_lone_agent_to_others(served, agent, alice, bob):
    agent.on["send"] = lambda turn: turn.http(200, b"<html>") if turn.text == "poison" else echo(turn)
    for _ in range(2 * FAILURES_TO_OPEN):
        assert failure(await alice.send("poison")) == "INVALID_AGENT_RESPONSE"
    assert output(await bob.send()) == "hello"


async def test_a_paused_task_follows_an_agent_that_has_moved(sova, pair, alice):
    old, new = pair
    await sova.serve(old)
    task, _ = await alice.paused(old)
    new.jobs = old.jobs
    await sova.serve(new)
    assert (await alice.completed(new, task=task))[0]["id"] == task["id"]


async def test_a_serial_number_from_one_replica_is_never_shown_to_another(sova, pair, alice):
    old, new = pair
    await sova.serve(old)
    status = {"state": "TASK_STATE_INPUT_REQUIRED"}
    old.on["send"] = lambda turn: turn.say({"task": {"id": "1", "contextId": "1", "status": status}})
    task = await alice.send()
    await sova.serve(new)
    for fields in ({"task": task}, {"contextId": task["contextId"]}):
        with pytest.raises(Refused, match="is gone"):
            await alice.send(**fields)
    assert state(await alice.cancel(task)) == "canceled"
    assert not new.requests


async def test_a_conversation_goes_on_when_the_task_that_opened_it_is_canceled(sova, agent, alice):
    await sova.serve(agent, concurrency=1)
    _, blocker = await alice.working(agent)
    opener, *_ = [await alice.send(text, contextId="chat", wait=False) for text in "abcdef"]
    await alice.cancel(opener)
    await asyncio.sleep(0.3)
    agent.on["send"] = echo
    blocker.complete()
    await until(lambda: len(agent.turns) == 6)
    assert [turn.text for turn in agent.turns[1:]] == list("bcdef")


async def test_a_burst_in_a_new_conversation_is_delivered_in_order_without_delay(sova, agent, alice):
    await sova.serve(agent, concurrency=1)
    _, blocker = await alice.working(agent)
    texts = [str(number) for number in range(100)]
    for text in texts:
        await alice.send(text, contextId="chat", wait=False)
    await asyncio.sleep(1)
    agent.on["send"] = echo
    blocker.complete()
    async with asyncio.timeout(5):
        await until(lambda: len(agent.turns) == 101)
    assert [turn.text for turn in agent.turns[1:]] == texts


async def test_a_queued_answer_takes_no_serial_number_to_another_replica(sova, new_agent, alice, bob):
    one, other = await new_agent(), await new_agent()
    settings = {"concurrency": 1, "timeouts": {"reconnect": 0.2}}
    await sova.serve(one, **settings)
    sending = alice.send()
    (await one.receive()).accept("1").ask("Which one?")
    task = await sending
    _, blocker = await alice.working(one)
    answering = alice.send("This one", task=task)
    await sova.holds(seats=1, queued=1)

    await sova.serve(other, **settings)
    sending = bob.send()
    (await other.receive()).accept("1").ask("Bob's secret?")
    await sending
    other.on["send"] = echo
    blocker.complete()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await answering
    assert len(other.turns) == 1


async def test_a_message_that_may_have_arrived_is_not_repeated_at_a_new_replica(sova, new_agent, alice):
    one, other = await new_agent(), await new_agent()
    other.on["send"] = echo
    await sova.serve(one, deduplicates=True)
    sending = alice.send()
    turn = await one.receive()
    await sova.serve(other, deduplicates=True)
    turn.hang_up()
    assert failure(await sending) == "OUTCOME_UNKNOWN"
    assert not other.turns


async def test_a_reference_is_a_serial_number_only_at_the_replica_that_gave_it(sova, new_agent, alice):
    one, other = await new_agent(), await new_agent()
    one.on["send"] = other.on["send"] = lambda turn: turn.accept(str(len(turn.agent.turns))).complete()
    await sova.serve(one, other)
    task = await alice.send()
    await alice.send(referenceTaskIds=[task["id"]])
    await alice.send(referenceTaskIds=[task["id"]], contextId=task["contextId"])
    assert other.turns[0].message["referenceTaskIds"] == [task["id"]]
    assert one.turns[1].message["referenceTaskIds"] == ["1"]


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_a_card_that_advertises_its_address_at_sova_makes_no_loop(sova, agent, alice, binding):
    await sova.serve(agent, config={"anonymous": True})
    at_sova = f"http://sova.test:{sova.node.site.listen.port}/agents/agent"
    sova.resolver.names["sova.test"] = "127.0.0.1"
    agent.card["supportedInterfaces"] = [agent.interface(at_sova, binding), agent.interface(at_sova)]
    await sova.pool.replica().endpoint.describe()
    agent.on["send"] = echo
    assert output(await alice.send()) == "hello"
    assert (await sova.node.store.tasks.search(TaskQuery()))[1] == 1

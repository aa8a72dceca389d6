"""What a task leads to, and what is done in its owner's name, may be on any node."""

import asyncio

import pytest

from tests.calls.harness import Refused, failure, output, said, state, until
from tests.peers.scripted import echo
from tests.systems.conftest import answers


def system(**role):
    return {"sth": {"roles": {"hospital": role}}}


async def test_a_gathering_outlives_its_node_and_is_answered_on_any(nodes, agent, new_agent):
    members = agent, await new_agent()
    config = {"agents": {"south": members[1].url}, "systems": system(agents=["agent", "south"], call="all")}
    a, b, c = await nodes.start(3, agent, config=config)
    at_a, at_b, at_c = (it.alice.but(agent="sth.hospital") for it in (a, b, c))
    sending = at_a.send(wait=False)
    turns = [(await it.receive()).accept() for it in members]
    task = await sending
    await until(lambda: nodes.sql("SELECT count(*) FROM tasks WHERE delivery = 'accepted'") == [(3,)])
    await a.crash()
    for turn, question in zip(turns, ("Adult?", "Child?"), strict=True):
        turn.ask(question)
    assert said(await at_b.sees(task, "input-required")) == "Adult?"
    assert said((await at_b.completed(members[0], "yes", task=task))[0]) == "Child?"
    task, _ = await at_c.completed(members[1], "no", task=task)
    assert [it["text"] for it in answers(task)] == ["done", "done"]


async def test_a_grant_works_on_another_node_and_a_cancel_follows_it_there(nodes, agent, new_agent):
    south = await new_agent()
    config = {"agents": {"south": south.url}, "systems": system(agents=["south"])}
    a, b = await nodes.start(2, agent, may_call=["*"], config=config)
    task, turn = await a.alice.working(agent)
    onward = b.alice.but({"Authorization": f"Bearer {turn.headers['Sova-Identity']}"}, agent="sth.hospital")
    _, its = await onward.working(south)
    assert state(await b.alice.cancel(task)) == "canceled"
    assert its.job.state == "canceled"
    with pytest.raises(Refused, match="UNAUTHENTICATED"):
        await onward.send()


async def test_a_dead_letter_replayed_on_every_node_at_once_runs_once_more(nodes, agent, session):
    peers = await nodes.start(2, agent, offline="queue")
    sending = peers[0].alice.send("maybe")
    (await agent.receive()).hang_up()
    task, agent.on["send"] = await sending, echo
    assert failure(task) == "OUTCOME_UNKNOWN"

    async def replay(peer):
        url = f"{peer.url}/api/tasks/{task['id']}/replay?force=true"
        async with session.post(url, headers=peer.alice.headers) as answer:
            return (await answer.json()).get("id")

    [again] = set(await asyncio.gather(*map(replay, peers))) - {None}
    assert output(await peers[1].alice.sees({"id": again}, "completed")) == "maybe"
    assert len(agent.turns) == 2

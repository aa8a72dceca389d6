"""Signals, shared state, duties and asks."""

import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.cluster import Cluster, signals
from sova.model.errors import MessageBlocked, Overloaded, StoreUnavailable, Unanswered, Unasked
from tests.calls.harness import until
from tests.cluster.members import BRIEF, DEAF, Count

EVERY_BYTE = bytes(range(256))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(), st.text().map(lambda it: (it * 40)[:400]))))
def test_signals_fit_in_notifications_and_come_out_as_they_were(sent):
    payloads = signals.pack(sent)
    assert all(0 < len(it.encode()) <= signals.MAX_PAYLOAD and "\0" not in it for it in payloads)
    assert list(signals.unpack(["not one of ours", "7", *payloads])) == sent


async def test_a_lone_node_has_every_duty_and_answers_itself():
    lone, woken = Cluster(), []
    lone.listen("door", woken.append)
    lone.signal("door", "front")
    lone.answer("echo", lambda body: asyncio.sleep(0, body))
    assert (woken, await lone.take("duty"), lone.holder("duty")) == (["front"], True, lone.id)
    assert await lone.ask(lone.id, "echo", b"x") == b"x"
    with pytest.raises(Unasked):
        await lone.ask("an earlier self", "echo", b"x")


async def test_notifications_carry_everything_without_a_poll(members):
    a, b = await members.several(2, DEAF)
    here, there, reload, keys = [], [], Count(), [str(it) for it in range(2_000)]
    a.listen("door", here.append)
    b.listen("door", there.append)
    b.share("keys", reload)
    b.answer("echo", lambda body: asyncio.sleep(0, body))
    for key in keys:
        a.signal("door", key)
    await a.changed("keys")
    await a.seize("duty")
    assert await a.ask(b.id, "echo", EVERY_BYTE) == EVERY_BYTE
    await until(lambda: there == keys and reload.runs and b.holder("duty") == a.id)
    assert here == keys
    await members.leave(a)
    await until(lambda: (b.nodes, b.holder("duty")) == ({b.id}, None))


async def test_polling_carries_everything_without_a_notification(members, monkeypatch):
    monkeypatch.setattr("sova.store.membership.Membership.notify", lambda *_: None)
    a, b = await members.several(2)
    own, other = Count(), Count()
    a.share("keys", own)
    b.share("keys", other)
    b.answer("echo", lambda body: asyncio.sleep(0, body))
    await a.changed("keys")
    assert await a.ask(b.id, "echo", b"x") == b"x"
    await until(lambda: other.runs)
    assert (own.runs, other.runs) == (0, 1)


async def test_catching_up_waits_for_the_reload(members, monkeypatch):
    monkeypatch.setattr("sova.store.membership.Membership.notify", lambda *_: None)
    a, b = await members.join(), await members.join(DEAF)
    loaded, number = [], 0

    async def reload():
        loaded.append(await asyncio.sleep(0.01, number))

    b.share("keys", reload)
    for number in range(3):  # noqa: B007
        await a.changed("keys")
        await asyncio.gather(*(b.catch_up("keys") for _ in range(50)))
    await b.catch_up("keys")
    assert loaded == [0, 1, 2]


async def test_no_change_is_missed_for_an_outage_a_failed_reload_or_a_death(members):
    a, b = await members.several(2)
    tries = []

    async def reload():
        tries.append(len(tries))
        if len(tries) == 1:
            raise StoreUnavailable("not now")

    b.share("keys", reload)
    a.wire.cut()
    await a.changed("keys")
    assert not tries
    a.wire.mend()
    await until(lambda: len(tries) == 2)
    await members.crash(a)
    await until(lambda: len(tries) == 3)


async def test_one_of_those_who_race_for_a_duty_gets_it(members):
    everyone, dice = await members.several(3), random.Random(1)
    for _ in range(15):
        duty = dice.choice("xy")
        taken = await asyncio.gather(*(it.take(duty) for it in everyone))
        [winner] = [it for it, won in zip(everyone, taken, strict=True) if won]
        assert {it.holder(duty) for it in everyone} == {winner.id}
        await dice.choice([it for it in everyone if it is not winner]).give_up(duty)
        assert await winner.find_holder(duty) == winner.id
        await winner.give_up(duty)


async def test_a_duty_is_seized_and_is_free_once_its_node_is_dead(members):
    a, b = await members.several(2)
    told = []
    a.on_duty(lambda duty: told.append(a.holder(duty)))
    assert await a.take("home")
    await b.seize("home")
    await until(lambda: not a.holds("home"))
    assert not await a.take("home")
    await members.crash(b)
    await until(lambda: a.holder("home") is None)
    assert await a.take("home")
    assert told == [a.id, b.id, None, a.id]


async def test_a_duty_that_was_taken_unawares_is_given_back(members):
    a, b = await members.several(2)
    a.wire.lose_answer(b"the-duty")
    with pytest.raises(StoreUnavailable):
        await a.take("the-duty")
    await until(lambda: members.sql("SELECT node FROM duties") == [("",)])
    assert await b.take("the-duty")


async def test_led_work_moves_at_a_drain_and_at_a_cut_and_never_runs_twice_at_once(members):
    everyone, leading, most = await members.several(3, BRIEF), [], []

    async def work(member):
        leading.append(member)
        most.append(len(leading))
        try:
            await asyncio.Event().wait()
        finally:
            leading.remove(member)

    leads = [asyncio.ensure_future(it.lead("crawl", lambda it=it: work(it))) for it in everyone]
    [first] = await until(lambda: list(leading))
    await first.resign()
    [second] = await until(lambda: [it for it in leading if it is not first])
    second.wire.hold()
    await until(lambda: [it for it in leading if it not in (first, second)])
    for lead in leads:
        lead.cancel()
    await asyncio.wait(leads)
    assert (set(most), leading) == ({1}, [])


async def test_an_error_crosses_as_it_was(members):
    a, b = await members.several(2)

    async def refuse(body):
        error = {b"blocked": MessageBlocked, b"busy": Overloaded}[body]("no", task_id="t")
        error.retry_after = 7.5
        raise error

    b.answer("refuse", refuse)
    with pytest.raises(MessageBlocked, match=r"^no$"):
        await a.ask(b.id, "refuse", b"blocked")
    with pytest.raises(Overloaded) as raised:
        await a.ask(b.id, "refuse", b"busy")
    assert (raised.value.task_id, raised.value.retry_after) == ("t", 7.5)
    for node, subject in [(b.id, "unheard of"), ("nobody", "refuse")]:
        with pytest.raises(Unasked):
            await a.ask(node, subject, b"")


async def test_each_ask_runs_once_whichever_commit_loses_its_answer(members):
    a, b = await members.several(2)
    ran = []

    async def run(body):
        ran.append(body)
        return body

    b.answer("run", run)
    losses = [(a, b"the asking"), (b, b"taken"), (b, b"the answering")]
    for member, mark in losses:
        member.wire.lose_answer(mark)
        assert await a.ask(b.id, "run", mark) == mark
        await until(lambda member=member: member.wire.lost)
    many = [b"%d" % it for it in range(300)]
    assert await asyncio.gather(*(a.ask(b.id, "run", it) for it in many)) == many
    assert sorted(ran) == sorted([*many, *(mark for _, mark in losses)])
    await until(lambda: not members.sql("SELECT id FROM asks"))


async def test_an_asker_learns_whether_its_ask_may_have_run(members):
    a, b = await members.several(2)
    ran, release = [], asyncio.Event()

    async def hang(body):
        ran.append(body)
        if body == b"begun":
            await release.wait()
        return body

    b.answer("hang", hang)
    b.wire.cut()
    with pytest.raises(Unasked):
        await a.ask(b.id, "hang", b"withdrawn", patience=0.1)
    b.wire.mend()
    asking = asyncio.ensure_future(a.ask(b.id, "hang", b"begun"))
    await until(lambda: ran)
    members.sql("DELETE FROM nodes WHERE id = %s", b.id)
    with pytest.raises(Unanswered):
        await asking
    assert ran == [b"begun"]
    release.set()


async def test_an_asker_that_slept_until_its_ask_was_swept_away_does_not_call_it_unrun(members, monkeypatch):
    monkeypatch.setattr("sova.cluster.asking.KEPT", 0, raising=False)
    a, b = await members.several(2)

    async def act_and_go(_):
        members.sql("DELETE FROM asks")
        return b""

    b.answer("act", act_and_go)
    with pytest.raises(Unanswered):
        await a.ask(b.id, "act", b"", patience=0.3)

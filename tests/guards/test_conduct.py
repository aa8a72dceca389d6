"""Baselines, alerts and quarantines. The tests end each window themselves."""

import asyncio
import random
import time

import pytest
from typer.testing import CliRunner

from sova.cli import app
from sova.model.call import Caller, Grant, Standing, Voucher
from sova.security.conduct import conduct as conduct_module
from sova.security.conduct.baseline import Baseline
from sova.security.conduct.settings import ConductSettings
from tests.calls.harness import KEYS, Refused, state
from tests.peers.scripted import echo

EVERY_SIGNAL = ["rate", "errors", "sizes", "targets"]


def window(baseline, calls=10, errors=0, size=1000, targets=()):
    for number in range(calls):
        baseline.count(error=number < errors, size=size)
    for name in targets:
        baseline.count_target(name)
    return [(it.signal, it.begins) for it in baseline.end_window(ConductSettings())]


def warm(**usual):
    baseline = Baseline()
    assert not any(window(baseline, **usual) for _ in range(100))
    return baseline


@pytest.mark.parametrize(
    ("signal", "odd"),
    [
        ("rate", {"calls": 500}),
        ("errors", {"calls": 20, "errors": 15}),
        ("sizes", {"size": 5_000_000}),
        ("targets", {"targets": list("abcdefgh")}),
    ],
)
def test_each_signal_is_unusual_only_after_the_warm_up_and_only_for_one_not_used_to_it(signal, odd):
    assert window(warm(), **odd) == [(signal, True)]
    assert window(warm(**odd), **odd) == []
    new = Baseline()
    assert window(new) == window(new, **odd) == []


def test_an_episode_begins_once_and_a_burst_does_not_become_the_norm():
    baseline = warm()
    assert [window(baseline, it) for it in (5000, 5000, 10, 5000)] == [
        [("rate", True)],
        [("rate", False)],
        [],
        [("rate", False)],
    ]
    assert not any(window(baseline, 0) for _ in range(3))
    assert window(baseline, 5000) == [("rate", True)]


def test_a_change_that_lasts_is_learned():
    baseline = warm()
    found = [window(baseline, 300) for _ in range(100)]
    assert found[0] and not any(found[-20:])


def test_noisy_traffic_raises_no_alert():
    baseline, chance = Baseline(), random.Random(1)
    for _ in range(500):
        calls = chance.randint(0, 300)
        assert window(baseline, calls, int(calls * chance.uniform(0, 0.3)), chance.randint(100, 900_000)) == []


def member(name, **fields):
    return Caller("key", name, Standing.MEMBER, name=name, **fields)


@pytest.fixture
def watching(sova, agent):
    async def serve(**quarantine):
        agent.on["send"] = echo
        await sova.serve(agent, config={"conduct": {"window": "1h", "warm_up": 1, "quarantine": quarantine}})
        return sova.node.exchange.warden.conduct

    return serve


async def flood(conduct, *callers):
    for calls in (1, 1000):
        for caller in callers * calls:
            conduct.on_call(caller, "agent")
        await conduct.end_window(now=time.time())


async def fail_for(conduct, failing, content=()):
    for failed in (False, True):
        for who in [*failing * 100, *content * 5]:
            conduct.on_turn(
                Voucher.of(who, claims=False), "id", "agent", 0, failed=failed and who in failing, reached=True
            )
        await conduct.end_window(now=time.time())


async def test_real_calls_raise_one_alert_and_by_default_no_more(watching, alice, admin, caplog):
    conduct = await watching()
    await alice.send()
    await conduct.end_window(now=time.time())
    for _ in range(2):
        await asyncio.gather(*(alice.but(agent=f"guess-{n}").send() for n in range(12)), return_exceptions=True)
        await conduct.end_window(now=time.time())
    assert state(await alice.send("x" * 2_000_000)) == "completed"
    await conduct.end_window(now=time.time())
    raised = {("key/alice", "errors"), ("key/alice", "targets"), ("key/alice", "sizes"), ("agent", "sizes")}
    found = await admin("/api/conduct")
    assert ({(it["name"], it["signal"]) for it in found["alerts"]}, found["quarantines"]) == (raised, [])
    assert len((await admin("/api/audit?event=alert"))["entries"]) == caplog.text.count("unusually") == 4
    assert 'sova_alerts_total{kind="caller",signal="errors"} 1' in await admin("/metrics")
    assert state(await alice.send()) == "completed"


async def test_a_callers_quarantine_outlasts_a_crash_until_an_admin_ends_it(watching, sova, alice, bob, session):
    await flood(await watching(callers=["rate"]), member("alice"))
    await sova.restart()
    for caller in (alice, alice.but({"Sova-On-Behalf-Of": "someone"})):
        with pytest.raises(Refused, match="QUARANTINED"):
            await caller.send()
    for caller, path in (alice, "search?q=a"), (bob, "conduct"):
        async with session.get(f"{sova.url}/api/{path}", headers=caller.headers) as response:
            assert response.status == 403
    assert state(await bob.send()) == "completed"

    def run(*words):
        return asyncio.to_thread(CliRunner().invoke, app, ["conduct", *words, "--data", str(sova.home.path)])

    assert "key/alice  1,000 calls in one window, where 1 is usual" in (await run()).output
    assert (await run("release", "key/alice")).output == "Released the caller key/alice.\n"
    assert (await run("release", "key/alice")).exit_code != 0
    await sova.restart()
    assert state(await alice.send()) == "completed"


async def test_nobody_is_shut_out_for_anothers_doing_or_if_exempt(watching):
    conduct = await watching(callers=EVERY_SIGNAL, exempt={"callers": ["bob"], "slices": ["emergency"]})
    through = member("alice", grant=Grant(chain=["rogue"]))
    exempt = member("bob"), member("medic", slice="emergency"), Caller("sova", "admin", Standing.ADMIN)
    await flood(conduct, through, Caller("sova", "anonymous", Standing.ANONYMOUS), *exempt)
    assert len(conduct.alerts) == 5
    assert list(conduct.quarantines) == [("caller", "key/alice/via/rogue")]
    conduct.require_free(member("alice"), now=time.time())


async def test_strangers_crowd_out_no_known_caller(watching, monkeypatch):
    monkeypatch.setattr(conduct_module, "MAX_BASELINES", 3)
    conduct = await watching(callers=["rate"])
    await flood(conduct, *(Caller("idp", str(n), Standing.STRANGER) for n in range(10)), member("alice"))
    assert [name for _, name in conduct.quarantines] == ["key/alice", "idp/0", "idp/1", "idp/2"]


@pytest.mark.parametrize(
    ("failing", "content"),
    [
        ([member("eve", on_behalf_of=str(n)) for n in range(9)], []),
        ([Caller("idp", str(n), Standing.STRANGER) for n in range(9)], []),
        (list(map(member, "abc")), list(map(member, "defg"))),
    ],
)
async def test_an_agent_is_not_shut_out_on_the_word_of_a_few(watching, failing, content):
    conduct = await watching(agents=["errors"])
    await fail_for(conduct, failing, content)
    assert ([it.signal for it in conduct.alerts if it.signal == "errors"], conduct.quarantines) == (["errors"], {})


async def test_an_agent_in_quarantine_is_neither_called_nor_found_until_its_time_is_up(
    watching, sova, alice, bob, agent
):
    conduct = await watching(agents=["errors"], lasts="10m", exempt={"callers": ["bob"]})
    earlier = await alice.send()

    async def finds(name):
        headers = {"Authorization": f"Bearer {KEYS[name]}"}
        async with sova.http.get(f"{sova.url}/api/search?q=scripted", headers=headers) as response:
            return bool((await response.json())["results"])

    await fail_for(conduct, list(map(member, "abc")))
    with pytest.raises(Refused, match="AGENT_QUARANTINED"):
        await alice.send()
    assert state(await alice.get(earlier)) == state(await bob.send()) == "completed"
    assert (await finds("alice"), await finds("bob")) == (False, True)
    await conduct.expire(now=time.time() + 601)
    assert state(await alice.send()) == "completed" and await finds("alice")


async def test_reputation_comes_of_real_calls_outlasts_a_restart_and_closes_nothing(sova, agent, alice, bob, admin):
    agent.on["send"] = lambda turn: turn.status(turn.text)
    await sova.serve(agent)
    for number in range(10):
        await alice.but({"Sova-On-Behalf-Of": str(number)}).send("failed")
        await bob.send("rejected" if number % 2 else "completed")
    await sova.stop()
    await sova.start()
    [it] = (await admin("/api/conduct"))["reputation"]
    assert it == {"agent": "agent", "failure_rate": pytest.approx(1 / 3), "reporters": 2}
    [found] = (await admin("/api/search?q=scripted"))["results"]
    assert "fails about 33% of calls, going by 2 callers" in found["explanation"]
    assert state(await alice.send("completed")) == "completed"

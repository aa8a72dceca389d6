"""An application calls its system's roles for its own caller."""

import asyncio
import base64
import json
import re

import pytest

from tests.calls.harness import Refused, failure, output, said, state, until
from tests.docs.pages import PAGES, ROOT
from tests.peers.scripted import echo, hold
from tests.python.conftest import own_environment, write  # noqa: F401

APP = """
    import sova

    @sova.agent
    async def app(role: str, ctx: sova.Context) -> str:
        try:
            result = await sova.AsyncClient().call(role, "a bed")
        except sova.CallerFault as error:
            raise sova.Reject(error.reason)
        return await ctx.ask(result.question) if result.question else result.text
"""
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def start(city, write):  # noqa: F811
    async def start(code=APP, **settings):
        city.settings["app"] = {"python": str(write("app.py", code)), **settings}
        north = await city.add("north", answers=hold, may_call=["*"])
        sth = {"roles": {"hospital": {"agents": "north"}}, "intent": {"latency": "100ms"}}
        sth["roles"]["signals"] = {"agents": "north", "call": "all"}
        lab = {"roles": {"sensors": {"agents": "north", "share": "sth"}, "critic": {"agents": "north"}}}
        await city.serve(systems={"sth": sth | {"callers": ["alice"], "applications": ["app"]}, "lab": lab})
        return north

    return start


@pytest.fixture
def alice(alice):
    return alice.but(agent="app")


async def busy(city):
    return {name: it["busy"] for name, it in (await city.slices()).items() if it["busy"]}


async def test_identity_flows_through(start, alice):
    task, turn = await alice.but({"Sova-On-Behalf-Of": "medic"}).completed(await start(), "sth.hospital")
    claims = json.loads(base64.urlsafe_b64decode(turn.headers["Sova-Identity"].split(".")[1] + "=="))
    assert output(task) == "done"
    assert [claims[it] for it in ("sub", "on_behalf_of", "act", "aud")] == [
        "key/alice",
        "medic",
        {"sub": "app"},
        "north",
    ]


async def test_the_slice_flows_through_and_an_outsider_gains_none(start, city, alice, bob):
    north = await start()
    await alice.working(north, "sth.hospital")
    await alice.working(north, "lab.sensors")
    assert await busy(city) == {"sth.urllc": 4}
    await bob.but(agent="app").working(north, "sth.hospital")
    assert await busy(city) == {"sth.urllc": 4, "default": 2}


async def test_the_deadline_flows_through(start, alice):
    north = await start(timeouts={"task": "700ms"})
    sending = alice.send("sth.hospital")
    turn = (await north.receive()).accept()
    assert failure(await sending) == "DEADLINE_EXCEEDED"
    await until(lambda: turn.job.state == "canceled")


@pytest.mark.parametrize("role", ["sth.hospital", "sth.signals"])
async def test_the_trace_flows_through(start, alice, role):
    _, turn = await alice.but({"traceparent": TRACE}).completed(await start(), role)
    assert turn.headers["traceparent"] == TRACE


@pytest.mark.parametrize("role", ["sth.hospital", "sth.signals"])
async def test_cancellation_flows_through_and_touches_no_other_task(start, alice, role):
    north = await start()
    (task, turn), (_, other) = [await alice.working(north, role) for _ in range(2)]
    assert state(await alice.cancel(task)) == "canceled"
    await until(lambda: turn.job.state == "canceled")
    assert other.job.state == "working"


async def test_cancellation_reaches_a_member_that_has_asked_a_question(start, city, alice):
    task, turn = await alice.paused(await start(), "sth.hospital")
    await city.gateway.restart()
    await alice.cancel(task)
    assert turn.job.state == "canceled"


async def test_an_application_and_a_member_reach_only_what_is_shared_with_their_system(start, alice, bob):
    north = await start()
    assert said(await bob.but(agent="app").send("lab.critic")) == "NOT_FOUND"
    _, turn = await bob.but(agent="lab.critic").working(north)
    onward = alice.but({"Authorization": f"Bearer {turn.headers['Sova-Identity']}"})
    north.on["send"] = echo
    assert state(await onward.but(agent="lab.sensors").send()) == "completed"
    with pytest.raises(Refused, match="NOT_FOUND"):
        await onward.but(agent="sth.hospital").send()


async def test_the_manuals_examples_run(start, city, alice):
    application, step = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/systems.md"], re.DOTALL)
    north = await start(application)
    north.on["send"] = echo
    assert output(await alice.send("cardiac")) == "cardiac; 0 signals did not answer"
    exec(step, engine := {})
    for _ in range(2):
        assert await asyncio.to_thread(engine["call_role"], "w1", "bed", "sth.hospital", "once") == "once"
    assert [it.text for it in north.turns].count("once") == 1

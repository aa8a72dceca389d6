"""The real node-wot, as a consumer of Sova and as a Thing behind it, over HTTP, CoAP and MQTT."""

import asyncio
import os

import aiohttp
import pytest

from bench import Failure
from bench.namespaces import Namespace
from tests.calls.harness import KEYS, Caller, Gateway, said, state, until, words
from tests.peers.mosquitto import Mosquitto
from tests.peers.things import Consumer, ConsumerError, Lamp, validate
from tests.wot.harness import Client, invocation, result


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="module")
def lamp(tmp_path_factory, broker):
    with Lamp(tmp_path_factory.mktemp("lamp"), broker=broker.url) as lamp:
        yield lamp


@pytest.fixture(scope="module")
def consumer():
    with Consumer() as consumer:
        yield consumer


@pytest.fixture
def everywhere(broker):
    return {"coap": {"listen": "127.0.0.1:0", "unprotected": "alice"}, "mqtt": {"url": broker.url, "caller": "alice"}}


async def keeps_up(do, hearing):
    """Repeats something until it is heard, since nothing says when a subscription has reached the Thing."""
    heard = asyncio.ensure_future(hearing)
    while not heard.done():
        await do()
        await asyncio.wait([heard], timeout=0.1)
    return heard.result()


@pytest.mark.parametrize("form", [[], ["http:", "cbor"], ["coap:"], ["coap:", "cbor"]], ids=str)
async def test_it_talks_with_an_agent_and_answers_its_question(sova, agent, wot, consumer, everywhere, form):
    await sova.serve(agent, config=everywhere)
    talk = {"td": validate(await wot.get()), "key": KEYS["alice"], "name": "talk", "form": form}
    agent.on["send"] = lambda turn: turn.ask("Which one?")
    asked = await consumer.do("invokeAction", **talk, value="hello")
    assert (asked["state"], asked["text"]) == ("input-required", "Which one?")
    agent.on["send"] = lambda turn: turn.complete("done")
    done = await consumer.do("invokeAction", **talk, value={"text": "that one", "taskId": asked["taskId"]})
    assert (done["state"], done["text"], done["taskId"]) == ("completed", "done", asked["taskId"])


async def test_it_is_told_of_a_failure_and_of_a_wrong_key(sova, agent, wot, consumer, lamp):
    await sova.serve(agent, config={"agents": {"lamp": lamp.td_url}})
    td = await wot.but("lamp").get()
    with pytest.raises(ConsumerError, match="Bad Gateway"):
        await consumer.do("invokeAction", td=td, key=KEYS["alice"], name="fail")
    with pytest.raises(ConsumerError, match="Unauthorized"):
        await consumer.do("readProperty", td=td, key="wrong", name="level")


async def test_it_invokes_an_agent_over_mqtt(sova, agent, wot, consumer, everywhere):
    await sova.serve(agent, config=everywhere)
    await sova.node.site.mqtt.reached()
    await sova.node.site.mqtt.caught_up()
    await consumer.do("invokeAction", td=await wot.get(), key="-", name="talk", value="by the broker", form=["mqtt:"])
    assert words((await agent.receive()).message) == "by the broker"


@pytest.mark.parametrize("form", [["http:"], ["coap:"]], ids=str)
async def test_it_uses_a_thing_through_sova_as_it_would_directly(sova, agent, wot, consumer, lamp, everywhere, form):
    await sova.serve(agent, config={"agents": {"lamp": lamp.td_url}, **everywhere})
    td = validate(await wot.but("lamp").get())
    assert str(lamp.port) not in str(td)

    def do(op, name, **order):
        return consumer.do(op, td=td, key=KEYS["alice"], name=name, form=form, **order)

    assert await do("invokeAction", "fade", value=40) == 40
    greeted = await do("invokeAction", "greet", value={"name": "Ada"}, uriVariables={"times": 2})
    assert greeted == {"said": "Hello Ada", "times": 2}
    await do("writeProperty", "level", value=7)
    assert await do("readProperty", "level") == 7
    assert await do("readProperty", "warmth", uriVariables={"unit": "mired"}) == "2700 mired"
    events = await do("subscribeEvent", "overheated")
    heard = until(lambda: consumer.do("heard", value=events))
    assert 91.5 in await keeps_up(lambda: do("invokeAction", "overheat", value=91.5), heard)
    await consumer.do("stop", value=events)


async def test_its_thing_is_detected_and_its_offers_are_skills(sova, agent, alice, lamp):
    await sova.serve(agent, config={"agents": {"lamp": lamp.td_url}})
    alice = alice.but(agent="lamp")
    assert result(await alice.send(**invocation("fade", input=12))) == 12
    assert result(await alice.send(**invocation("level"))) == 12
    assert result(await alice.send(**invocation("greet", name="Ada", times=3))) == {"said": "Hello Ada", "times": 3}
    assert result(await alice.send(**invocation("where"))) == "See http://the-agent/lamp/actions/where"
    failed = await alice.send(**invocation("fail"))
    assert (state(failed), "The bulb is gone." in said(failed)) == ("failed", True)
    waiting = alice.send(**invocation("overheated"))
    assert result(await keeps_up(lambda: alice.send(**invocation("overheat", input=80)), waiting)) == 80


@pytest.mark.parametrize("binding", ["http", "mqtt"])
async def test_its_events_become_a_topic(sova, agent, wot, lamp, broker, binding):
    """Over MQTT, the description too comes from the broker."""
    url = f"{broker.url}/lamp" if binding == "mqtt" else lamp.td_url
    await sova.serve(
        agent, config={"agents": {"lamp": {"url": url, "protocol": "wot", "options": {"forms": [binding]}}}}
    )
    wot = wot.but("lamp")
    async with wot.topic("agents/lamp/events/overheated") as read:
        assert (await keeps_up(lambda: wot.invoke("overheat", 95), read()))["data"] == 95
    async with wot.events("/properties/level/sse") as read:
        assert await keeps_up(lambda: wot.ask("PUT", "/properties/level", 33), read()) == 33


def test_its_thing_is_called_over_coap(tmp_path):
    """Its server ends each observation as soon as it has begun."""

    async def scenario(lamp):
        sova = Gateway(tmp_path)
        settings = {"url": lamp.coap_url, "protocol": "wot", "options": {"forms": ["coap"]}}
        await sova.serve(config={"agents": {"agent": settings}})
        try:
            async with aiohttp.ClientSession() as session:
                alice, wot = Caller(sova, session, "alice", []), Client(sova, session)
                assert result(await alice.send(**invocation("greet", name="Ada")))["said"] == "Hello Ada"
                assert state(await alice.send(**invocation("fail"))) == "failed"
                assert (await wot.ask("PUT", "/properties/level", 5)).status == 204
                assert await wot.get("/properties") == {"level": 5, "model": "L1", "warmth": "2700 K"}
                assert await wot.get("/properties/warmth?unit=mired") == "2700 mired"
                assert (await wot.ask("GET", "/events/overheated/longpoll")).value["title"] == "Agent lost"
        finally:
            await sova.stop()

    try:
        with Namespace() as inside, Namespace() as other:
            inside.join("near", other, "far", "10.9.1")
            with inside.entered(), Lamp(tmp_path, coap=True) as lamp:
                asyncio.run(scenario(lamp))
    except Failure as failure:
        (pytest.fail if "CI" in os.environ else pytest.skip)(str(failure))

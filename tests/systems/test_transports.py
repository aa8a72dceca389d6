"""Roles whose members are reached by a broker, a socket or CoAP."""

import asyncio

import pytest

from sova.directory.definition import Definition
from sova.directory.detour import detours
from sova.directory.settings import AgentSettings
from sova.model.description import Description, Interface
from sova.systems.transports import Way
from tests.calls.harness import output, state, until
from tests.coap.test_agents import valve  # noqa: F401
from tests.mqtt.conftest import brisk, broker  # noqa: F401
from tests.peers.mqtt_agents import StockResponder, running
from tests.sockets.ends import BINDING, SocketAgent
from tests.systems.conftest import member

MQTT = "MQTTv5+JSONRPCv2"
NEARBY = {"allow": ["127.0.0.1/32"]}


@pytest.fixture
def alice(alice):
    return alice.but(agent="sth.hospital")


def sth(profile, **role):
    return {"roles": {"hospital": role}, "intent": {"profile": profile}}


async def is_up(city, name):
    await until(lambda: (it := city.gateway.node.directory.get(name)).availability == "up" and it.recorded)


async def next_change(city, alice):
    async def changed():
        assert state(await alice.send()) == "completed"
        return (await city.report())["history"][1:]

    [change] = await until(changed)
    return change["why"], *change["changes"]


async def test_a_member_behind_a_broker_is_preferred_for_mmtc_and_replaced_when_it_leaves(city, alice, broker):  # noqa: F811
    await city.add("another", "The pump agent.")
    async with running((pump := StockResponder(broker, "pump")).run()):
        city.settings["pump"] = pump.url
        await city.serve()
        await is_up(city, "pump")
        assert (await city.apply(sth=sth("mmtc", need="pump")))["changes"][0] == "+ role hospital: pump by mqtt"
        task = await alice.send("flow")
        assert (output(task), member(task), pump.runs) == ("flow", "pump", {"flow": 1})
    await city.binds("another")


async def test_a_coap_resource_fills_a_role(city, alice, valve):  # noqa: F811
    city.settings["valve"] = valve.url
    await city.serve()
    await is_up(city, "valve")
    applied = await city.apply(sth=sth("mmtc", need="open the valve"))
    assert applied["plan"]["roles"]["hospital"]["members"][0]["reason"].endswith("coap suits mmtc")
    assert (output(await alice.send("half")), len(valve.requests)) == ("half", 1)


async def test_an_agent_that_offers_mqtt_too_is_called_by_that_for_mmtc_until_it_leaves_the_broker(city, alice, broker):  # noqa: F811
    north, pump = await city.add("north"), StockResponder(broker, "north")
    north.card["supportedInterfaces"].append(north.interface(pump.url, MQTT))
    async with running(pump.run()):
        await city.serve(egress=NEARBY)
        applied = await city.apply(sth=sth("mmtc", agents="north"), lab=sth("urllc", agents="north"))
        assert applied["changes"][0] == f"+ role hospital: north by a2a/{MQTT}"
        for name in ("sth.hospital", "lab.hospital", "north"):
            assert output(await alice.but(agent=name).send(name)) == name
        assert (pump.runs, [it.text for it in north.turns]) == ({"sth.hospital": 1}, ["lab.hospital", "north"])
        task = await alice.sees(await alice.send("wait", wait=False), "working")
        assert state(await alice.cancel(task)) == "canceled"
        await until(lambda: pump.canceled)
    await until(lambda: not city.gateway.node.directory.get("north")._detours[MQTT].presence.here)
    assert await next_change(city, alice) == (
        f"north cannot be reached by a2a/{MQTT}",
        f"~ role hospital: north by a2a/JSONRPC in place of a2a/{MQTT}",
    )


async def test_a_broker_that_only_a_card_names_must_pass_the_egress_policy(city, alice, broker):  # noqa: F811
    north, pump = await city.add("north"), StockResponder(broker, "north")
    north.card["supportedInterfaces"].append(north.interface(pump.url, MQTT))
    async with running(pump.run()):
        await city.serve()
        await city.apply(sth=sth("mmtc", agents="north"))
        assert (await next_change(city, alice))[0] == f"north cannot be reached by a2a/{MQTT}"
    assert pump.runs == {}


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({"url": "http://a.example"}, ["plain", "secure"]),
        ({"url": "https://a.example"}, ["secure"]),
        ({"url": "http://a.example", "auth": {"bearer": "its-token"}}, []),
        ({"url": "http://a.example", "review": True}, []),
        ({"urls": ["http://a.example", "http://b.example"]}, []),
    ],
)
def test_no_detour_leaves_tls_a_credential_a_review_or_a_replica_behind(settings, offered):
    urls = {"plain": "mqtt://b.example/o/u/a", "secure": "mqtts://b.example/o/u/a", "socket": "ws://a.example"}
    card = Description("a", interfaces=[Interface(url, "a2a", name) for name, url in urls.items()])
    assert list(detours(Definition("config", AgentSettings.read(settings)), card)) == offered


def test_a_binding_that_is_named_by_a_url_is_known_by_its_word():
    way = Way("a2a", "https://a2a-protocol.org/bindings/experimental-slimrpc")
    assert (str(way), way.suits("urllc"), way.suits("mmtc")) == ("a2a/slim", True, False)


async def test_a_role_moves_to_a_websocket_when_that_is_the_way_that_works(city, alice):
    agent = await SocketAgent().start()
    agent.card |= {"capabilities": {}}
    agent.card["supportedInterfaces"].append({"url": agent.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"})

    async def play():
        end = await agent.accept()
        for number in range(1000):
            await end.complete(await end.hear(), "21", f"task-{number}")

    city.settings["north"], playing = agent.url, asyncio.ensure_future(play())
    try:
        await city.serve()
        await city.apply(sth=sth("embb", agents="north"))
        assert await next_change(city, alice) == (
            "north cannot be reached by a2a/JSONRPC",
            "~ role hospital: north by a2a/websocket in place of a2a/JSONRPC",
        )
        assert (await city.report())["plan"]["roles"]["hospital"]["members"][0]["binding"] == BINDING
    finally:
        playing.cancel()
        await city.gateway.stop()
        await agent.close()

"""Topics through Mosquitto, with aiomqtt as the device."""

import asyncio
import json

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from sova.net.mqtt import broker as brokers
from tests.calls.harness import KEYS, until
from tests.peers.mosquitto import Mosquitto
from tests.topics.harness import serve, texts

CROSSING = {
    "take": {"sensors": {"topics": "sensors/#", "caller": "devices"}},
    "give": {"all": {"topics": ["sensors/#", "orders/#"], "caller": "devices"}},
}
DEVICES = {"devices": {"publish": ["sensors/+"], "subscribe": ["sensors/#", "orders/open"]}}


@pytest.fixture
def broker(tmp_path):
    (folder := tmp_path / "broker").mkdir()
    with Mosquitto(folder) as it:
        yield it


@pytest.fixture
def start(sova, agent, broker, monkeypatch):
    monkeypatch.setattr(brokers, "LONGEST_PAUSE", 0.05)

    async def start(crossing=CROSSING):
        await serve(sova, agent, more=DEVICES, mqtt=broker.url, topics={"mqtt": crossing})
        bridge = sova.node._protocols["topics"]._bridge
        await bridge.broker.reached()
        await bridge._tidy()

    return start


async def test_only_what_the_config_names_crosses_and_nothing_comes_back(start, broker, alice):
    await start()
    stream = await alice.stream("#")
    async with broker.client("sensors/#", "orders/#", "private") as device:
        for topic in ("private", "sensors/not/allowed", "sensors/a", "sensors/a"):
            await device.publish(topic, b"\xff", properties={"id": "one"})
            assert str((await device.next()).topic) == topic
        taken = await stream.next()
        assert (taken["topic"], taken["publisher"], taken["base64"]) == ("sensors/a", "key/devices", "/w==")
        for topic in ("private", "orders/shut", "orders/open", "sensors/b"):
            await alice.publish(topic, bytes(range(256)), {"Content-Type": "image/png"})
        for topic in ("orders/open", "sensors/b"):
            given = await device.next()
            assert (str(given.topic), given.payload, given.qos) == (topic, bytes(range(256)), 1)
            assert (given.said["publisher"], given.properties.ContentType) == ("key/alice", "image/png")
        await device.publish("sensors/last")
    assert [it["topic"] for it in await stream.take(5)][3:] == ["sensors/b", "sensors/last"]


async def test_devices_that_share_a_caller_may_choose_the_same_id(start, broker, alice):
    await start()
    async with broker.client() as device:
        for topic, payload in (("a", "1"), ("b", "1"), ("a", "1"), ("a", "2")):
            await device.publish(f"sensors/{topic}", payload, properties={"id": "7"})
        await device.publish("sensors/a", "last")
    stream, taken = await alice.stream("#?after=0"), []
    while (it := await stream.next())["text"] != "last":
        taken.append((it["topic"], it["text"]))
    assert taken == [("sensors/a", "1"), ("sensors/b", "1"), ("sensors/a", "2")]


async def test_a_message_with_a_key_is_its_callers_and_gets_a_receipt(start, broker, alice):
    await start({})
    replies = "$a2a/v1/reply/default/sova/{}/1"
    async with broker.client(replies.format("+")) as device:
        await device.publish("sova/publish/a/b", b"keyless", response_topic=replies.format("anonymous"))
        assert json.loads((await device.next()).payload)["error"]["reason"] == "UNAUTHENTICATED"
        key = {"a2a-authorization": f"Bearer {KEYS['bob']}"}
        await device.publish("sova/publish/a/b", b"misdirected", properties=key, response_topic=replies.format("alice"))
        await device.publish("sova/publish/a/b", b"keyed", properties=key, response_topic=replies.format("bob"))
        receipt = json.loads((await device.next()).payload)
    assert (receipt["topic"], receipt["publisher"], receipt["position"]) == ("a/b", "key/bob", 2)
    assert texts(await alice.read("#")) == ["misdirected", "keyed"]


async def test_nothing_acknowledged_is_lost_when_sova_and_the_broker_restart(start, sova, broker, alice):
    await start()
    lasting = {"identifier": "device", "clean_start": False, "properties": _session_of_an_hour()}
    await sova.crash()
    async with broker.client("orders/#", **lasting) as device:
        for number in range(50):
            await device.publish("sensors/a", str(number))
    await asyncio.to_thread(broker.stop)
    await sova.start()
    await alice.publish_all("orders/open", "abc")
    await sova.restart()
    await asyncio.to_thread(broker.start)
    stream = await alice.stream("sensors/#?after=0")
    assert texts(await stream.take(50)) == list(map(str, range(50)))
    async with broker.client(**lasting) as device:
        assert [(await device.next()).payload for _ in range(3)] == [b"a", b"b", b"c"]


async def test_a_filter_that_left_the_config_leaves_the_session(start, sova, broker, alice):
    await start()
    await sova.stop()
    await start({"take": {"sensors": {"topics": "sensors/+", "caller": "devices"}}})
    async with broker.client() as device:
        for payload in ("once", "last"):
            await device.publish("sensors/a", payload)
    await until(lambda: sova.node.site.topics.log.head >= 2)
    assert texts(await alice.read("#")) == ["once", "last"]


def _session_of_an_hour():
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = 3600
    return properties

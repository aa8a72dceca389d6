import asyncio
import random

import pytest
from paho.mqtt.client import topic_matches_sub

from sova.config import Config
from sova.model import errors
from sova.model.settings import BadSetting
from sova.net.mqtt import MAX_PAYLOAD, Broker, Message, MqttSettings, inbox, matches
from sova.net.mqtt.framing import Framer
from sova.net.mqtt.inbox import WINDOW
from tests.calls.harness import until
from tests.operations.certificates import Authority
from tests.peers.mosquitto import Mosquitto, password_of
from tests.peers.processes import free_port_pair


@pytest.fixture
async def connect():
    made = []

    async def connect(url, handler=None, **settings):
        made.append(it := Broker.serving(MqttSettings.read({"url": url, **settings})))
        if handler:
            it.subscribe("in/#", handler)
        it.start()
        await it.reached()
        await it.caught_up()
        return it

    yield connect
    for it in made:
        await it.close()


def test_topics_match_as_in_paho():
    rng = random.Random(1)
    for _ in range(5000):
        topic = "/".join(rng.choices(["a", "b", "", "$s"], k=rng.randint(1, 4)))
        pattern = "/".join(rng.choices(["a", "b", "", "$s", "+"], k=rng.randint(0, 3)) + rng.choices(["a", "+", "#"]))
        assert matches(pattern, topic) == topic_matches_sub(pattern, topic), (pattern, topic)


def test_packets_are_found_however_the_stream_is_split():
    rng = random.Random(2)

    def packet(body):
        return (
            b"\x30" + (bytes([len(body)]) if len(body) < 128 else bytes([len(body) & 127 | 128, len(body) >> 7])) + body
        )

    for _ in range(200):
        bodies = [rng.randbytes(rng.choice([0, 1, 127, 128, 330, 331, 2000])) for _ in range(6)]
        stream, framer, found = b"".join(map(packet, bodies)), Framer(200, head_room=130), []
        while stream:
            size = rng.choice([1, 2, 50, 3000])
            found += framer.feed(stream[:size])
            stream = stream[size:]
        assert found == [(packet(it), False) if len(it) <= 330 else (packet(it[:130]), True) for it in bodies]


async def test_a_message_whose_handler_did_not_return_is_there_at_the_next_start(broker, connect):
    stuck, heard = asyncio.Queue(), asyncio.Queue()

    async def never(message):
        if message.payload != b"done":
            await stuck.put(message)
            await asyncio.Event().wait()

    first = await connect(broker.url, never)
    async with broker.client() as client:
        await client.publish("in/1", b"done")
        await client.publish("in/1", b"at work")
        await stuck.get()
        await first.close()
        await client.publish("in/1", b"while away")
    await connect(broker.url, heard.put)
    assert [(await heard.get()).payload for _ in range(2)] == [b"at work", b"while away"]


async def test_work_in_flight_is_bounded_and_a_handler_that_cannot_store_is_called_again(broker, connect):
    begun, done, go = [], [], asyncio.Event()

    async def handler(message):
        begun.append(message.payload)
        await go.wait()
        if begun.count(b"0") == 1 and message.payload == b"0":
            error = errors.StoreUnavailable("away")
            error.retry_after = 0
            raise error
        done.append(int(message.payload))

    ours = await connect(broker.url, handler)
    async with broker.client() as client:
        for number in range(100):
            await client.publish("in/1", str(number))
    await ours.caught_up()
    assert len(begun) == WINDOW
    go.set()
    await until(lambda: len(done) == 100)
    assert sorted(done) == list(range(100))


async def test_a_backlog_that_the_broker_sends_all_at_once_is_taken_in_turn(broker, wire, connect, monkeypatch):
    """Mosquitto 2.0.11 ignores Receive Maximum from the first acknowledgement on."""
    monkeypatch.setattr(inbox, "MAX_BYTES_EARLY", 50_000)
    begun, go = [], asyncio.Event()

    async def handler(message):
        begun.append(int(message.payload))
        if len(begun) > 1:
            await go.wait()

    await (await connect(broker.url, handler)).close()
    async with broker.client() as client:
        for number in range(300):
            await client.publish("in/1", f"{number:>10000}")
    ours = Broker.serving(MqttSettings.read({"url": wire.url}))
    ours.subscribe("in/#", handler)
    ours.start()
    try:
        await until(lambda: len(begun) > WINDOW)
        all_read = asyncio.ensure_future(ours.caught_up())
        await until(lambda: all_read.done() or not ours._link._transport.is_reading())
        assert len(begun) == 1 + WINDOW
        assert ours._inbox._bytes_early < 500_000
        wire.cut()
        go.set()
        await until(lambda: len(begun) >= 300)
        await ours.caught_up()
    finally:
        await ours.close()
    assert begun == list(range(300))


async def test_a_lost_acknowledgement_does_not_repeat_a_message(broker, wire, connect):
    heard = asyncio.Queue()
    await connect(wire.url, heard.put)
    async with broker.client() as client:
        wire.deaf.add("up")
        await client.publish("in/1", b"once")
        assert (await heard.get()).payload == b"once"
        wire.cut()
        await client.publish("in/1", b"next")
        assert (await heard.get()).payload == b"next"


async def test_nothing_is_lost_through_cuts_and_a_restart_of_the_broker(broker, wire, connect):
    heard, rng = set(), random.Random(3)

    async def handler(message):
        heard.add(int(message.payload))

    ours, posts = await connect(wire.url, handler), []
    for number in range(300):
        posts.append(ours.post(Message("in/1", b"%d" % number)).taken)
        await asyncio.sleep(0.001)
        if rng.random() < 0.05:
            wire.cut()
        elif rng.random() < 0.03:
            wire.deaf.add(rng.choice(["up", "down"]))
        if number == 150:
            broker.stop()
            broker.start()
    wire.cut()
    assert all(await asyncio.gather(*posts))
    await until(lambda: heard == set(range(300)))


async def test_a_stock_client_reads_every_property_of_what_is_published(broker, connect):
    ours = await connect(broker.url)
    async with broker.client("out/#") as client:
        assert await ours.publish(Message("out/ü", bytes(20_000), {"ä": "ö" * 99, "b": ""}, "back", b"\0", "a/b", 900))
        heard = await client.next()
    it = heard.properties
    assert (str(heard.topic), heard.payload, heard.said) == ("out/ü", bytes(20_000), {"ä": "ö" * 99, "b": ""})
    assert (it.ResponseTopic, it.CorrelationData, it.ContentType) == ("back", b"\0", "a/b")
    assert 0 < it.MessageExpiryInterval <= 900


async def test_what_is_too_long_or_unreadable_does_not_break_the_connection(broker, wire, connect):
    heard = asyncio.Queue()
    ours = await connect(wire.url, heard.put)
    async with broker.client() as client:
        await client.publish("in/1", bytes(2 * MAX_PAYLOAD), correlation=b"\xff")
        await client.publish("in/2", b"x", properties={"paho refuses": "\ufeff"})
        await client.publish("in/3", bytes(range(256)))
    long, plain = await heard.get(), await heard.get()
    assert (long.oversized, long.payload, long.correlation) == (True, b"", b"\xff")
    assert (plain.oversized, plain.payload) == (False, bytes(range(256)))
    for bad in Message("a/#"), Message("a\0"), Message("a", properties={"b": "\x1b"}):
        with pytest.raises(errors.InvalidParams):
            ours.post(bad)
    with pytest.raises(errors.TooLarge):
        ours.post(Message("a", bytes(MAX_PAYLOAD + 1)))
    assert (await ours.publish(Message("nobody/listens")), wire.connections) == (False, 1)


async def test_a_shared_subscription_gives_each_message_to_one_member(broker, connect):
    heard = []

    async def handler(message):
        heard.append(int(message.payload))

    members = [await connect(broker.url, id=name) for name in "ab"]
    for member in members:
        member.subscribe("$share/group/work/+", handler, own=False)
        await member.caught_up()
    for number in range(10):
        await members[0].publish(Message("work/1", b"%d" % number))
    await until(lambda: 8 in heard and 9 in heard)
    assert sorted(heard) == list(range(10))


async def test_tls_a_password_and_the_brokers_own_limits(tmp_path, connect):
    authority, port = Authority(tmp_path / "ca"), free_port_pair()
    own = authority.issue()
    extra = f"max_packet_size 2000\nlistener {port} 127.0.0.1\ncertfile {own['cert']}\nkeyfile {own['key']}"
    url, login = f"mqtts://127.0.0.1:{port}", {"username": "sova", "password": password_of("sova")}
    with Mosquitto(tmp_path, users=["sova"], acl="user sova\ntopic readwrite in/#\n", extra=extra):
        with pytest.raises(errors.Unreachable, match="TLS handshake"):
            await connect(url, **login)
        with pytest.raises(errors.Unreachable, match="not authorized"):
            await connect(url, username="sova", password="wrong", tls={"ca": authority.file})
        ours = await connect(url, asyncio.Queue().put, **login, tls={"ca": authority.file})
        with pytest.raises(errors.Unreachable, match="ACL"):
            await ours.publish(Message("elsewhere"))
        with pytest.raises(errors.TooLarge, match="2000 bytes"):
            await ours.publish(Message("in/1", bytes(2000)))
        assert await ours.publish(Message("in/1", bytes(1800)))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("http://127.0.0.1", "expected a broker's URL"),
        ("mqtt://me:secret@127.0.0.1", "must not hold a user"),
        ({"url": "mqtt://127.0.0.1", "unit": "a/#"}, "mqtt.unit: use only"),
        ({"url": "mqtt://127.0.0.1", "pools": {"a+": "b"}}, "use only"),
        ({"url": "mqtt://127.0.0.1", "tls": {}}, "mqtts://"),
        ({"url": "mqtt://127.0.0.1", "caller": "nobody"}, "mqtt.caller: name an entry"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, problem):
    with pytest.raises(BadSetting, match=problem) as refusal:
        Config.read({"mqtt": settings})
    assert "secret" not in str(refusal.value)

"""An A2A agent as a Thing, over HTTP and MQTT."""

import json
from base64 import b64encode

import cbor2
import pytest

from sova.protocols.wot.inbound import mqtt
from tests.calls.harness import KEYS, until, words
from tests.peers.mosquitto import Mosquitto, Wire
from tests.peers.things import validate
from tests.wot.harness import td

SKILL = {"id": "plan/trip", "name": "Plan", "description": "Plans a trip.", "tags": ["event"]}


async def test_its_description_is_valid_and_true(sova, agent, wot):
    agent.card["skills"] = [SKILL]
    await sova.serve(agent, config={"coap": "127.0.0.1:0"})
    thing = validate(await wot.get())
    assert (list(thing["actions"]), "events" in thing, agent.address in str(thing)) == (
        ["plan/trip", "talk"],
        False,
        False,
    )
    schemes = {name: it["scheme"] for name, it in thing["securityDefinitions"].items()}
    assert (thing["security"], schemes) == (["bearer"], {"bearer": "bearer", "coap": "sova:oscore"})
    forms = thing["actions"]["plan/trip"]["forms"]
    assert [it["href"].partition(":")[0] for it in forms] == ["http", "http", "coap", "coap", "ws"]
    asking = wot.ask("POST", forms[0]["href"], "to Oslo")
    turn = await agent.receive()
    assert (words(turn.message), turn.message["metadata"]) == ("to Oslo", {"skill": "plan/trip"})
    turn.complete("By train.")
    assert (await asking).value["text"] == "By train."
    assert (await wot.but(key=None).ask("GET")).status == 401


async def test_discovery_publishes_the_same_forms(sova, agent, wot):
    await sova.serve(agent, visibility="public", config={"anonymous": True})
    own = await wot.but(key=None).get()
    assert own["securityDefinitions"] == {"nosec": {"scheme": "nosec"}}
    for path in ("/.well-known/wot", "/descriptions/agent/wot", "/wot/things/urn:sova:agent:agent"):
        assert await wot.but(key=None).get(sova.url + path) == own


@pytest.mark.parametrize(
    ("end", "status", "reason"),
    [("failed", 502, "AGENT_ERROR"), ("rejected", 400, "TASK_REJECTED"), ("canceled", 409, "TASK_CANCELED")],
)
async def test_a_task_that_did_not_complete_is_no_success(served, agent, wot, end, status, reason):
    agent.on["send"] = lambda turn: turn.accept().status(end, "No.")
    answer = await wot.invoke("talk", "hello")
    assert (answer.status, answer.value["type"], answer.value["detail"]) == (status, f"urn:sova:error:{reason}", "No.")
    assert (answer.value["retryable"], answer.headers["Content-Type"]) == (False, "application/problem+json")
    later = await wot.get(f"/actions/talk/{answer.value['taskId']}")
    assert (later["status"], later["error"], "output" in later) == ("failed", answer.value, False)


async def test_an_asynchronous_action_is_queried_and_canceled_by_its_owner_alone(served, agent, wot):
    action = validate(await wot.get("/async"))["actions"]["talk"]
    assert action["synchronous"] is False
    starting = wot.ask("POST", action["forms"][0]["href"], "work")
    turn = (await agent.receive()).accept()
    started = await starting
    href = started.headers["Location"]
    assert (started.status, started.value["href"], started.value["status"]) == (201, href, "running")
    assert [(await wot.but(key=KEYS["bob"]).ask(it, href)).status for it in ("GET", "DELETE")] == [404, 404]
    turn.complete("done")

    async def output():
        return (await wot.get(href)).get("output")

    assert (await until(output))["text"] == "done"
    assert (await wot.ask("DELETE", href)).status == 409

    starting = wot.invoke("talk", "more", headers={"Prefer": "respond-async"})
    (await agent.receive()).accept()
    href = (await starting).value["href"]
    assert (await wot.ask("DELETE", href)).status == 204
    assert (await wot.get(href))["error"]["type"] == "urn:sova:error:TASK_CANCELED"


async def test_a_repeated_key_runs_once(served, agent, wot):
    agent.on["send"] = lambda turn: turn.complete("done")
    first, again = [await wot.invoke("talk", "hello", headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert (first.value, len(agent.turns)) == (again.value, 1)


async def test_cbor_carries_bytes_and_long_numbers(served, agent, wot):
    given = {"data": {"n": 10**30}, "files": [{"name": "a", "bytes": bytes(range(256))}]}
    asking = wot.invoke("talk", data=cbor2.dumps(given), headers={"Content-Type": "application/cbor"})
    turn = (await agent.receive()).accept()
    assert turn.message["parts"] == [
        {"data": {"n": 10**30}},
        {"raw": b64encode(bytes(range(256))).decode(), "filename": "a"},
    ]
    for part in turn.message["parts"]:
        turn.chunk(part)
    turn.complete()
    answer = cbor2.loads((await asking).value)
    assert (answer["data"], answer["files"]) == ([given["data"]], given["files"])


async def test_bad_input_reaches_no_agent(served, agent, wot):
    for value in (3, None, [], {}, {"txet": "hello"}, {"text": 3}, {"files": [{}]}, {"files": [{"bytes": "?"}]}):
        assert (await wot.invoke("talk", value)).status == 400, value
    for body, media_type, status in (
        (b"{", "application/json", 400),
        (b"\xff", "application/cbor", 400),
        (b"GIF", "image/gif", 415),
    ):
        assert (await wot.invoke("talk", data=body, headers={"Content-Type": media_type})).status == status
    for method, path in (
        ("POST", "/actions/other"),
        ("GET", "/properties/a"),
        ("GET", "/actions/talk"),
        ("GET", "/events/a/sse"),
    ):
        assert (await wot.ask(method, path)).status == 404
    assert not agent.turns


async def test_a_function_takes_and_gives_bare_values(sova, agent, wot):
    """Its question has no place in its output."""
    number = {"type": "object", "properties": {"n": {"type": "integer"}}}
    link = {"href": f"{agent.url}/rpc", "sova:protocol": "a2a", "sova:binding": "JSONRPC", "sova:version": "1.0"}
    described = td(actions={"double": {"input": number, "output": number, "forms": []}}, links=[link])
    await sova.serve(agent, config={"agents": {"typed": {"description": described}}})
    wot = wot.but("typed")
    agent.on["send"] = lambda turn: turn.ask("Sure?")
    asked = await wot.invoke("double", {"n": 2})
    assert (asked.status, asked.value["detail"]) == (409, "Sure?")
    agent.on["send"] = lambda turn: (turn.accept().chunk({"data": {"n": 4}}), turn.complete())
    await wot.invoke("talk", {"text": "Yes.", "taskId": asked.value["taskId"]})
    assert (await wot.get(f"/actions/double/{asked.value['taskId']}"))["output"] == {"n": 4}


async def test_over_mqtt_a_caller_is_answered_once_and_only_in_its_own_place(sova, agent, wot, tmp_path):
    agent.on["send"] = lambda turn: turn.complete("done")
    with Mosquitto(tmp_path) as broker:
        await sova.serve(agent, config={"mqtt": broker.url})
        await sova.node.site.mqtt.reached()
        await sova.node.site.mqtt.caught_up()
        thing = validate(await wot.get())
        assert thing["securityDefinitions"]["mqtt"]["name"] == "a2a-authorization"
        topic = thing["actions"]["talk"]["forms"][-1]["href"].removeprefix(f"{broker.url}/")
        async with broker.client("$a2a/v1/reply/#") as client:

            async def publish(text, to, key=KEYS["alice"]):
                said, reply = {"a2a-authorization": f"Bearer {key}"}, f"$a2a/v1/reply/default/sova/{to}/1"
                await client.publish(
                    topic, json.dumps(text), properties=said, response_topic=reply, correlation=b"c" * 16
                )

            await publish("for bob's eyes", "bob")
            await publish("no key", "anonymous", key="wrong")
            assert json.loads((await client.next()).payload)["error"]["status"] == 401
            for _ in range(2):
                await publish("hello", "alice")
                answer = await client.next()
                assert (json.loads(answer.payload)["output"]["text"], answer.properties.CorrelationData) == (
                    "done",
                    b"c" * 16,
                )
        assert [words(it.message) for it in agent.turns] == ["hello"]
        await sova.stop()


TALK, BEARER = "$wot/v1/default/sova/agent/actions/talk", {"a2a-authorization": f"Bearer {KEYS['alice']}"}


async def test_an_action_that_is_delivered_again_runs_once_however_late(sova, agent, alice, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "REDELIVERY", 0)
    monkeypatch.setattr(mqtt, "SETTLE_EVERY", 0.01)
    agent.on["send"] = lambda turn: turn.complete("done")
    with Mosquitto(tmp_path) as broker:
        async with Wire(broker) as wire, broker.client() as client:
            await sova.serve(agent, config={"mqtt": wire.url})
            await sova.node.site.mqtt.reached()
            await sova.node.site.mqtt.caught_up()
            wire.deaf.add("up")
            await client.publish(TALK, '"toggle"', properties=BEARER)
            await until(lambda: agent.turns and wire.lost)
            await sova.crash()
            wire.cut()
            await sova.start()
            for text in ('"toggle"', '"last"'):
                await client.publish(TALK, text, properties=BEARER)
            await until(lambda: "last" in [it.text for it in agent.turns])
            assert await sova.node.site.mqtt.settled()
            assert len(await alice.tasks()) == 3
            await until(lambda: sova.node.site.topics.catalog.fact("wot.mqtt.settled"))
            await sova.stop()


async def test_a_caller_waits_for_only_so_many_answers_over_mqtt(sova, agent, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_WAITING", 1)
    reply = "$a2a/v1/reply/default/sova/alice/1"
    with Mosquitto(tmp_path) as broker:
        await sova.serve(agent, config={"mqtt": broker.url})
        await sova.node.site.mqtt.reached()
        await sova.node.site.mqtt.caught_up()
        async with broker.client(reply) as client:
            for _ in range(2):
                await client.publish(TALK, '"hi"', properties=BEARER, response_topic=reply, correlation=b"c" * 16)
            assert json.loads((await client.next()).payload)["error"]["status"] == 429
            (await agent.receive()).complete("done")
            assert json.loads((await client.next()).payload)["status"] == "completed"
            await client.publish(TALK, '"hi"', properties=BEARER, response_topic=reply, correlation=b"c" * 16)
            assert json.loads((await client.next()).payload)["status"] == "completed"
        await sova.stop()


async def test_an_agent_that_is_away_is_answered_for_within_its_schema_and_over_mqtt_later(sova, agent, wot, tmp_path):
    reply = "$a2a/v1/reply/default/sova/alice/1"
    with Mosquitto(tmp_path) as broker:
        await sova.serve(agent, offline="queue", config={"mqtt": broker.url})
        states = (await wot.get())["actions"]["talk"]["output"]["properties"]["state"]["enum"]
        await agent.stop()
        assert (await wot.invoke("talk", "first")).value["state"] in states
        await sova.node.site.mqtt.reached()
        await sova.node.site.mqtt.caught_up()
        async with broker.client(reply) as client:
            await client.publish(TALK, '"second"', properties=BEARER, response_topic=reply, correlation=b"c")
            await until(lambda: len(sova.node.site.exchange._runs.slips) == 2)
            agent.on["send"] = lambda turn: turn.complete("done")
            await agent.start()
            assert json.loads((await client.next()).payload)["status"] == "completed"
        await sova.stop()

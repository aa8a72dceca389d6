"""Things behind Sova: their forms, their addresses, their events, and who may do what with them."""

import asyncio
import json
from base64 import b64encode

import aiocoap.resource
import cbor2
import pytest
from aiohttp import web

from tests.calls.harness import KEYS, Refused, output, said, state, until
from tests.peers.processes import free_port_pair
from tests.wot.harness import at, invocation, result, td

NUMBER = {"type": "integer"}


async def test_forms_follow_the_base_their_variables_and_the_default_methods(sova, thing, alice, wot):
    variables = {"room": {"type": "string"}, "slow": {"type": "boolean"}}
    headers = {"htv:headers": [{"htv:fieldName": "X-Mood", "htv:fieldValue": "calm"}]}
    actions = {
        "fade": {"input": NUMBER, **at("rooms/{room}/fade{?slow}", **headers)},
        "reset": at("/reset", **{"htv:methodName": "DELETE"}),
        "pack": {"input": {"type": "object"}, **at("pack", contentType="application/cbor")},
        "snap": at("snap", contentType="image/png"),
    }
    thing.describe(base="/v1/", uriVariables=variables, actions=actions, properties={"fade": NUMBER | at("level")})
    thing.routes |= {
        "POST /v1/rooms/a b/fade": 5,
        "DELETE /reset": web.Response(status=204),
        "POST /v1/pack": web.Response(body=cbor2.dumps({"n": 2**70}), content_type="application/cbor"),
        "POST /v1/snap": web.Response(body=b"\xff\0", content_type="image/png"),
        "GET /v1/level": 9,
        "PUT /v1/level": None,
    }
    await sova.serve(thing, protocol="wot")
    assert result(await alice.send(**invocation("fade", input=5, room="a b", slow=True))) == 5
    [seen] = thing.got("POST /v1/rooms/a b/fade")
    assert (seen.target, seen.body, seen.headers["X-Mood"]) == ("/v1/rooms/a%20b/fade?slow=true", b"5", "calm")
    assert state(await alice.send(**invocation("reset"))) == "completed"
    assert result(await alice.send(**invocation("pack", n=1))) == {"n": 2**70}
    assert cbor2.loads(thing.got("POST /v1/pack")[0].body) == {"n": 1}
    assert result(await alice.send(**invocation("snap"))) == b64encode(b"\xff\0").decode()
    assert result(await alice.send(**invocation("property:fade"))) == await wot.get("/properties/fade") == 9
    assert (await wot.ask("PUT", "/properties/fade", 3)).status == 204
    assert thing.got("PUT /v1/level")[0].body == b"3"
    sent = len(thing.requests)
    for arguments in ({"input": 1}, {"input": 1, "room": ".."}, {"input": 1, "room": "a/b"}, {"room": "a", "other": 1}):
        with pytest.raises(Refused, match="INVALID_PARAMS"):
            await alice.send(**invocation("fade", **arguments))
    assert all(it.route == "GET /" for it in thing.requests[sent:])
    with pytest.raises(Refused, match=r"INVALID_REQUEST.*404"):
        await alice.send(**invocation("fade", input=1, room="none"))
    assert sova.node.directory.get("agent").availability == "up"


async def test_another_host_passes_the_egress_policy_and_gets_no_credential(sova, thing, new_thing, alice):
    allowed, closed = await new_thing("127.0.0.2"), await new_thing("127.0.0.3")
    actions = {"own": at("/go"), "allowed": at(f"{allowed.url}/go"), "closed": at(f"{closed.url}/go")}
    actions["either"] = {"forms": [{"href": f"{it.url}/go"} for it in (closed, allowed)]}
    actions |= {it: at(f"{it}://127.0.0.3:{closed.url.rpartition(':')[2]}/go") for it in ("coap", "mqtt")}
    actions["lmos"] = at(f"{closed.url.replace('http', 'ws')}/go", subprotocol="lmosprotocol")
    actions["spy"] = at(f"{allowed.url.replace('http', 'mqtt')}/$a2a/v1/request/a/b/c")
    thing.describe(actions=actions)
    thing.routes["POST /go"] = allowed.routes["POST /go"] = f"{thing.url} {allowed.url} the-things-token"
    await sova.serve(thing, auth={"bearer": "the-things-token"}, config={"egress": {"allow": ["127.0.0.2/32"]}})
    for skill in ("own", "allowed", "either"):
        assert result(await alice.send(**invocation(skill))) == "http://the-agent http://the-agent ***"
    assert thing.got("POST /go")[0].headers["Authorization"] == "Bearer the-things-token"
    assert not any("Authorization" in it.headers for it in allowed.requests)
    for skill in ("closed", "coap", "mqtt", "lmos"):
        await sova.restart()  # Or its breaker would answer.
        with pytest.raises(Refused, match=r"egress\.allow"):
            await alice.send(**invocation(skill))
    with pytest.raises(Refused, match="no topic that Sova may use"):
        await alice.send(**invocation("spy"))
    assert not closed.requests


async def test_an_entry_that_has_only_its_description_can_be_called(sova, agent, thing, alice):
    thing.routes["POST /ping"] = "pong"
    described = td(actions={"ping": at(f"{thing.url}/ping")})
    moved = {"url": thing.url, "description": td(base="http://thing.invalid/", actions={"ping": at("ping")})}
    await sova.serve(agent, config={"agents": {"listed": {"description": described}, "moved": moved}})
    for name in ("listed", "moved"):
        assert output(await alice.but(agent=name).send(**invocation("ping"))) == "pong"


async def test_an_asynchronous_action_outlasts_a_crash_and_can_be_canceled(sova, thing, alice):
    thing.describe(actions={"fade": {"synchronous": False, **at("/fade")}})
    started = {"status": 201, "headers": {"Location": "/fade/1"}}
    thing.routes["POST /fade"] = lambda _: web.json_response({"status": "pending"}, **started)
    thing.routes |= {"GET /fade/1": {"status": "running"}, "DELETE /fade/1": web.Response(status=204)}
    await sova.serve(thing, protocol="wot")
    task = await alice.sees(await alice.send(wait=False, **invocation("fade")), "working")
    assert state(await alice.cancel(task)) == "canceled"
    assert thing.got("DELETE /fade/1")
    task = await alice.sees(await alice.send(wait=False, **invocation("fade")), "working")
    await sova.restart()
    thing.routes["GET /fade/1"] = {"status": "completed", "output": {"level": 3}}
    assert (result(await alice.sees(task, "completed")), len(thing.got("POST /fade"))) == ({"level": 3}, 2)
    thing.routes["GET /fade/1"] = {"status": "failed", "error": {"title": f"Stuck at {thing.url}"}}
    assert "Stuck at http://the-agent" in said(await alice.send(**invocation("fade")))
    thing.routes["POST /fade"] = web.Response(
        status=503, text='{"title": "Busy"}', content_type="application/problem+json"
    )
    assert "Busy" in said(await alice.send(**invocation("fade")))


async def test_an_event_is_followed_while_it_is_wanted_and_again_after_a_break(sova, thing, wot):
    thing.describe(events={it: {"data": NUMBER, **at(f"/{it}", subprotocol="sse")} for it in ("hot", "cold", "wet")})
    hot, _, wet = (thing.stream(f"GET /{it}") for it in ("hot", "cold", "wet"))
    await sova.serve(thing, protocol="wot", options={"events": ["wet"]})
    async with wot.topic("agents/agent/events/hot") as read:
        for value in (1, None, 2):
            hot.put_nowait(value)
        assert [(await read())["data"] for _ in range(2)] == [1, 2]
    assert [it.headers.get("Last-Event-ID") for it in thing.got("GET /hot")] == [None, "1"]
    await sova.node.site.topics.beat()
    await until(lambda: not hot.open)
    assert (wet.open, thing.got("GET /cold")) == (1, [])


async def test_an_event_is_observed_over_coap(sova, agent, wot):
    """What the resource held before is no news."""

    class Heat(aiocoap.resource.ObservableResource):
        value = 1

        async def render_get(self, request):
            return aiocoap.Message(payload=cbor2.dumps(self.value), content_format=60)

    site, port = aiocoap.resource.Site(), free_port_pair()
    site.add_resource(["hot"], heat := Heat())
    server = await aiocoap.Context.create_server_context(
        site, bind=("127.0.0.1", port), transports=["simplesocketserver"]
    )
    described = td(events={"hot": {"data": NUMBER, **at(f"coap://127.0.0.1:{port}/hot", subprotocol="cov:observe")}})
    await sova.serve(agent, config={"agents": {"stove": {"description": described}}})
    async with wot.but("stove").events("/events/hot/sse") as read:
        for heat.value in (2, 3):
            heat.updated_state()
            assert await read() == heat.value
    await server.shutdown()


async def test_long_polls_miss_nothing_between_them(sova, thing, wot):
    thing.describe(events={"hot": {"data": NUMBER, **at("/hot", subprotocol="sse")}})
    hot = thing.stream("GET /hot")
    await sova.serve(thing, protocol="wot")
    assert (await wot.ask("HEAD", "/events/hot/longpoll")).status == 204
    for value in (1, 2, 3):
        hot.put_nowait(value)
    assert [await wot.get("/events/hot/longpoll") for _ in range(3)] == [1, 2, 3]


async def test_a_stream_that_the_thing_ends_does_not_look_complete(sova, thing, wot):
    thing.describe(events={"hot": at("/hot", subprotocol="sse")})
    thing.stream("GET /hot").put_nowait(None)
    await sova.serve(thing, protocol="wot")
    answer = await wot.ask("GET", "/events/hot/sse")
    assert "AGENT_LOST" in str(answer.value)


async def test_properties_are_under_the_policy_and_writing_needs_the_right_to_call(sova, thing, wot):
    properties = {it: NUMBER | at(f"/{it}") for it in ("level", "pin")} | {"model": {"readOnly": True, **at("/level")}}
    thing.describe(properties=properties, actions={"ping": at("/ping")})
    thing.routes |= {"GET /level": 1, "GET /pin": 1234, "PUT /level": None}
    callers = {"alice": {"key": KEYS["alice"]}, "bob": {"key": KEYS["bob"]}}
    callers["pinger"] = {"key": "the-pingers-key", "allow": ["agent/ping", "agent/level"]}
    rules = {
        "pin": {"deny": "skill == 'pin'"},
        "looks": {"deny": "caller.name == 'bob' && action == 'call' && skill == ''"},
    }
    await sova.serve(thing, protocol="wot", config={"callers": callers, "rules": rules})
    assert await wot.get("/properties") == {"level": 1, "model": 1}
    assert (await wot.ask("GET", "/properties/pin")).status == 403
    assert (await wot.ask("PUT", "/properties", {"level": 2, "pin": 0})).status == 403
    assert (await wot.ask("PUT", "/properties", {"level": 2, "model": 0})).status == 400
    assert await wot.but(key=KEYS["bob"]).get("/properties/level") == 1
    for key in (KEYS["bob"], "the-pingers-key"):
        assert (await wot.but(key=key).ask("PUT", "/properties/level", 2)).status == 403
    assert (thing.got("PUT /level"), thing.got("GET /pin")) == ([], [])


async def test_every_lmos_message_about_properties_and_events(sova, thing, wot):
    level = {
        "observable": True,
        "forms": [{"href": "/level"}, {"href": "/levels", "op": "observeproperty", "subprotocol": "sse"}],
    }
    thing.describe(properties={"level": level}, events={it: at(f"/{it}", subprotocol="sse") for it in ("hot", "cold")})
    thing.routes |= {"GET /level": 1, "PUT /level": None}
    levels, hot, cold = (thing.stream(f"GET /{it}") for it in ("levels", "hot", "cold"))
    await sova.serve(thing, protocol="wot")

    def gist(message, *fields):
        assert message["timestamp"].endswith("Z")
        return [message[it] for it in ("messageType", *fields)]

    async with wot.socket() as socket:
        assert gist(await socket.ask("readProperty", name="level"), "name", "value") == ["propertyReading", "level", 1]
        assert gist(await socket.ask("writeProperty", name="level", data=2), "data") == [
            "propertyReadings",
            {"level": 2},
        ]
        assert (await socket.ask("writeMultipleProperties", data={"level": 3}))["data"] == {"level": 3}
        assert [it.body for it in thing.got("PUT /level")] == [b"2", b"3"]
        levels.put_nowait(4)
        assert gist(await socket.ask("observeProperty", name="level"), "value") == ["propertyReading", 4]
        hot.put_nowait(90)
        assert gist(await socket.ask("subscribeEvent", event="hot"), "event", "data") == ["event", "hot", 90]
        await socket.send("unobserveProperty", name="level")
        await socket.send("unsubscribeEvent", event="hot")
        await until(lambda: not (levels.open or hot.open))
        cold.put_nowait(-5)
        assert gist(await socket.ask("subscribeAllEvents"), "event", "data") == ["event", "cold", -5]
        await until(lambda: hot.open)
        await socket.send("unsubscribeAllEvents")
        await until(lambda: not (hot.open or cold.open))


async def test_an_lmos_thing_is_invoked_read_followed_and_stopped(sova, thing, alice, wot):
    """It answers as the text's examples do, in the other spelling."""
    heard = asyncio.Queue()

    async def serve(request):
        socket = web.WebSocketResponse(protocols=["lmosprotocol"])
        await socket.prepare(request)
        async for frame in socket:
            heard.put_nowait(asked := json.loads(frame.data))
            for kind, fields in answers.get(asked.get("input", asked["messageType"]), ()):
                await socket.send_json({"messageType": kind, "correlationID": asked["messageId"], **fields})
        return socket

    answers = {
        "Oslo": [("actionStatus", {"status": it, "output": it}) for it in ("pending", "completed")],
        "Mars": [("actionStatus", {"status": "failed", "output": "No such city."})],
        "?": [("error", {"status": "400", "detail": "Say where."})],
        "slow": [("actionStatus", {"status": "pending"})],
        "readProperty": [("acknowledgement", {}), ("propertyReading", {"name": "model", "value": "m1"})],
        "writeProperty": [("propertyReadings", {"data": {"model": "m2"}})],
        "subscribeEvent": [("event", {"event": "rated", "data": 4})],
    }
    form = at(f"{thing.url.replace('http', 'ws')}/ws", subprotocol="lmosprotocol")
    weather = {"input": {"type": "string"}, **form}
    thing.describe(id="urn:weather", actions={"ask": weather}, properties={"model": form}, events={"rated": form})
    thing.routes["GET /ws"] = serve
    await sova.serve(thing, protocol="wot")
    stream = await alice.stream("Oslo", metadata={"skill": "ask"})
    assert (await stream.rest())[-3:] == ["working", "+completed", "completed"]
    assert heard.get_nowait()["thingId"] == "urn:weather"
    assert said(await alice.send(**invocation("ask", input="Mars"))) == "The action failed: No such city."
    with pytest.raises(Refused, match="Say where"):
        await alice.send(**invocation("ask", input="?"))
    assert await wot.get("/properties/model") == "m1"
    assert (await wot.ask("PUT", "/properties/model", "m2")).status == 204
    assert await wot.get("/events/rated/longpoll") == 4
    await alice.cancel(await alice.sees(await alice.send(wait=False, **invocation("ask", input="slow")), "working"))
    await until(lambda: not heard.empty() and heard.get_nowait()["messageType"] == "cancelAction")


@pytest.mark.parametrize(("name", "skill"), [("door/open", "door/open"), ("ping", "event:ping")])
async def test_a_rule_about_an_event_holds_for_its_topic(sova, thing, wot, name, skill):
    events = {name: at("/secret", subprotocol="sse"), "hot": at("/hot", subprotocol="sse")}
    thing.describe(events=events, actions={"ping": at("/ping")})
    secret, hot = thing.stream("GET /secret"), thing.stream("GET /hot")
    rules = {"hidden": {"deny": f"skill == '{skill}'"}}
    await sova.serve(thing, protocol="wot", options={"events": ["*"]}, config={"rules": rules})
    async with wot.topic("agents/agent/%23") as read:
        secret.put_nowait(1234)
        await until(lambda: sova.node.site.topics.log.head)
        hot.put_nowait(1)
        assert (await read())["data"] == 1
    url = f"{sova.url}/topics/agents/agent/events/{name.replace('/', '%252F')}?wait=0"
    assert (await wot.ask("GET", url)).status == 403

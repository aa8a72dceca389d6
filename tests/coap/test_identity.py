"""Who gets in over CoAP, route by route, and what a stranger is told."""

import random

import pytest
from aiocoap import DELETE, GET, POST, Message, OptionNumber
from aiocoap.numbers import ContentFormat
from aiocoap.oscore import FilesystemSecurityContext
from aiocoap.util import linkformat
from ruamel.yaml import YAML
from typer.testing import CliRunner

from sova.cli import app
from sova.config import Config
from sova.model.settings import BadSetting
from sova.protocols.coap import inbound
from tests.coap.device import AGENT, request, said, value
from tests.peers.coap import CBOR, Context, secret_of
from tests.peers.scripted import echo

CORE = "/.well-known/core"
SECRET = {"oscore": secret_of("a")}


async def test_every_route_lets_in_only_whom_it_should(edge, pump, new_device, agent):
    limited = {"oscore": secret_of("limited"), "allow": ["other"]}
    admin = {"oscore": secret_of("admin"), "admin": True}
    await edge.serve(callers={"limited": limited, "admin": admin}, anonymous=True)
    task, _ = await pump.working(agent)
    of_agent = [request(GET, AGENT), request(POST, AGENT, "hello")]
    of_task = [request(GET, task), request(GET, task, observe=0), request(POST, task, "hi"), request(DELETE, task)]
    forged = Context(secret_of("another"), pump.context.sender_id, b"")
    for who, routes, expected in [
        (None, [request(GET, CORE), *of_agent, *of_task], "4.01 OSCORE required"),
        ("stranger", [request(GET, CORE), *of_agent, *of_task], "4.01 Security context not found"),
        (forged, [request(GET, CORE), *of_agent, *of_task], "4.00 Decryption failed"),
        ("limited", [*of_agent, *of_task], "4.04 NOT_FOUND: there is no agent"),
        ("valve", of_task, "4.04 TASK_NOT_FOUND"),
        ("admin", of_task, "4.04 TASK_NOT_FOUND"),
    ]:
        device = new_device(who)
        for route in routes:
            assert said(await device.settle(device.send(route))).startswith(expected), (who, route)
    assert (value(await pump.get(task, accept=CBOR))["state"], len(agent.turns)) == ("working", 1)


@pytest.mark.parametrize("entry", [{"oscore": secret_of("new")}, {"oscore": secret_of("pump"), "allow": ["other"]}])
@pytest.mark.parametrize("news", [False, True])
async def test_revocation_ends_an_observation(edge, pump, agent, entry, news):
    address, turn = await pump.working(agent)
    observing = await pump.observe(address)
    await edge.serve(callers={"pump": entry})
    turn.chunk("secret") if news else await edge.listener.review()
    last = await pump.response(observing)
    assert (last.code.class_, last.opt.observe) == (4, None)
    assert await pump.is_next_to_hear_a_pong()


async def test_the_list_of_agents_is_filtered_and_shows_only_what_the_caller_may_call(
    edge, pump, new_device, agent, monkeypatch
):
    agent.card["description"] = 'Says "hi",\n<twice>'
    agents = dict.fromkeys(("ward", "ward-1", "yard"), agent.url)
    await edge.serve(agents=agents, callers={"valve": {"oscore": secret_of("valve"), "allow": ["yard"]}})

    async def listed(query="", device=pump):
        response = await device.get(CORE + query)
        assert (response.code.dotted, response.opt.content_format) == ("2.05", 40)
        return [it.href.removeprefix("/agents/") for it in linkformat.parse(response.payload.decode()).links]

    assert await listed() == await listed("?rt=sova.agent") == await listed("?ct=60") == ["agent", *agents]
    assert await listed("?href=/agents/ward*") == ["ward", "ward-1"]
    assert await listed("?href=/agents/ward") == ["ward"]
    assert await listed("?title=Says*&href=/agents/y*") == ["yard"]
    assert await listed("?rt=other") == await listed("?href=/x*") == await listed("?nothing=*") == []
    valve = new_device("valve")
    assert (await listed("", valve), await listed("?href=/agents/ward", valve)) == (["yard"], [])
    assert value(await pump.get("/agents/yard", accept=CBOR))["description"] == agent.card["description"]
    monkeypatch.setattr(inbound, "MAX_LISTED", 3)
    assert "add ?href=" in said(await pump.get(CORE))


async def test_an_unprotected_source_gets_a_short_answer_until_it_proves_its_address(edge, new_device, agent):
    await edge.serve(coap={"unprotected": "valve", "verified": []})
    agent.on["send"] = echo
    plain, other = new_device(None), new_device(None)
    sent = plain.send(request(POST, AGENT, "x" * 900))
    datagram = await plain.read()
    assert len(datagram) < 40
    proof = sent.request.copy(echo=Message.decode(datagram).opt.echo)
    assert (said(await other.response(other.send(proof))), agent.turns) == ("4.01", [])
    assert said(await plain.response(plain.send(proof))) == "2.04 " + "x" * 900
    await edge.serve()
    assert said(await plain.post("more")) == "4.01 OSCORE required"


async def test_garbage_gets_nothing_long_and_leaves_nothing_behind(pump, new_device, agent):
    chance, stranger = random.Random(8), new_device(None)
    good = pump.send(request(GET, AGENT))
    await pump.response(good)
    for number in range(600):
        noise = bytearray(good.datagram)
        for _ in range(chance.randint(1, 3)):
            noise[chance.randrange(12)] = chance.randrange(256)
        formats = Message(code=GET, content_format=1000 + number, _mtype=0, _mid=1).encode()
        for it in (noise, noise[: chance.randrange(len(noise))], formats, b"\x40\x01\0\0" + b"\xe0\x01\x01" * 60):
            stranger.write(it)
        stranger.write(b"\x40\x00\xff\xfe")
        while (answer := await stranger.read()) != b"\x70\x00\xff\xfe":
            assert len(answer) <= 45
    assert max(len(it._value2member_map_) for it in (OptionNumber, ContentFormat)) < 500
    assert (await pump.get(AGENT)).code.dotted == "2.05"


async def test_the_command_makes_a_context_that_aiocoap_loads(edge, new_device, tmp_path):
    arguments = ["oscore", "meter", "--out", str(folder := tmp_path / "meter")]
    result = CliRunner().invoke(app, arguments)
    await edge.serve(callers=YAML(typ="safe").load(result.stdout)["callers"])
    assert (await new_device(FilesystemSecurityContext(str(folder))).get(AGENT)).code.dotted == "2.05"
    assert (folder / "secret.json").stat().st_mode & 0o77 == 0
    assert "exists" in str(CliRunner().invoke(app, arguments).exception)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"callers": {"a": {"oscore": "abcd"}}}, "16 bytes or more"),
        ({"callers": {"a": {"oscore": "z" * 32}}}, "hexadecimal"),
        ({"callers": {it: {"oscore": secret_of("a")} for it in "ab"}}, "same secret"),
        ({"callers": {it: {"oscore": {"secret": secret_of(it), "client_id": "02"}} for it in "ab"}}, "same Sender ID"),
        ({"callers": {"a": {"oscore": {"secret": secret_of("a"), "client_id": ""}}}}, "different ids"),
        ({"agents": {"a": {"url": "coap://127.0.0.1/a", "auth": {"bearer": "b"}}}}, "agents.a.auth: CoAP has no"),
        ({"agents": {"a": {"urls": ["coap://a/x", "coap://b/x"], "auth": SECRET}}}, "agents.a.auth.oscore: .*own"),
        ({"agents": {it: {"url": f"coap://{it}/x", "auth": SECRET} for it in "ab"}}, "agents.b.auth.oscore: .*own"),
        ({"agents": {"a": {"url": "coap://a/x", "auth": SECRET}}, "callers": {"b": SECRET}}, "agents.a.auth.oscore"),
        ({"coap": {"unprotected": "a"}}, "no such caller"),
        ({"coap": {"unprotected": "a"}, "callers": {"a": {"key": "12345678", "admin": True}}}, "no admin"),
    ],
)
def test_a_mistake_in_the_settings_is_named(config, problem):
    with pytest.raises(BadSetting, match=problem):
        Config.read(config)


def test_the_resources_of_one_device_may_share_a_secret():
    assert len(Config.read({"agents": {it: {"url": f"coap://a/{it}", "auth": SECRET} for it in "xy"}}).agents) == 2

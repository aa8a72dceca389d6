"""Agents over CoAP: aiocoap's server behind a link that can lose what the test says, and Sova itself."""

import asyncio
import base64
from types import SimpleNamespace

import aiocoap
import cbor2
import pytest
from aiocoap import resource
from yarl import URL

from sova.model.errors import Unreachable
from sova.net.client import Client, EgressDenied
from sova.net.coap.client import Remote
from sova.net.coap.request import Code
from sova.net.egress import EgressSettings
from tests.calls.harness import Caller, Gateway, Refused, Resolver, failure, message, output, said, state, until
from tests.peers import agent_coap
from tests.peers.coap import AGENT_SECRET, CBOR, context_of, secret_of
from tests.peers.processes import free_port_pair

QUICK = {"timeouts": {"connect": "200ms"}}


class Valve(resource.Resource):
    rt, ct = "example.valve", str(CBOR)

    def __init__(self):
        super().__init__()
        self.requests, self.answer = [], None

    def get_link_description(self):
        return super().get_link_description() | {"title": "Opens the valve"}

    async def render_post(self, request):
        self.requests.append(request)
        return self.answer or aiocoap.Message(payload=request.payload, content_format=request.opt.content_format)


class Link(asyncio.DatagramProtocol):
    """Passes datagrams between one client at a time and a server, unless `loses` says otherwise."""

    def __init__(self, server):
        self.server, self.client, self.loses = server, None, lambda message, upward: False

    def connection_made(self, transport):
        self.transport, self.port = transport, transport.get_extra_info("sockname")[1]

    def datagram_received(self, data, address):
        upward = address != self.server
        self.client = address if upward else self.client
        if not self.loses(aiocoap.Message.decode(data), upward):
            self.transport.sendto(data, self.server if upward else self.client)


@pytest.fixture
async def valve(monkeypatch):
    monkeypatch.setattr("sova.net.coap.wire.ACK_TIMEOUT", 0.02)
    site, it, address = resource.Site(), Valve(), ("127.0.0.1", free_port_pair())
    site.add_resource([".well-known", "core"], resource.WKCResource(site.get_resources_as_linkheader))
    site.add_resource(["valve"], it)
    server = await aiocoap.Context.create_server_context(site, address, transports=["simplesocketserver"])
    _, it.link = await asyncio.get_running_loop().create_datagram_endpoint(lambda: Link(address), ("127.0.0.1", 0))
    it.url, it.site = f"coap://127.0.0.1:{it.link.port}/valve", site
    yield it
    it.link.transport.close()
    await server.shutdown()


@pytest.fixture
async def device():
    it, server = await agent_coap.serve(port := free_port_pair())
    it.url = f"coap://127.0.0.1:{port}/agent"
    yield it
    for job in it.jobs.values():
        if job.work:
            job.work.cancel()
    await server.shutdown()


async def test_a_plain_resource_is_an_agent(sova, valve, alice):
    await sova.serve(valve)
    async with alice.http("GET", "/.well-known/agent-card.json") as response:
        card = await response.json()
    assert (card["name"], card["description"]) == ("valve", "Opens the valve")
    assert output(await alice.send("é" * 3000)) == "é" * 3000
    data = {"data": {"litres": 2**70}}
    assert (await alice.send(message(parts=[data])))["artifacts"][0]["parts"] == [data]
    assert cbor2.loads(valve.requests[-1].payload) == data["data"]
    file = {"raw": base64.b64encode(bytes(range(256))).decode(), "mediaType": "image/png"}
    assert (await alice.send(message(parts=[file])))["artifacts"][0]["parts"] == [file]
    with pytest.raises(Refused, match="one part only"):
        await alice.send(message(parts=[data, file]))
    assert len(valve.requests) == 3


async def test_a_resource_that_is_not_listed_needs_a_description(sova, valve, alice):
    valve.site.remove_resource([".well-known", "core"])
    await sova.serve(valve)
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    await sova.serve(valve, description={"name": "Valve", "description": "Opens", "skills": [], "url": valve.url})
    assert output(await alice.send()) == "hello"


@pytest.mark.parametrize(
    ("code", "reason"),
    [(aiocoap.BAD_REQUEST, "INVALID_REQUEST"), (aiocoap.TOO_MANY_REQUESTS, "OVERLOADED"), (160, "AGENT_ERROR")],
)
async def test_a_refusal_is_an_error_without_the_address(sova, valve, alice, code, reason):
    await sova.serve(valve)
    valve.answer = aiocoap.Message(code=code, payload=f"no, says {valve.url}".encode(), max_age=1)
    with pytest.raises(Refused, match=reason) as refused:
        await alice.send()
    assert str(valve.link.port) not in str(refused.value)


async def test_lost_datagrams_are_sent_again_and_the_message_runs_once(sova, valve, alice):
    await sova.serve(valve)
    known = set()

    def first_copy(it, upward):
        is_new = (it.mid, upward) not in known
        known.add((it.mid, upward))
        return is_new and it.code is not aiocoap.EMPTY and not upward

    valve.link.loses = first_copy
    assert (output(await alice.send("x" * 2000)), len(valve.requests)) == ("x" * 2000, 1)


async def test_a_device_that_sleeps_is_unreachable_and_is_sent_nothing(sova, valve, alice, monkeypatch):
    await sova.serve(valve, **QUICK)
    monkeypatch.setattr("sova.net.coap.client.HEARD_FOR", 0)
    sent = []
    valve.link.loses = lambda it, upward: sent.append(it.code) or True
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    assert aiocoap.POST not in sent


async def test_a_closed_port_is_unreachable(sova, valve, alice):
    await sova.serve(valve)
    await alice.send()
    valve.link.transport.close()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()


async def test_silence_after_the_request_is_an_unknown_outcome(sova, valve, alice):
    await sova.serve(valve)
    valve.link.loses = lambda it, upward: it.code is aiocoap.CHANGED
    assert (failure(await alice.send()), len(valve.requests)) == ("OUTCOME_UNKNOWN", 1)


async def test_a_challenge_to_a_retransmission_is_not_answered(sova, valve, alice):
    await sova.serve(valve)
    valve.answer, lost = aiocoap.Message(code=aiocoap.UNAUTHORIZED, echo=b"rebooted"), []
    valve.link.loses = lambda it, upward: it.code is aiocoap.POST and not lost and not lost.append(it)
    assert (failure(await alice.send()), len(valve.requests)) == ("OUTCOME_UNKNOWN", 1)


async def test_an_address_that_is_not_trusted_passes_the_egress_policy(valve):
    resolver = Resolver()
    resolver.names["valve.example"], url = "127.0.0.1", URL(valve.url).with_host("valve.example")
    remote = Remote(url, client := Client(resolver=resolver), trusted=False, connect_timeout=5)
    with pytest.raises(EgressDenied):
        await remote.request(Code.POST, url, b"open")
    assert valve.link.client is None
    client.egress = EgressSettings.read({"allow": ["127.0.0.1/32"]})
    assert (await remote.request(Code.POST, url, b"open")).body == b"open"
    del resolver.names["valve.example"]
    with pytest.raises(Unreachable, match="does not resolve"):
        await remote.request(Code.POST, url, b"open")


async def test_a_wrong_secret_is_unreachable_and_is_named(sova, device, alice):
    await sova.serve(device, auth={"oscore": secret_of("wrong")})
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE.*auth\.oscore"):
        await alice.send()


async def test_a_task_is_observed_across_a_crash_and_a_reboot_until_it_is_canceled(sova, device, alice):
    await sova.serve(device, auth={"oscore": AGENT_SECRET})
    task = await alice.send("work 600", wait=False)
    [job] = await until(lambda: list(device.jobs.values()))
    await until(lambda: job.observers == 1)
    await sova.crash()
    await until(lambda: job.observers == 0)
    device.context.recipient_replay_window._index = None  # So it challenges with Echo.
    await sova.start()
    await until(lambda: job.observers == 1)
    job.show(message="Halfway")

    async def has_heard():
        return "message" in (it := await alice.get(task))["status"] and said(it) == "Halfway"

    await until(has_heard)
    assert state(await alice.cancel(task)) == "canceled"
    await until(lambda: job.observers == 0 and not device.working)


async def test_one_sova_calls_an_agent_behind_another(edge, agent, session, seen, tmp_path):
    await edge.serve()
    front = Gateway(tmp_path / "front")
    secret = {"secret": secret_of("pump"), "client_id": context_of("pump").sender_id.hex()}
    await front.serve(SimpleNamespace(url=edge.url + "/agents/agent"), auth={"oscore": secret})
    try:
        alice = Caller(front, session, "alice", seen)
        task, _ = await alice.paused(agent)
        sending = alice.send("x" * 5000, task=task)
        turn = (await agent.receive()).accept()
        turn.chunk("y" * 3000)
        turn.complete("z" * 3000)
        assert (turn.text, output(await sending)) == ("x" * 5000, "y" * 3000 + "z" * 3000)
        sending = alice.send()
        (await agent.receive()).reply("bare")
        assert (await sending)["parts"] == [{"text": "bare"}]
    finally:
        await front.stop()

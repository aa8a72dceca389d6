"""Agents that dial in: a device that speaks the wire itself, and the connector."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

import sova as sova_package
from bench.cable import Cable
from sova import connector as connector_module
from sova.connector import Connector
from sova.model.errors import ConfigError
from sova.net import websocket
from tests.calls.harness import KEYS, Refused, failure, message, output, said, state, until
from tests.files.shelf import MIB, Shelf, noise, on_disk, results, serving, with_file
from tests.operations.certificates import Authority
from tests.peers.scripted import echo
from tests.sockets.ends import CARD, dial_in, open_socket


async def serve(sova, config=None, **settings):
    await sova.serve(urls=None, config=config, **{"dial_in": "bob", **settings})


@pytest.fixture
async def cable(sova):
    await serve(sova)
    async with Cable(sova.node.site.listen.port) as cable:
        yield cable


@pytest.fixture
async def connect(cable, tmp_path, monkeypatch):
    """Starts a connector, after stopping the one before."""
    monkeypatch.setattr(connector_module, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(connector_module, "LOOK_INTERVAL", 0.02)
    async with AsyncExitStack() as stack:

        async def start(agent, key=KEYS["bob"], name="agent"):
            await stack.aclose()
            connector = Connector(agent, cable.url, key, name=name, folder=tmp_path / "connector")
            await (await stack.enter_async_context(connector)).connected()
            return connector

        yield start


def claims(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


async def refusal(dialling):
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await dialling
    return refused.value.status


async def test_a_device_is_described_and_called_and_is_sent_a_doubtful_message_again(sova, session, alice):
    await serve(sova)
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE.*has not dialled in"):
        await alice.send()
    device = await dial_in(session, sova, "agent", headers={"Sova-Max-Message": "4000"})
    assert device.greeting["method"] == "sova/Ready"
    async with alice.http("GET", "/.well-known/agent-card.json") as response:
        assert (await response.json())["description"] == CARD["description"]
    with pytest.raises(Refused, match=r"TOO_LARGE.*4,000 bytes"):
        await alice.send("x" * 4000)

    sending, request = alice.send("how warm?"), await device.hear()
    assert (request["method"], request["serviceParams"]["sova-owner"]) == ("SendMessage", "key/alice")
    assert KEYS["alice"] not in json.dumps(request)
    await device.socket.close()
    await until(lambda: sova.node.directory.get("agent").availability != "up")
    await asyncio.sleep(0.3)  # Longer than a caller's retries last.
    device = await dial_in(session, sova, "agent")
    again = await device.hear()
    assert again["params"] == request["params"]
    await device.complete(again, "21 degrees")
    assert output(await sending) == "21 degrees"


async def test_only_the_named_caller_may_dial_in_and_an_admin_takes_only_a_free_name(sova, session, agent):
    callers = {"alice": {"key": KEYS["alice"]}, "bob": {"key": KEYS["bob"], "allow": []}}
    await serve(sova, {"agents": {"other": agent.url}, "callers": callers, "anonymous": True})
    admin = sova.home.admin_key.read_text().strip()
    for name, who, status in (
        ("agent", "", 401),
        ("agent", "alice", 403),
        ("agent", admin, 403),
        ("other", admin, 403),
        ("free", "bob", 403),
        ("no name", admin, 403),
    ):
        assert await refusal(dial_in(session, sova, name, who)) == status, (name, who)
    assert await refusal(dial_in(session, sova, "agent", headers={"Sova-On-Behalf-Of": "carol"})) == 403
    assert (await dial_in(session, sova, "agent")).greeting["method"] == "sova/Ready"
    assert (await dial_in(session, sova, "agent", card={"skills": 1})).greeting == 4000

    await dial_in(session, sova, "free", admin)
    await until(lambda: sova.node.directory.get("free").recorded)
    await sova.restart()
    assert sova.node.directory.get("free").description.name == CARD["name"]
    assert await refusal(dial_in(session, sova, "free", "bob")) == 403
    assert (await dial_in(session, sova, "free", admin)).greeting["method"] == "sova/Ready"


async def test_a_connection_outlasts_a_reload_but_not_a_change_of_hands_or_key(sova, session, alice, monkeypatch):
    monkeypatch.setattr(websocket, "TICK", 0.2)
    await serve(sova)
    device = await dial_in(session, sova, "agent")
    hearing = asyncio.ensure_future(device.hear())
    await serve(sova, concurrency=3)
    sending = alice.send()
    await device.complete(await hearing, "still here")
    hearing = asyncio.ensure_future(device.hear())  # It answers pings only while it listens.
    assert output(await sending) == "still here"

    await serve(sova, dial_in="alice")
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    assert await hearing == 1008

    hearing = asyncio.ensure_future((await dial_in(session, sova, "agent", "alice")).hear())
    await serve(sova, {"callers": {"alice": {"key": "another-key-of-alices"}}}, dial_in="alice")
    assert await hearing == 4001


async def test_streams_questions_and_cancel_reach_a_local_agent_that_learns_who_called(
    sova, connect, agent, alice, bob
):
    await connect(agent.url)
    opening, turn = alice.stream("book"), await agent.receive()
    token = claims(turn.headers["Sova-Identity"])
    assert (token["sub"], token["aud"], token["iss"]) == ("key/alice", "agent", sova.node.site.signer.issuer)
    turn.accept().chunk("a table")
    stream = await opening
    assert (await stream.take(3))[1:] == ["working", "+a table"]
    turn.ask("For how many?")
    assert await stream.rest() == ["input-required"]
    [task] = await alice.tasks()
    answering, answer = alice.send("two", task=task), await agent.receive()
    assert answer.message["taskId"] == turn.job.id
    answer.complete(" for two")
    assert output(await answering) == "a table for two"

    task, turn = await bob.working(agent)
    assert state(await bob.cancel(task)) == turn.job.state == "canceled"
    assert claims(agent.requests[-1].headers["Sova-Identity"])["sub"] == "key/bob"


async def test_a_task_runs_once_through_a_dead_link_a_crash_and_a_restart_of_the_connector(
    sova, cable, connect, agent, alice, monkeypatch
):
    monkeypatch.setattr(websocket, "TICK", 0.2)
    await connect(agent.url)
    sending, turn = alice.send("once", wait=False), await agent.receive()
    cable.stall()  # The connector has it, and Sova never hears so.
    turn.accept().chunk("one ")
    task = await alice.sees(await sending, "working")

    await sova.restart()
    cable.to_port = sova.node.site.listen.port
    turn.chunk("two ")
    await connect(agent.url)
    turn.complete("three")
    assert output(await alice.sees(task, "completed")) == "one two three"
    assert len(agent.turns) == 1


async def test_a_second_connector_takes_the_place_of_the_first_which_stops(cable, connect, agent, alice, tmp_path):
    agent.on["send"] = echo
    first = await connect(agent.url)
    async with Connector(agent.url, cable.url, KEYS["bob"], name="agent", folder=tmp_path / "second") as second:
        await second.connected()
        with pytest.raises(ConfigError, match="another connector"):
            await first.run()
        assert output(await alice.send("hi")) == "hi"
    with pytest.raises(ConfigError, match="`dial_in: alice`"):
        await connect(agent.url, KEYS["alice"])


async def test_sova_is_told_when_the_local_agent_stops_and_starts(sova, connect, agent, alice):
    agent.on["send"] = echo
    await connect(agent.url)
    await agent.stop()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    await until(lambda: sova.node.directory.get("agent").availability == "down")
    await agent.start()
    await until(lambda: sova.node.directory.get("agent").availability == "up")
    assert output(await alice.send("back")) == "back"


async def test_a_function_keeps_its_schema_knows_its_caller_and_calls_onward_for_them(sova, connect, agent, alice):
    @sova_package.agent
    async def forecast(city: str, days: int, context: sova_package.Context) -> str:
        """Forecasts the weather."""
        unit = await context.ask("Which unit?")
        async with sova_package.AsyncClient() as client:
            return f"{context.caller} {days} {unit} {(await client.call('other', city)).text}"

    agent.on["send"] = echo
    await serve(sova, {"agents": {"other": agent.url}}, may_call=["other"])
    await connect(forecast)
    [skill] = (await sova.node.exchange.describe(sova.node.directory.get("agent"))).skills
    assert skill.input_schema["required"] == ["city", "days"]
    task = await alice.send('{"city": "Oslo", "days": 3}')
    assert said(task) == "Which unit?"
    assert output(await alice.send("C", task=task)) == "key/alice 3 C Oslo"
    assert claims(agent.turns[0].headers["Sova-Identity"])["act"] == {"sub": "agent"}


async def test_a_file_at_the_local_agents_own_address_arrives_as_bytes(connect, agent, alice):
    await connect(agent.url)
    sending, turn = alice.send(), await agent.receive()
    turn.chunk({"url": agent.url + agent.card_path}, last=True)
    turn.complete()
    [artifact] = (await sending)["artifacts"]
    assert json.loads(base64.b64decode(artifact["parts"][0]["raw"])) == agent.card


async def test_a_large_file_goes_to_a_sleeping_agent_and_another_comes_back_through_a_cut(
    sova, session, cable, connect, agent, alice, caplog
):
    await serve(sova, {"files": {"max_inline": "1KiB"}}, offline="queue")
    shelf, scan, film = Shelf(sova, session, alice.headers), noise(2000), noise(33 * MIB)
    task = await alice.send(message(parts=[{"url": await shelf.put(it)} for it in (b"small", scan)]))
    serving(agent, film)
    connector = await connect(agent.url)
    turn = (await agent.receive()).accept()
    small, large = turn.message["parts"]
    assert base64.b64decode(small["raw"]) == b"small" and large["url"].startswith(f"{cable.url}/files/")
    assert await shelf.but({}).get(large["url"]) == scan

    await alice.sees(task, "working")
    cable.unplug()
    turn.chunk({"url": f"{agent.url}/out/film.mp4"})
    await until(lambda: "cannot upload" in caplog.text)
    cable.plugged = True
    await until(lambda: len(on_disk(sova)) == 3 and not any(connector._node.home.files.iterdir()))
    await connect(agent.url)
    turn.complete()
    [part] = results(await alice.sees(task, "completed"))
    assert (part["filename"], part["mediaType"]) == ("film.mp4", "video/mp4") and part["url"].startswith(sova.url)
    assert await shelf.get(part["url"]) == film and len(on_disk(sova)) == 3


async def test_a_file_that_the_connector_cannot_fetch_fails_the_task_and_shows_no_address(connect, agent, alice):
    async def guarded(_):
        return web.Response(status=401)

    serving(agent, guarded)
    agent.on["send"] = lambda turn: turn.complete({"url": f"{agent.url}/out/a"})
    await connect(agent.url)
    task = await alice.send()
    assert failure(task) == "FILE_NOT_KEPT" and "HTTP status 401" in said(task)


async def test_a_function_downloads_the_link_that_it_is_sent(sova, session, connect, alice, tmp_path):
    @sova_package.agent
    def measure(context: sova_package.Context) -> str:
        """Measures a file."""
        with sova_package.Client() as client:
            return str(client.download(context.urls[0], tmp_path).stat().st_size)

    await serve(sova, files={"links": True})
    await connect(measure)
    assert output(await alice.send(with_file(await Shelf(sova, session, alice.headers).put()))) == "256"


async def test_a_repeat_runs_once_though_the_links_in_it_have_changed(sova, cable, connect, agent, alice):
    await serve(sova, files={"upload": True, "sova_url": "http://before.example"})
    await connect(agent.url)
    sending, turn = alice.send("once", wait=False), await agent.receive()
    cable.stall()
    turn.complete("done")
    task = await sending
    await serve(sova, files={"upload": True, "sova_url": "http://after.example"})
    agent.on["send"] = echo
    await sova.restart()
    cable.to_port = sova.node.site.listen.port
    await connect(agent.url)
    await alice.sees(task, "completed")
    assert len(agent.turns) == 1


async def test_a_person_answers_a_queued_tasks_question_and_a_cancellation_waits(
    sova, session, connect, agent, alice, webhook
):
    await serve(sova, offline="queue", notify=webhook.url)
    asking, unwanted = await alice.send("ask", contextId="x"), await alice.send("work", contextId="x")
    connector = await connect(agent.url)
    (await agent.receive()).ask("Which one?")
    working = (await agent.receive()).accept()
    await alice.sees(unwanted, "working")
    [notice] = await until(lambda: webhook.accepted)
    await connector.__aexit__()
    await until(lambda: sova.node.directory.get("agent").absent)
    async with session.post(notice["metadata"]["event_payload"]["link"], data={"answer": "this one"}) as response:
        assert response.status == 200
    assert state(await alice.cancel(unwanted)) == "canceled"
    agent.on["send"] = echo
    await connect(agent.url)
    assert output(await alice.sees(asking, "completed")) == "this one"
    await until(lambda: working.job.state == "canceled")


async def test_a_cancel_reaches_a_model_that_has_yet_to_say_a_word(connect, agent, alice):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def model(http):
        if http.method == "GET":
            return web.json_response({"data": [{"id": "slow"}]})
        asked.set()
        try:
            return await asyncio.Future()
        finally:
            hung_up.set()

    await agent.stop()
    agent._handle = model
    await agent.start()
    await connect({"url": f"{agent.url}/v1", "protocol": "openai"})
    task = await alice.send(wait=False)
    await until(asked.is_set)
    canceled = await alice.cancel(task)
    assert state(canceled) == "canceled" and said(canceled).startswith(f"Task {task['id']} was canceled")
    await until(hung_up.is_set)


async def test_a_mailbox_keeps_messages_in_order_until_the_agent_dials_in(sova, connect, agent, alice):
    await serve(sova, offline="queue")
    tasks = [await alice.send(str(number), contextId="walk") for number in range(5)]
    assert {state(it) for it in tasks} == {"submitted"}
    agent.on["send"] = echo
    await connect(agent.url)
    assert (
        [output(await alice.sees(it, "completed")) for it in tasks] == [it.text for it in agent.turns] == list("01234")
    )


async def test_both_directions_work_over_tls_with_client_certificates(sova, agent, tmp_path):
    agent.on["send"], authority = echo, Authority(tmp_path / "ca")
    own = authority.issue("device")
    await serve(sova, {"tls": authority.issue() | {"client_ca": authority.file}})
    shown = {"ca": authority.file, "cert": own["cert"], "cert_key": own["key"]}
    async with (
        Connector(agent.url, sova.url, KEYS["bob"], name="agent", folder=tmp_path / "it", **shown) as connector,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=authority.client(own))) as session,
    ):
        await connector.connected()
        client, text = await open_socket(session, f"{sova.url}/agents/agent"), "x" * 2**20
        assert output((await client.call("SendMessage", message=message(text)))["result"]["task"]) == text

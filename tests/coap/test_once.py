"""A message runs once, however often its datagram arrives."""

import time

import pytest
from aiocoap import POST, Message

from sova.net.coap.request import EXCHANGE_LIFETIME
from sova.net.coap.sequences import RANGE, Sequences
from tests.coap.device import AGENT, request, said, value
from tests.peers.coap import context_of
from tests.peers.scripted import echo

UNPROTECTED = {"unprotected": "valve"}


@pytest.fixture(autouse=True)
def echoing(agent):
    agent.on["send"] = echo


async def test_a_retransmission_gets_the_same_datagram(pump, agent):
    sent = pump.send(request(POST, AGENT, "open"))
    pump.write(sent.datagram)
    assert said(await pump.response(sent)) == "2.04 open"
    pump.write(sent.datagram)
    first = await pump.read()
    pump.write(sent.datagram)
    assert (await pump.read(), len(agent.turns)) == (first, 1)
    assert (said(await pump.post("open")), len(agent.turns)) == ("2.04 open", 2)


@pytest.mark.parametrize("restarts", [0, 1, 2])
async def test_a_copy_from_a_new_port_or_after_a_crash_gets_the_first_task(edge, pump, agent, restarts):
    sent = pump.send(request(POST, AGENT, {"parts": "open"}))
    task = value(await pump.response(sent))
    for _ in range(restarts or 1):
        await edge.sova.restart() if restarts else pump.move()
        pump.write(sent.datagram)
        challenge = await pump.response(sent)
        assert (said(challenge), len(agent.turns)) == ("4.01", 1)
        sent = pump.send(sent.request.copy(echo=challenge.opt.echo))
        assert value(await pump.response(sent)) == task
    assert value(await pump.post({"parts": "open"}, echo=challenge.opt.echo)) != task
    assert len(agent.turns) == 2


async def test_no_recorded_datagram_is_served_again_before_or_after_a_crash(edge, new_device, agent):
    await edge.serve()
    pump = new_device("pump")
    recorded = [pump.send(request(POST, AGENT, "open"))]
    recorded += [pump.send(recorded[0].request.copy(echo=(await pump.response(recorded[0])).opt.echo))]
    await pump.response(recorded[1])
    recorded += [pump.send(request(POST, AGENT, "shut"))]
    await pump.response(recorded[2])
    for step in (None, edge.sova.restart, lambda: pump.get(AGENT)):
        await step() if step else None
        copier = new_device(pump.context)
        for it in recorded:
            copier.write(it.datagram)
            assert (await copier.response(it)).code.dotted == "4.01"
    assert [it.text for it in agent.turns] == ["open", "shut"]


async def test_a_device_that_has_lost_its_sequence_number_is_refused(pump, new_device, agent):
    await pump.post("open")
    assert said(await new_device(context_of("pump")).post("shut")) == "4.01 Replay detected"
    assert len(agent.turns) == 1


async def test_answers_to_challenges_may_overtake_each_other(edge, new_device, agent):
    await edge.serve()
    pump, asked = new_device("pump"), request(POST, AGENT, "open")
    echoes = [(await pump.response(pump.send(asked))).opt.echo for _ in range(2)]
    for number, it in zip((11, 10), echoes, strict=True):
        pump.context.sender_sequence_number = number
        assert said(await pump.response(pump.send(asked.copy(echo=it)))) == "2.04 open"
    assert len(agent.turns) == 2


async def test_sova_never_uses_a_sequence_number_twice(edge, pump):
    numbers = []
    for _ in range(3):
        await edge.sova.restart()
        pump.send(request(POST, AGENT, "open"))
        numbers.append(int.from_bytes(Message.decode(await pump.read()).opt.oscore[1:]))
    assert numbers == sorted(set(numbers))


async def test_sequence_numbers_rise_across_ranges_nodes_and_a_wiped_store(edge):
    await edge.serve()
    catalog, now = edge.sova.node.store.catalog, time.time()
    one, other = (Sequences(catalog.advance, lambda: now).of(b"key") for _ in range(2))
    taken = [await it.take() for _ in range(RANGE + 1) for it in (one, other)]
    assert len(set(taken)) == len(taken)
    for name in await catalog.facts("oscore-"):
        await catalog.remove_fact(name)
    assert await Sequences(catalog.advance, lambda: now + 60).of(b"key").take() > max(taken)


@pytest.mark.parametrize(
    ("address", "body"), [(AGENT, {"parts": "open"}), (f"{AGENT}/wot/actions/talk", {"text": "open"})]
)
async def test_an_unprotected_copy_runs_once_unless_its_device_has_started_over(
    edge, new_device, agent, monkeypatch, address, body
):
    await edge.serve(coap=UNPROTECTED | {"verified": []})
    plain = new_device(None)
    sent = plain.send(request(POST, address, body))
    first = value(await plain.settle(sent))
    await edge.sova.restart()
    plain.write(sent.datagram)
    assert (value(await plain.settle(sent)), len(agent.turns)) == (first, 1)

    await edge.sova.restart()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + EXCHANGE_LIFETIME)
    plain.write(sent.datagram)
    assert (value(await plain.settle(sent)) != first, len(agent.turns)) == (True, 2)


async def test_a_device_that_goes_on_sending_an_old_echo_runs_a_copy_once_across_a_crash(edge, new_device, agent):
    await edge.serve()
    pump, asked = new_device("pump"), request(POST, AGENT, "open")
    echo = (await pump.response(pump.send(asked))).opt.echo
    await pump.response(pump.send(asked.copy(echo=echo)))
    sent = pump.send(request(POST, AGENT, "shut", echo=echo))
    await pump.response(sent)
    await edge.sova.restart()
    pump.write(sent.datagram)
    assert said(await pump.settle(sent)) == "2.04 shut"
    assert [it.text for it in agent.turns] == ["open", "shut"]

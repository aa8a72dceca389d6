"""The binding, as a device sees it."""

import asyncio
import json
from decimal import Decimal

import cbor2
import pytest
from aiocoap import GET, NON, POST, PUT, RST, Message

from sova.net.coap import responder
from tests.calls.harness import state, until
from tests.coap.device import AGENT, request, said, value
from tests.peers.coap import BYTES, CBOR, JSON, TEXT, client, context_of, secret_of
from tests.peers.scripted import echo


async def test_text_is_answered_in_text(pump, agent):
    agent.on["send"] = echo
    assert said(await pump.post("Zürich")) == "2.04 Zürich"
    assert said(await pump.settle(pump.send(request(POST, AGENT, "again"), kind=NON))) == "2.04 again"


async def test_a_question_in_text_comes_with_the_place_to_answer_it(pump, agent):
    posting = pump.post("Book a table")
    (await agent.receive()).ask("For how many?")
    question = await posting
    assert said(question) == "2.01 For how many?"
    posting = pump.post("Two", "/" + "/".join(question.opt.location_path))
    (turn := await agent.receive()).status("failed", "Full up")
    assert (turn.text, len(agent.jobs)) == ("Two", 1)
    assert said(await posting) == f"5.02 FAILED {question.opt.location_path[-1]}: Full up"


async def test_an_answer_that_is_not_text_is_not_passed_off_as_text(pump, agent):
    posting = pump.post("Draw")
    (turn := await agent.receive()).chunk({"raw": "AAH/"})
    turn.complete()
    code, _, task_id, *_ = said(await posting).replace(":", "").split()
    assert code == "4.06"
    assert value(await pump.get(f"{AGENT}/tasks/{task_id}", accept=CBOR))["parts"] == [{"raw": b"\0\1\xff"}]


async def test_the_short_answer_has_the_ids_the_state_and_the_result(pump, agent):
    agent.on["send"] = echo
    response = await pump.post('"hello"', AGENT + "?context=kitchen&id=m1", content_format=JSON)
    task = json.loads(response.payload)
    assert task == {"task": task["task"], "context": "kitchen", "state": "completed", "parts": ["hello"]}
    assert agent.turns[0].message["messageId"] == "m1"


async def test_everything_in_a_message_reaches_the_agent_and_comes_back(pump, agent):
    data = {"big": 2**70, "exact": Decimal("0.1234567890123456789012345"), "bytes": b"\xff"}
    parts = [{"raw": bytes(range(256)), "filename": "a.bin", "unknown": {"x": 1}}, {"data": data}, {"data": None}]
    more = {"output_modes": ["text/plain"], "metadata": {"b": 2}, "trace": {"traceparent": "00-ab-cd-01"}}
    posting = pump.post({"id": "m", "parts": parts, "metadata": {"a": 1}, "request": more}, AGENT + "?full")
    (turn := await agent.receive()).complete("done")
    task = value(await posting)
    assert b'{"big":1180591620717411303424,"exact":0.1234567890123456789012345,"bytes":"/w=="}' in turn.body
    assert (turn.message["parts"][0]["x"], turn.params["metadata"]) == (1, {"b": 2})
    assert turn.params["configuration"]["acceptedOutputModes"] == ["text/plain"]
    assert turn.headers["traceparent"] == "00-ab-cd-01"
    parts[1]["data"]["bytes"] = "/w=="
    assert task["history"] == [{"id": "m", "role": "user", "parts": parts, "metadata": {"a": 1}}]
    assert task["artifacts"] == [{"id": "answer", "parts": ["done"]}]


async def test_an_unknown_field_cannot_pose_as_one_of_the_agents_protocol(pump, agent):
    agent.on["send"] = echo
    await pump.post({"parts": "a", "unknown": {"taskId": "another's", "task_id": "another's"}})
    assert not agent.turns[0].message.keys() & {"taskId", "task_id"}


async def test_any_other_format_is_a_file(pump, agent):
    agent.on["send"] = lambda turn: turn.complete("seen")
    assert value(await pump.post(b"\x89PNG", content_format=23, accept=CBOR))["parts"] == ["seen"]
    assert agent.turns[0].message["parts"] == [{"raw": "iVBORw==", "mediaType": "image/png"}]


async def test_bad_input_is_refused_and_nothing_runs(pump, agent):
    for asked, expected in [
        (request(POST, AGENT), "4.00 INVALID_PARAMS: the request has no payload"),
        (request(POST, AGENT, b"\xff"), "4.00 INVALID_REQUEST: the text is not UTF-8"),
        (request(POST, AGENT, "{", content_format=JSON), "4.00 JSON_PARSE_ERROR"),
        (request(POST, AGENT, b"\x61a\x00", content_format=CBOR), "4.00 INVALID_REQUEST: the body goes on"),
        (request(POST, AGENT, {"temperature": 21}), "4.00 INVALID_PARAMS: a message needs `parts`"),
        (request(POST, AGENT, {"parts": "a", "ID": "1"}), "4.00 INVALID_PARAMS: there is no field `ID`"),
        (request(POST, AGENT, {"parts": [7]}), "4.00 INVALID_PARAMS: in a part, expected `object`"),
        (request(POST, AGENT, {"parts": {"text": "a", "data": 1}}), "4.00 INVALID_PARAMS: a part must hold exactly"),
        (request(POST, AGENT, {"parts": []}), "4.00 INVALID_PARAMS: a message needs at least one part"),
        (request(POST, AGENT + "?id=2", {"parts": "a", "id": "1"}), "4.00 INVALID_PARAMS: the body and the address"),
        (request(POST, AGENT + "?wait=no", "a"), "4.00 INVALID_PARAMS: the query"),
        (request(POST, AGENT, "a", content_format=64999), "4.15 CONTENT_TYPE_NOT_SUPPORTED"),
        (request(POST, AGENT, "a", accept=BYTES), "4.06"),
        (request(POST, AGENT, "a", if_none_match=True), "4.02 INVALID_REQUEST: option 5"),
        (request(PUT, AGENT, "a"), "4.05"),
        (request(POST, "/agents/nobody", "a"), "4.04 NOT_FOUND"),
        (request(POST, "/agents/\0", "a"), "4.04 NOT_FOUND"),
        (request(POST, AGENT + "/tasks", "a"), "4.04 NOT_FOUND"),
        (request(POST, "/", "a"), "4.04 NOT_FOUND"),
        (request(GET, AGENT, accept=TEXT), "4.06"),
    ]:
        assert said(await pump.settle(pump.send(asked))).startswith(expected)
    assert agent.turns == []


async def test_a_slow_answer_is_acknowledged_first_and_repeated_until_the_device_has_it(pump, agent, monkeypatch):
    monkeypatch.setattr(responder, "PIGGYBACK", 0)
    monkeypatch.setattr("sova.net.coap.wire.ACK_TIMEOUT", 0.05)
    sent = pump.send(request(POST, AGENT, "slow"))
    assert await pump.read() == b"\x60\x00" + sent.datagram[2:4]
    (await agent.receive()).complete("done")
    assert said(await pump.response(sent, reply=None)) == said(await pump.response(sent)) == "2.04 done"


async def test_an_observer_follows_a_task_through_a_question_to_its_end(pump, new_device, agent):
    address, turn = await pump.working(agent)
    observing = await pump.observe(address)
    turn.chunk("a")
    assert value(await pump.response(observing))["parts"] == ["a"]
    turn.ask("More?")
    assert value(await pump.response(observing))["message"] == ["More?"]
    answering = new_device(pump.context).post("yes", address)
    (await agent.receive()).complete("b")
    while (last := await pump.response(observing)).opt.observe is not None:
        assert value(last)["state"] != "completed"
    assert (value(last)["state"], value(last)["parts"], said(await answering)) == ("completed", ["ab"], "2.04 b")
    assert (await pump.get(address, observe=0)).opt.observe is None


async def test_cancelling_ends_the_observation(pump, new_device, agent):
    address, _ = await pump.working(agent)
    observing = await pump.observe(address)
    assert value(await new_device(pump.context).delete(address))["state"] == "canceled"
    last = await pump.response(observing)
    assert (value(last)["state"], last.opt.observe) == ("canceled", None)


@pytest.mark.parametrize("how", ["reset", "deregister", "silence"])
async def test_an_observer_that_leaves_is_forgotten_and_its_task_goes_on(edge, pump, agent, how, monkeypatch):
    address, turn = await pump.working(agent)
    observing = await pump.observe(address)
    if how == "reset":
        turn.chunk("a")
        await pump.response(observing, reply=RST)
    elif how == "deregister":
        await pump.response(pump.send(request(GET, address, observe=1), token=observing.datagram[4:6]))
    else:
        monkeypatch.setattr(responder, "REFRESH", 0)
        monkeypatch.setattr("sova.net.coap.wire.ACK_TIMEOUT", 0.001)
        await edge.listener.review()
    await until(lambda: not edge.listener._open)
    pump.move()
    turn.complete("b")
    await until(lambda: edge.sova.pool.busy == 0)
    assert value(await pump.get(address, accept=CBOR))["state"] == "completed"


async def test_a_drain_ends_observations_and_lets_a_call_finish(edge, pump, new_device, agent):
    address, _ = await pump.working(agent)
    observing, calling = await pump.observe(address), new_device(pump.context).post("last")
    turn = await agent.receive()
    draining = asyncio.ensure_future(edge.sova.node.drain())
    for response in (await pump.response(observing), await pump.post("late")):
        assert (said(response)[:18], response.opt.max_age, response.opt.observe) == ("5.03 SHUTTING_DOWN", 1, None)
    turn.complete("done")
    assert said(await calling) == "2.04 done"
    await draining


async def test_a_slice_past_its_rate_and_an_agent_that_is_away_say_when_to_come_back(edge, pump, agent):
    agent.on["send"] = echo
    callers = {"pump": {"oscore": secret_of("pump"), "slice": "slow"}}
    await edge.serve(callers=callers, slices={"slow": {"caller_rate": "1/m"}})
    assert said(await pump.post("one")) == "2.04 one"
    refused = await pump.post("two")
    assert said(refused).startswith("4.29 OVERLOADED") and 50 < refused.opt.max_age <= 60
    await edge.serve()
    await agent.stop()
    refused = await pump.post("three")
    assert said(refused).startswith("5.03 AGENT_UNREACHABLE") and refused.opt.max_age >= 1


async def test_aiocoap_sends_and_fetches_blocks(edge, agent, alice):
    await edge.serve()
    agent.on["send"], text = echo, "é" * 10_000
    async with client(context_of("alice")) as it:
        # With so long an id, aiocoap cuts each protected block in two again.
        sending = Message(code=POST, uri=f"{edge.url}{AGENT}?id={'x' * 200}", payload=text.encode(), accept=CBOR)
        task = value(await it.request(sending).response)
    assert task["parts"] == [text]
    assert state(await alice.get({"id": task["task"]})) == "completed"


async def test_aiocoap_observes_a_task_of_several_blocks(edge, pump, agent):
    address, turn = await pump.working(agent)
    async with client(pump.context) as it:
        observing = it.request(Message(code=GET, uri=edge.url + address, observe=0, accept=CBOR))
        await observing.response
        news = aiter(observing.observation)
        turn.chunk("a" * 3000)
        assert value(await anext(news))["parts"] == ["a" * 3000]
        turn.status("completed")
        assert cbor2.loads((await anext(news)).payload)["state"] == "completed"


async def test_blocks_must_fit_the_limit_and_each_other(edge, pump, new_device, agent):
    await edge.serve(coap={"max_body": 1024})
    agent.on["send"] = echo
    too_large = await pump.post(b"a" * 512, block1=(0, True, 5), size1=1025)
    assert (too_large.code.dotted, too_large.opt.size1) == ("4.13", 1024)
    codes = [(await pump.post(b"a" * 512, block1=(number, True, 5))).code.dotted for number in (0, 1, 2, 1)]
    assert codes == ["2.31", "2.31", "4.13", "4.08"]
    assert (await pump.post(b"short", block1=(0, True, 0))).code.dotted == "4.00"
    await pump.post(b"a" * 16, block1=(0, True, 0))
    pump.context, own = context_of("valve"), pump.context
    assert (await pump.post(b"b", block1=(1, False, 0))).code.dotted == "4.08"
    pump.context = own
    first = await pump.post(b"c", block1=(1, False, 0))
    assert (first.payload, first.opt.block2.more, first.opt.size2) == (b"a" * 16, True, 17)
    assert said(await pump.post(b"", block2=(1, False, 0))) == "2.04 c"
    assert (await pump.post(b"", block2=(1, False, 0))).code.dotted == "4.08"
    assert len(agent.turns) == 1


async def test_blocks_of_two_formats_or_of_the_reserved_size_are_refused(pump, agent):
    agent.on["send"] = echo
    await pump.post(b"a" * 16, block1=(0, True, 0), content_format=BYTES)
    assert (await pump.post(b"b", block1=(1, False, 0), content_format=TEXT)).code.dotted == "4.08"
    assert (await pump.post(b"b", block2=(0, False, 7))).code.dotted == "4.00"
    assert not agent.turns

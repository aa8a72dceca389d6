"""An A2A agent over the LMOS socket. No peer that Sova did not write speaks it."""

from uuid import UUID

import aiohttp
import pytest

from tests.calls.harness import KEYS

THING = "urn:sova:agent:agent"


async def test_an_action_reports_its_chunks_and_then_its_end(served, agent, wot):
    async with wot.socket() as socket:
        spelled = {"thingID": THING, "messageID": "m", "correlationID": "c"}
        await socket.socket.send_json(spelled | {"messageType": "invokeAction", "action": "talk", "input": "hello"})
        turn = (await agent.receive()).accept()
        first = await socket.next()
        assert [first[it] for it in ("thingId", "correlationId", "action", "status")] == [THING, "c", "talk", "pending"]
        assert UUID(first["messageId"]).version == 4
        turn.chunk("one ")
        assert (await socket.next())["output"]["text"] == "one "
        asked, status = await socket.send("queryAction", action="talk"), await socket.next()
        assert (status["correlationId"], status["status"]) == (asked, "pending")
        turn.chunk("two")
        turn.complete()
        last = await socket.answer_to("c")
        assert (last["status"], last["output"]["text"]) == ("completed", "one two")
        assert (await socket.ask("cancelAction", action="talk"))["status"] == "completed"


async def test_cancelling_stops_the_invocation_that_it_names(served, agent, wot):
    async with wot.socket() as socket:
        first = await socket.send("invokeAction", action="talk", input="first")
        (await agent.receive()).accept()
        second = await socket.send("invokeAction", action="talk", input="second")
        turn = (await agent.receive()).accept()
        stopped = await socket.ask("cancelAction", action="talk", correlationId=first, reason="Too slow.")
        assert (stopped["status"], stopped["error"]["type"]) == ("failed", "urn:sova:error:TASK_CANCELED")
        turn.complete("done")
        assert (await socket.answer_to(second))["status"] == "completed"


async def test_a_task_outlives_its_socket_and_stays_its_owners(served, agent, wot):
    async with wot.socket() as socket:
        await socket.send("invokeAction", action="talk", input="hello", messageId="once")
        task_id, turn = (await socket.next())["taskId"], await agent.receive()
    turn.complete("done")
    async with wot.socket() as socket, wot.but(key=KEYS["bob"]).socket() as bobs:
        again = await socket.ask("invokeAction", action="talk", input="hello", messageId="once")
        assert (again["output"]["text"], again["taskId"], len(agent.turns)) == ("done", task_id, 1)
        for kind in ("queryAction", "cancelAction"):
            assert (await bobs.ask(kind, action="talk", taskId=task_id))["status"] == "404"


async def test_a_bad_message_gets_an_error_and_the_socket_goes_on(served, agent, wot):
    async with wot.socket() as socket:
        for text in ("{", "[]", '{"messageType": "readProperty"}'):
            await socket.socket.send_str(text)
            error = await socket.next()
            assert (error["messageType"], error["status"]) == ("error", "400")
            assert all(type(error[it]) is str for it in ("type", "title", "detail", "instance"))
        for status, kind, fields in (
            ("400", "actionStatus", {}),
            ("400", "invokeAction", {"action": 3}),
            ("400", "writeMultipleProperties", {"data": []}),
            ("404", "invokeAction", {"action": "talk", "input": "hello", "thingId": "urn:another"}),
            ("404", "queryAction", {"action": "talk"}),
            ("404", "subscribeEvent", {"event": "hot"}),
        ):
            assert (await socket.ask(kind, **fields))["status"] == status
    assert not agent.turns


async def test_the_handshake_needs_a_key_an_agent_and_the_sub_protocol(served, wot):
    for status, opening in ((401, wot.but(key=None).socket()), (404, wot.but("other").socket()), (400, wot.socket(()))):
        with pytest.raises(aiohttp.WSServerHandshakeError, match=str(status)):
            await opening.__aenter__()


async def test_an_action_that_waits_in_a_mailbox_is_reported_to_its_end(sova, agent, wot):
    await agent.stop()
    await sova.serve(agent, offline="queue")
    async with wot.socket() as socket:
        asked = await socket.send("invokeAction", action="talk", input="hello")
        assert (await socket.next())["status"] == "pending"
        await socket.ask("readProperty", name="none")
        await agent.start()
        (await agent.receive()).complete("done")
        assert (await socket.answer_to(asked))["output"]["text"] == "done"

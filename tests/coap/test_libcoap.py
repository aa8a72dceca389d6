"""libcoap's client. Debian's has no OSCORE, so it is the `unprotected` caller, and must prove its address."""

import asyncio
import json
import shutil
from pathlib import Path

import cbor2
import pytest

from tests.coap.device import AGENT
from tests.peers.processes import require
from tests.peers.scripted import PATIENCE, echo


@pytest.fixture
async def libcoap(edge):
    program = require(Path(shutil.which("coap-client-notls") or "coap-client-notls"), "apt-get install libcoap3-bin")
    await edge.serve(coap={"unprotected": "valve", "verified": []})
    started = []

    async def start(address, *arguments):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        command = (program, "-B", str(PATIENCE), *map(str, arguments), edge.url + address)
        started.append(await asyncio.create_subprocess_exec(*command, **pipes))
        return started[-1]

    yield start
    for it in started:
        if it.returncode is None:
            it.kill()
        await it.communicate()


async def output(starting):
    return (await (await starting).communicate())[0].decode().strip()


async def test_it_finds_an_agent_and_calls_it(edge, libcoap, agent):
    agent.on["send"] = echo
    assert (await output(libcoap("/.well-known/core?rt=sova.agent"))).startswith(f"<{AGENT}>;")
    assert await output(libcoap(AGENT, "-m", "post", "-e", "hello")) == "hello"
    assert len(agent.turns) == 1
    await edge.serve()
    assert await output(libcoap(AGENT, "-m", "post", "-e", "hello")) == "4.01 OSCORE required"


@pytest.mark.parametrize("block", [64, 1024])
async def test_it_sends_and_fetches_cbor_in_blocks(libcoap, agent, tmp_path, block):
    agent.on["send"] = lambda turn: (turn.chunk(turn.message["parts"][0]), turn.complete())
    content, sent, answer = bytes(range(256)) * 40, tmp_path / "sent", tmp_path / "answer"
    sent.write_bytes(cbor2.dumps(content))
    await output(libcoap(AGENT, "-m", "post", "-t", "cbor", "-b", block, "-f", sent, "-o", answer))
    assert (cbor2.loads(answer.read_bytes())["parts"], len(agent.turns)) == ([{"raw": content}], 1)


async def test_it_answers_a_question_observes_and_cancels(libcoap, agent):
    agent.on["send"] = lambda turn: turn.accept() if turn.text == "Two" else turn.ask("How many?")
    task = json.loads(await output(libcoap(AGENT, "-m", "post", "-t", "json", "-e", '"Book"')))
    address = f"{AGENT}/tasks/{task['task']}"
    assert task["message"] == ["How many?"]
    await output(libcoap(address + "?wait=0", "-m", "post", "-e", "Two"))
    observer = await libcoap(address, "-s", PATIENCE, "-w")

    async def heard():
        async with asyncio.timeout(PATIENCE):
            return json.loads(await observer.stdout.readline())

    assert (await heard())["state"] == "working"
    agent.turns[-1].chunk("a")
    assert (await heard())["parts"] == ["a"]
    assert json.loads(await output(libcoap(address, "-m", "delete")))["state"] == "canceled"
    assert (await heard())["state"] == "canceled"

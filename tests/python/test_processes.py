"""One real Sova: the client before a stock A2A agent, the official client before hosted ones, and the manual."""

import asyncio
import gc
import json
import re
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from a2a.types import TaskState

import sova
from sova import config
from sova.protocols.python.loading import with_hosted
from tests.interop import client_1_0
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.hosted import HostedAgent
from tests.peers.processes import PATIENCE, ROOT, Sova, StockAgent, running, wait_until

KEY = "alices-own-key"
MANUAL = (ROOT / "docs/python.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
FILES = dict(match.groups() for it in BLOCKS if (match := re.match(r"# (\w+\.py)\n(.*)", it, re.DOTALL)))
SCRIPTS = [it for it in BLOCKS if not it.startswith("#")]
UNRULY = """
import asyncio, logging, sova
logging.basicConfig()

@sova.agent
async def unruly(text: str):
    async def leave():
        raise {"SystemExit": SystemExit, "KeyboardInterrupt": KeyboardInterrupt}[text](3)
    await asyncio.gather(leave())
"""


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    for name, code in (FILES | {"unruly.py": UNRULY}).items():
        (folder / name).write_text(code)
    stock, hosted = StockAgent(folder), HostedAgent(folder)
    settings = {"agents": {"stock": stock.url, "hosted": hosted.settings}, "callers": {"alice": {"key": KEY}}}
    gateway = Sova(folder, settings, urls=[folder / "concierge.py", folder / "shop.py", f"{folder}/unruly.py:unruly"])
    with running(stock, gateway):
        wait_until(lambda: sova.Client(data=gateway.data).find("stock"), "the stock agent")
        yield gateway, stock, hosted


@pytest.fixture(autouse=True)
def gateway(peers, own_environment, monkeypatch):
    monkeypatch.setenv("SOVA_DATA", str(peers[0].data))
    return peers[0]


@pytest.fixture
def stock(peers):
    return peers[1]


@pytest.fixture
def client():
    return sova.Client(key=KEY)


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=100, **options)


def said(text, **fields):
    return {"message_id": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_the_manuals_scripts_print_what_their_comments_say(script, capsys):
    exec(script, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"# (.*)", script)


def test_a_hosted_agent_calls_onward_for_its_caller(peers):
    gateway, *_ = peers
    assert "costs" in sova.Client(key=KEY).call("clerk", "lamp").text
    wait_until(lambda: '"caller":"key/alice//clerk","agent":"quote"' in gateway.log.read_text(), "the onward call")


def test_the_manuals_config_and_the_examples_work(write, capsys):
    for name, code in FILES.items():
        write(name, code)
    [example] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert list(with_hosted(config.load(write("sova.yaml", example)).agents, [])) == ["prices", "tables"]
    assert (ROOT / "examples/concierge.py").read_text() == FILES["concierge.py"]
    assert len(FILES["concierge.py"].splitlines()) <= 10
    exec((ROOT / "examples/book.py").read_text(), {"input": lambda _: "2"})
    assert capsys.readouterr().out == "Dinner at eight: booked for 2.\n"


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
async def test_the_official_client_streams_answers_and_cancels_a_hosted_agent(gateway, peers, binding):
    hosted = peers[2]
    async with client_1_0.connect(gateway.agent_url("hosted"), binding, {"authorization": f"Bearer {KEY}"}) as a2a:
        assert a2a.card.description == "Says it back."
        asked = await a2a.send(said("ask"))
        assert (asked.status.state, asked.status.message.parts[0].text) == (
            TaskState.TASK_STATE_INPUT_REQUIRED,
            QUESTION,
        )
        updates = [it async for it in a2a.stream(said("chunks 3", task_id=asked.id))]
        assert [it.artifact.parts[0].text for it in updates if hasattr(it, "artifact")] == ["0 ", "1 ", "2 "]
        assert updates[-1].status.state == TaskState.TASK_STATE_COMPLETED
        working = await a2a.send(said("work 600"), return_immediately=True)
        wait_until(lambda: working.id in hosted.working(), "the work")
        assert (await a2a.cancel(working.id)).status.state == TaskState.TASK_STATE_CANCELED
        wait_until(lambda: working.id in hosted.canceled(), "the function to notice")


@pytest.mark.parametrize("agent", ["stock", "hosted"])
class TestEitherAgent:
    def test_text_bytes_and_data_come_back(self, client, agent):
        scan = sova.File(bytes(range(256)), "scan.png", "image/png")
        data = {"a": [1.5, None]} if agent == "stock" else [2**53 + 1, Decimal("1.00000000000000000001")]  # Protobuf.
        result = client.call(agent, "é 漢", data=data, files=[scan])
        assert (result.text, result.data, result.files, result.question) == ("é 漢", data, [scan], None)

    def test_a_question_is_answered_by_the_tasks_id_alone(self, client, agent):
        asked = client.call(agent, "ask")
        assert (asked.state, asked.question, client.wait(asked.id).question) == ("input-required", QUESTION, QUESTION)
        assert client.answer(asked.id, "Oslo").text == client.task(asked).text == "Oslo"

    @pytest.mark.parametrize(("text", "state", "why"), [("fail", "failed", FAILURE), ("reject", "rejected", REFUSAL)])
    def test_a_task_that_does_not_complete_raises(self, client, agent, text, state, why):
        with pytest.raises(sova.TaskFailed, match=why) as failure:
            list(client.stream(agent, text))
        assert failure.value.result.state == client.task(failure.value.task_id).state == state

    def test_chunks_that_arrive_together_come_one_by_one(self, client, agent):
        task = client.call(agent, "chunks 50")
        assert [it.text for it in client.stream(agent, "chunks 50")] == [it.text for it in task.parts]
        assert len(task.parts) == 50

    def test_a_task_goes_on_when_it_is_left_and_can_be_watched_listed_and_canceled(self, client, agent):
        with client.stream(agent, "chunks 2 600") as stream:
            assert next(stream).text == "0 "
        with pytest.raises(sova.TaskTimeout):
            client.wait(stream.result, timeout=0.05)
        [listed] = client.tasks(agent=agent, state=sova.State.WORKING)
        assert (listed.id, listed.owner) == (stream.result.id, "key/alice")
        watch = client.watch(listed)
        assert next(watch).text == "0 "
        client.cancel(listed)
        with pytest.raises(sova.TaskFailed, match="canceled"):
            next(watch)


def test_a_bare_message_is_a_result_too(client):
    reply = client.call("stock", "reply now")
    assert (reply.id, reply.state, reply.text, client.wait(reply)) == ("", "completed", "reply now", reply)
    assert len(json.loads(client.call(message="report", context=reply).text)["conversation"]) == 2


def test_a_repeat_runs_once(client, stock):
    assert len({client.call("stock", "hello", message_id="the-one").id for _ in range(2)}) == 1
    assert stock.runs()["the-one"] == 1


def test_mistakes_are_errors(client, gateway, monkeypatch):
    theirs = sova.Client(on_behalf_of="carol").call("hosted", "ask")
    for mistake, told in [
        (lambda: client.call("nobody", "hello"), "there is no agent"),
        (lambda: client.call("stock"), "nothing to send"),
        (lambda: client.call(message="hello"), "give an agent's name"),
        (lambda: client.call(need="zebras"), "no agent that Sova can call"),
        (lambda: client.call("stock", need="echo"), "give no agent"),
        (lambda: client.find("echo", colour="red"), "there is no filter"),
        (lambda: client.answer(theirs, "Oslo"), "there is no task"),
    ]:
        with pytest.raises(sova.CallerFault, match=told):
            mistake()
    with pytest.raises(TypeError, match="skil"):
        client.call("stock", "hello", skil="x")
    monkeypatch.setenv("SOVA_DATA", "elsewhere")
    monkeypatch.setenv("SOVA_URL", gateway.url)
    monkeypatch.setenv("SOVA_KEY", "wrong")
    with pytest.raises(sova.CallerFault, match="unknown or revoked"):
        sova.Client().tasks()


async def test_the_sync_client_works_in_a_running_loop_and_from_many_threads(client):
    with client, ThreadPoolExecutor(8) as threads:
        assert client.call("hosted", "here").text == "here"
        assert list(threads.map(lambda n: client.call("hosted", [n]).data, range(24))) == [[n] for n in range(24)]


def test_a_stream_that_is_dropped_unclosed_makes_no_noise(caplog, recwarn):
    async def leave():
        async for _ in sova.AsyncClient().stream("hosted", "chunks 2 600"):
            break

    gc.collect()  # What earlier tests left.
    recwarn.clear()
    asyncio.run(leave())
    gc.collect()
    assert (caplog.text, list(recwarn)) == ("", [])


def test_ctrl_c_ends_the_wait_and_leaves_the_client_usable():
    script = """if True:
        import sova
        client = sova.Client()
        try:
            with client.stream("hosted", "chunks 2 600") as stream:
                for chunk in stream:
                    print(chunk.text, flush=True)
        except KeyboardInterrupt:
            print(client.task(stream.result).state, client.cancel(stream.result).state)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline() == "0 \n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE) == ("working canceled\n", "")


def test_sova_call_names_a_skill_and_its_arguments():
    called = python("-m", "sova", "call", "quote", "--skill", "quote", "--arguments", '{"item": "lamp", "count": 2}')
    assert (called.stdout, called.returncode) == ('{"item":"lamp","total":39.98}\n', 0)
    refused = python("-m", "sova", "call", "quote", "--arguments", "{item: lamp}")
    assert (refused.returncode, "not valid JSON" in refused.stderr) == (2, True)


@pytest.mark.parametrize("kind", ["SystemExit", "KeyboardInterrupt"])
def test_an_exit_in_a_task_that_an_agent_started_leaves_sova_running(client, gateway, kind):
    with pytest.raises(sova.TaskFailed):
        client.call("unruly", kind)
    assert client.call("hosted", "still here").text == "still here"
    wait_until(lambda: re.search(f'"level":"error".*{kind}: 3', gateway.log.read_text()), "the traceback")


def test_a_crash_loses_no_stream_and_reruns_no_function(client, gateway, stock):
    asked, stream = client.call("concierge", "Lunch"), client.stream("stock", "chunks 2 600", message_id="crossing")
    assert next(stream).text == "0 "
    gateway.kill()
    gateway.start()
    stock.release("crossing")
    assert ([it.text for it in stream], stream.result.text, stock.runs()["crossing"]) == (["1 "], "0 1 ", 1)
    with pytest.raises(sova.TaskFailed, match="no longer waiting"):
        client.answer(asked, "2")


def test_importing_sova_loads_nothing_else():
    script = "import sys; before = set(sys.modules); import sova; print(set(sys.modules) - before)"
    assert python("-c", script).stdout == "{'sova'}\n"
    assert all(getattr(sova, name) for name in sova.__all__)

"""Sova runs the node, and `slima2a` is both its caller and its agent."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from a2a import types
from a2a.utils.errors import TaskNotCancelableError
from google.protobuf.json_format import MessageToDict, ParseDict

from sova.model.description import SLIM
from tests.interop import client_1_0
from tests.peers.behaviour import EXTENSION, FAILURE, QUESTION
from tests.peers.processes import PATIENCE, Sova, free_port_pair, running, wait_until
from tests.peers.slim import MEMBER, SECRET, SlimAgent, SlimError
from tests.slim.talk import GATEWAY, KEYS, bearer, card_of, http, message, send, text_of
from tests.telemetry.context import B3, W3C

STOCK = "acme/sova/stock"
NO_HISTORY = {"configuration": {"historyLength": 0}}


def described(url, binding):
    way = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
    return {"name": "Described", "supportedInterfaces": [way], "capabilities": {"streaming": True}, "skills": []}


@pytest.fixture(scope="module")
def network(tmp_path_factory, stock):
    folder, address = tmp_path_factory.mktemp("calls"), f"127.0.0.1:{free_port_pair()}"
    agent = SlimAgent(folder, node := f"http://{address}")
    channels = {
        "ward": {"name": "acme/ward/alarms", "take": "ward/alarms", "give": ["ward/#"], "caller": "ward"},
        "own": {"name": "acme/ward/own", "take": "own/in", "give": ["own/out"], "caller": "ward"},
    }
    channels["own"]["members"] = ["test/ward/nurse"]
    either = described(stock.url, "JSONRPC")
    either["supportedInterfaces"] += described(f"slim://{agent.name}", SLIM)["supportedInterfaces"]
    systems = {
        name: {"slice": name, "callers": ["alice"], "roles": {"helper": {"agents": ["either"]}}}
        for name in ("urllc", "mmtc")
    }
    config = {
        "slices": {name: {"profile": name} for name in systems},
        "systems": systems,
        "slim": {"listen": address, "org": "acme", "secret": SECRET, "caller": "members", "channels": channels}
        | {"allow": ["test/agents/stock"]},
        "callers": {name: {"key": key} for name, key in KEYS.items()},
        "agents": {
            "stock": stock.url,
            "gateway": stock.url,
            "new": f"slim://{agent.name}",
            "old": f"slim://{address}/{agent.name}-old",
            "plain": f"slim://{agent.name}-plain",
            "bare": {"description": described(agent.name, "slimrpc")},
            "spec": {"description": described(f"slim://{agent.name}", SLIM)},
            "both": {
                "url": f"http://127.0.0.1:{free_port_pair()}",
                "description": described(agent.name, "slimrpc"),
                "auth": {"bearer": "for-http-alone"},
            },
            "either": {"url": stock.url, "description": either},
            "unlisted": {"description": described(f"{agent.name}-plain", "slimrpc")},
            "abroad": {"description": described(f"slim://{stock.grpc_address}/{agent.name}", SLIM)},
            "neither": {
                "url": f"http://127.0.0.1:{free_port_pair()}",
                "description": described(f"{agent.name}-plain", "slimrpc"),
                "timeouts": {"reconnect": 0.3},
            },
            "itself": f"slim://{STOCK}",
            "absent": {"url": "slim://test/agents/nobody", "timeouts": {"connect": 0.3, "reconnect": 0.3}},
        },
    }
    for name in ("alice", "ward"):
        config["callers"][name] |= {"publish": ["#"], "subscribe": ["#"]}
    with running(Sova(folder, config), agent) as (sova, _):
        yield sova, agent, node
    assert "Traceback" not in sova.log.read_text()


@pytest.fixture
def sova(network):
    return network[0]


@pytest.fixture
def agent(network):
    return network[1]


@pytest.fixture
def node(network):
    return network[2]


@pytest.fixture
def call(clients, node):
    def call(method, to=STOCK, metadata=None, *, seconds=None, old=False, **params):
        order = {"to": to, "method": method, "params": params, "metadata": metadata, "seconds": seconds, "old": old}
        return clients.results("call", node, **order)

    return call


@pytest.mark.parametrize("name", ["stock", "gateway"])
def test_the_stock_client_calls_from_the_card(sova, clients, node, name):
    card = card_of(sova, name)
    own, tenant = (STOCK, None) if name == "stock" else (GATEWAY, name)
    ways = [(it["url"], it["protocolBinding"], it.get("tenant")) for it in card["supportedInterfaces"]]
    assert ways[-2:] == [(own, "slimrpc", tenant), (f"slim://{own}", SLIM, tenant)]
    [answer] = clients.results("send", node, card=card, message=message("Zürich"), streaming=False)
    assert text_of(answer["task"]) == "Zürich"
    events = list(clients.results("send", node, card=card, message=message("chunks 3"), streaming=True))
    chunks = [it["artifactUpdate"]["artifact"]["parts"][0]["text"] for it in events if "artifactUpdate" in it]
    assert chunks == ["0 ", "1 ", "2 "]
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_a_question_is_answered_and_work_is_canceled(call, stock):
    asked = next(call("SendMessage", message=message("ask")))["task"]
    assert asked["status"]["message"]["parts"] == [{"text": QUESTION}]
    events = call("SendStreamingMessage", message=(answer := message("work 60", taskId=asked["id"])))
    next(events)
    stock.wait_working(answer["messageId"])
    assert next(call("CancelTask", id=asked["id"]))["status"]["state"] == "TASK_STATE_CANCELED"
    assert list(events)[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_CANCELED"
    assert answer["messageId"] not in stock.working()


def test_a_task_outlives_its_calls_deadline(call, stock):
    with pytest.raises(SlimError, match="DEADLINE_EXCEEDED"):
        next(call("SendMessage", message=(sent := message("work 60")), seconds=0.3))
    stock.release(sent["messageId"])
    assert text_of(next(call("SendMessage", message=sent))["task"]) == "work 60"
    assert stock.runs()[sent["messageId"]] == 1


def test_the_shared_service_name_takes_either_version(call, clients, node):
    old = {"messageId": "old", "role": "ROLE_USER", "content": [{"text": "0.3"}]}
    assert text_of(next(call("SendMessage", old=True, message=old, configuration={"blocking": True}))["task"]) == "0.3"
    data = ParseDict({"message": message("1.0")}, types.SendMessageRequest()).SerializeToString().hex()
    order = {"to": STOCK, "service": "a2a.v1.A2AService", "method": "SendMessage", "metadata": {"A2A-Version": "1.0"}}
    answer = types.SendMessageResponse.FromString(bytes.fromhex(clients.first("raw", node, data=data, **order)))
    assert text_of(MessageToDict(answer.task)) == "1.0"


def test_extensions_reach_the_agent(call):
    task = next(call("SendMessage", metadata={"A2A-Extensions": EXTENSION}, message=message("report")))["task"]
    assert json.loads(text_of(task))["extensions"] == [EXTENSION]


@pytest.mark.parametrize(
    ("method", "params", "error"),
    [
        ("GetTask", {"id": "none"}, "NOT_FOUND TaskNotFoundError: "),
        ("SubscribeToTask", {"id": "none"}, "NOT_FOUND TaskNotFoundError: "),
        ("SendMessage", {}, "INVALID_ARGUMENT InvalidParamsError: "),
        ("GetTask", {"metadata": {"a2a-version": "9.9"}}, "UNIMPLEMENTED VersionNotSupportedError: "),
        ("GetTask", {"metadata": {"authorization": "Bearer wrong"}}, "UNAUTHENTICATED UnauthenticatedError: "),
        ("GetTask", {"to": GATEWAY, "id": "none"}, "INVALID_ARGUMENT InvalidParamsError: name the agent in `tenant`"),
        ("GetTask", {"to": GATEWAY, "tenant": "nobody", "id": "none"}, "NOT_FOUND NotFoundError: there is no agent"),
    ],
)
def test_errors_have_the_bindings_form(call, method, params, error):
    with pytest.raises(SlimError, match=f"^{error}"):
        list(call(method, **params))


def test_bytes_that_are_no_message_are_refused(clients, node):
    order = {"to": STOCK, "service": "lf.a2a.v1.A2AService", "method": "SendMessage", "metadata": None}
    with pytest.raises(SlimError, match=r"^INVALID_ARGUMENT .*not a valid SendMessageRequest"):
        clients.first("raw", node, data="ffffff", **order)


def test_a_key_sets_its_caller_apart_from_the_members(call):
    hers = next(call("SendMessage", metadata=bearer("alice"), message=message("ask")))["task"]
    assert next(call("GetTask", metadata=bearer("alice"), id=hers["id"]))["id"] == hers["id"]
    with pytest.raises(SlimError, match="TaskNotFoundError"):
        next(call("GetTask", id=hers["id"]))


def file(size):
    return message("", parts=[{"raw": base64.b64encode(bytes(size)).decode()}])


def test_a_large_file_in_an_answer_comes_as_a_link(call):
    task = next(call("SendMessage", metadata=bearer("alice"), message=file(size := 5 << 19), **NO_HISTORY))["task"]
    assert http.get(task["artifacts"][0]["parts"][0]["url"], headers=bearer("alice")).content == bytes(size)


def test_what_slim_cannot_carry_is_refused_and_the_link_survives(sova, call):
    large = send(sova, "stock", file(2 << 20))["task"]
    assert next(call("GetTask", metadata=bearer("alice"), id=large["id"], historyLength=0))["artifacts"]
    with pytest.raises(SlimError, match=f"^RESOURCE_EXHAUSTED TooLargeError: .*3 MiB.*{large['id']}"):
        next(call("GetTask", metadata=bearer("alice"), id=large["id"]))
    assert "3 MiB" in json.dumps(send(sova, "new", file(4 << 20)))
    assert text_of(send(sova, "new", message("after"))["task"]) == "after"


def test_an_agent_that_is_added_gets_a_name_and_loses_it(sova, stock, call):
    url, admin = f"{sova.url}/api/agents/late", {"Authorization": f"Bearer {sova.admin_key}"}
    http.put(url, json={"url": f"{stock.url}/.well-known/agent-card.json"}, headers=admin).raise_for_status()
    wait_until(lambda: card_of(sova, "late")["supportedInterfaces"][-2]["url"] == "acme/sova/late", "its name")
    assert text_of(next(call("SendMessage", "acme/sova/late", message=message("here")))["task"]) == "here"
    http.delete(url, headers=admin).raise_for_status()
    with pytest.raises(SlimError):
        next(call("SendMessage", "acme/sova/late", seconds=0.5, message=message("gone")))


def test_a_node_that_no_agent_needs_any_more_is_left(sova):
    url, admin = f"{sova.url}/api/agents/mistaken", {"Authorization": f"Bearer {sova.admin_key}"}
    with socket.create_server(("127.0.0.1", 0)) as no_node:

        def dialled(seconds):
            no_node.settimeout(seconds)
            with suppress(TimeoutError), no_node.accept()[0]:
                return True

        given = {"url": f"slim://127.0.0.1:{no_node.getsockname()[1]}/a/b/c", "timeouts": {"connect": 0.1}}
        http.put(url, json=given, headers=admin).raise_for_status()
        assert dialled(PATIENCE)
        http.delete(url, headers=admin).raise_for_status()
        wait_until(lambda: not dialled(1), "Sova to stop dialling", 15)


@pytest.mark.parametrize(("system", "runs_over_slim"), [("urllc", 1), ("mmtc", 0)])
def test_a_plan_takes_slim_where_it_suits_the_slice(sova, agent, system, runs_over_slim):
    assert text_of(send(sova, f"{system}.helper", sent := message("hello"))["task"]) == "hello"
    assert agent.runs().get(sent["messageId"], 0) == runs_over_slim


def test_a_cards_slim_name_is_a_further_way_that_is_shown_no_credential(sova, agent):
    assert text_of(send(sova, "both", sent := message("hello"))["task"]) == "hello"
    shown = {name.lower() for name in agent.metadata()}
    assert (agent.runs()[sent["messageId"]], shown & {"authorization", "sova-identity"}) == (1, {"sova-identity"})


@pytest.mark.parametrize("context", [W3C, B3], ids=["w3c", "b3"])
def test_a_trace_context_goes_from_the_stock_client_to_the_stock_agent(call, agent, context):
    next(call("SendMessage", "acme/sova/new", context, message=message("hello")))
    assert agent.metadata().items() >= context.items()


@pytest.mark.parametrize("name", ["new", "old", "plain", "bare", "spec"])
async def test_the_sdks_client_calls_a_slima2a_agent(sova, agent, name):
    def written(text, **fields):
        return ParseDict(message(text, **fields), types.Message())

    async with client_1_0.connect(sova.agent_url(name), "JSONRPC", bearer("alice")) as client:
        assert agent.name not in str(client.card)
        asked = await client.send(written("ask"))
        assert asked.status.message.parts[0].text == QUESTION
        assert text_of(MessageToDict(await client.send(written("chunks 3", taskId=asked.id)))) == "0 1 2 "
        with pytest.raises(TaskNotCancelableError):
            await client.cancel(asked.id)
        assert (await client.send(written("fail"))).status.message.parts[0].text == FAILURE
        working = await client.send(sent := written("work 60"), return_immediately=True)
        agent.wait_working(sent.message_id)
        assert (await client.cancel(working.id)).status.state == types.TaskState.TASK_STATE_CANCELED
        wait_until(lambda: sent.message_id not in agent.working(), "the agent to stop")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("unlisted", "slim.allow"),
        ("neither", "AGENT_UNREACHABLE"),
        ("abroad", "another SLIM node"),
        ("itself", "slim.namespace"),
        ("absent", "AGENT_UNREACHABLE"),
    ],
)
def test_an_agent_that_cannot_be_called_says_why(sova, name, problem):
    answer = json.dumps(send(sova, name, message("hello")))
    assert problem in answer
    assert "test/agents" not in answer


def events_in(sova, topic):
    answer = http.get(f"{sova.url}/topics/{topic}", params={"after": "oldest", "wait": 0}, headers=bearer("alice"))
    return answer.raise_for_status().json()["events"]


def publish(sova, topic, data):
    headers = bearer("alice") | {"Content-Type": "application/octet-stream"}
    http.post(f"{sova.url}/topics/{topic}", content=data, headers=headers).raise_for_status()


def test_a_channel_to_which_sova_is_invited_is_a_topic(sova, clients, node):
    moderator, every_byte = MEMBER | {"name": "test/ward/moderator"}, bytes(range(256))
    publish(sova, "ward/early", b"waited")
    clients.first("open", node, moderator, channel="acme/ward/alarms", invite=f"{GATEWAY}.topics")
    assert clients.first("hear", node, moderator)["data"] == b"waited".hex()
    for _ in range(2):
        clients.first("publish", node, moderator, data=b"[1]".hex(), kind="application/json", metadata={"id": "once"})
    clients.first("publish", node, moderator, data=b"last".hex())
    wait_until(lambda: "last" in json.dumps(events_in(sova, "ward/alarms")), "the last event")
    assert [it["id"] == "once" for it in events_in(sova, "ward/alarms")] == [True, False]
    publish(sova, "ward/beds", every_byte)
    heard = clients.first("hear", node, moderator)  # And not its own messages again.
    assert (heard["topic"], heard["kind"], heard["data"]) == ("ward/beds", "application/octet-stream", every_byte.hex())


def test_sova_opens_a_channel_and_invites_its_members(sova, clients, node):
    nurse = MEMBER | {"name": "test/ward/nurse"}
    assert clients.first("accept", node, nurse) == "acme/ward/own"
    context = {"b3": f"{'1' * 32}-{'2' * 16}-1"}
    http.post(f"{sova.url}/topics/own/out", content=b"rounds", headers=bearer("alice") | context).raise_for_status()
    assert clients.first("hear", node, nurse).items() >= {"data": b"rounds".hex(), **context}.items()
    clients.first("publish", node, nurse, data=b"done".hex(), metadata=context)
    [event] = wait_until(lambda: events_in(sova, "own/in"), "the event")
    assert ("done" in json.dumps(event), event["trace"]) == (True, context)


@pytest.mark.parametrize(("channel", "encrypted"), [("acme/ward/other", True), ("acme/ward/alarms", False)])
def test_sova_leaves_a_channel_that_is_unknown_or_unencrypted(sova, clients, node, channel, encrypted):
    who = MEMBER | {"name": f"test/ward/moderator-{encrypted}"}
    clients.first("open", node, who, channel=channel, invite=f"{GATEWAY}.topics", encrypted=encrypted)
    with pytest.raises(SlimError, match=r"disconnected|closed"):
        clients.first("hear", node, who)


def test_a_drain_lets_a_call_finish_and_refuses_new_ones(sova, stock, call):
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(next, call("SendMessage", message=(sent := message("work 60"))))
        stock.wait_working(sent["messageId"])
        sova.process.terminate()

        def refused():
            with pytest.raises(SlimError) as raised:
                next(call("GetTask", id="none"))
            return "UNAVAILABLE ShuttingDownError" in str(raised.value)

        wait_until(refused, "the drain to begin")
        stock.release(sent["messageId"])
        assert text_of(calling.result()["task"]) == "work 60"
    assert sova.process.wait(10) == 0

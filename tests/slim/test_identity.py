"""Tokens on SLIM, by way of a node that Sova joins: every method, as every kind of caller."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization

from sova.protocols.a2a.slim import wire
from sova.protocols.a2a.wire import V03_PROTO, V10
from tests.peers.oidc import jwk_of, new_key
from tests.peers.processes import Sova, running, wait_until
from tests.peers.slim import MEMBER, SlimAgent, SlimError, SlimNode
from tests.slim.talk import GATEWAY, KEYS, bearer, http, message, send, text_of

STOCK = "acme/sova/stock"


def pem_of(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


class Network:
    def __init__(self, folder, stock):
        self.key, self.node = new_key(), SlimNode(folder)
        self.keys = [jwk_of(self.key)]
        self.issuer = HTTPServer(("127.0.0.1", 0), self._handler())
        self.issuer_url = url = f"http://127.0.0.1:{self.issuer.server_port}"
        (key_file := folder / "sova.pem").write_text(pem_of(self.key))
        self.agent = SlimAgent(folder, self.node.node, who=self.who("agent"))
        slim = {"node": self.node.node, "org": "acme", "jwt": {"issuer": "mesh", "key": str(key_file)}}
        self.config = {
            "identity": {"issuers": {"mesh": {"url": url, "jwks": f"{url}/keys", "audience": ["https://sova.test"]}}},
            "slim": slim | {"channels": {"ward": {"name": "acme/ward/alarms", "take": "alarms"}}},
            "callers": {
                "alice": {"key": KEYS["alice"], "subscribe": ["#"]},
                "carol": {"issuer": "mesh", "subject": "carol", "publish": ["alarms"]},
                "dave": {"issuer": "mesh", "subject": "dave"},
                "limited": {"issuer": "mesh", "subject": "limited", "allow": ["far"]},
            },
            "agents": {"stock": stock.url, "far": {"url": f"slim://{self.agent.name}", "timeouts": {"connect": 1}}},
        }
        self.sova = Sova(folder, self.config)

    def _handler(network):
        class Keys(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"keys": network.keys}).encode())

        return Keys

    def who(self, subject, **changes):
        keys = json.dumps({"keys": [jwk_of(self.key) | {"alg": "ES256"}]})
        terms = {"issuer": self.issuer_url, "audience": "slim", "key": pem_of(self.key), "keys": keys}
        return terms | {"subject": subject} | changes


@pytest.fixture(scope="module")
def network(tmp_path_factory, stock):
    it = Network(tmp_path_factory.mktemp("identity"), stock)
    threading.Thread(target=it.issuer.serve_forever, args=[0.05], daemon=True).start()
    with it.issuer, running(it.node, it.sova, it.agent):
        yield it
        it.issuer.shutdown()
    assert "Traceback" not in it.sova.log.read_text()


@pytest.fixture
def call(clients, network):
    def call(who, method, metadata=None, *, to=STOCK, seconds=None, old=False, **params):
        who = network.who(who) if isinstance(who, str) else who
        order = {"to": to, "method": method, "params": params, "metadata": metadata, "seconds": seconds, "old": old}
        return clients.first("call", network.node.node, who, **order)

    return call


def outcome_of(attempt):
    try:
        attempt()
    except SlimError as error:
        known = {"NotFoundError: there is no agent": "no agent", "TaskNotFoundError": "no task"}
        known |= {"UNAUTHENTICATED": "unauthenticated", "DEADLINE_EXCEEDED": "no session"}
        return next((it for mark, it in known.items() if mark in str(error)), str(error))
    return "served"


def params_of(dialect, name, task, stock):
    hook, answer = {"id": "hook", "url": stock.url}, message("hello", taskId=task)
    if dialect is V10:
        return {"id": "hook" if "Push" in name else task, "taskId": task, "url": stock.url, "message": answer}
    path = f"tasks/{task}" + "/pushNotificationConfigs/hook" * ("Push" in name)
    answer["content"] = answer.pop("parts")
    config = {"name": path, "pushNotificationConfig": hook}
    return {"name": path, "parent": f"tasks/{task}", "configId": "hook", "config": config, "message": answer}


OTHERS = {
    "another subject": ("dave", {}),
    "one who names her in metadata": ("dave", {"slim-peer-subject": "carol"}),
    "her token with another's key": ("carol", bearer("alice")),
    "her user": ("carol", {"Sova-On-Behalf-Of": "someone"}),
}
OUTSIDERS = {"a stranger": ("eve", {}), "a limited caller": ("limited", {})}
UNKNOWN = {"a wrong key": ("carol", {"Authorization": "Bearer wrong"})}
ABOUT_THE_AGENT = ("ListTasks", "GetExtendedAgentCard", "GetAgentCard")


@pytest.mark.parametrize(("to", "dialect"), [(STOCK, V10), (GATEWAY, V03_PROTO)], ids=["1.0", "0.3"])
def test_each_method_admits_only_whom_it_should(call, stock, to, dialect):
    task, callers = call("carol", "SendMessage", message=message("ask"))["task"]["id"], OTHERS | OUTSIDERS | UNKNOWN
    expected = {}
    for name in (name for (_, name), choices in wire.routes().items() if dialect in choices):
        expected |= {(name, it): "served" if name in ABOUT_THE_AGENT else "no task" for it in OTHERS}
        expected |= {(name, it): "no agent" for it in OUTSIDERS} | {(name, it): "unauthenticated" for it in UNKNOWN}

    def tried(case):
        name, (who, metadata) = case[0], callers[case[1]]
        params, metadata = params_of(dialect, name, task, stock), {"sova-agent": "stock"} | metadata
        return case, outcome_of(lambda: call(who, name, metadata, to=to, old=dialect is V03_PROTO, **params))

    assert len(expected) == len(dialect.methods) * len(callers)
    with ThreadPoolExecutor(16) as pool:
        assert dict(pool.map(tried, expected)) == expected
    assert task not in json.dumps(call("dave", "ListTasks"))
    again = call("carol", "GetTask", id=task)
    assert again["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"


def test_a_token_that_the_issuer_did_not_give_opens_no_session(call, network, stock):
    flaws = {"key": pem_of(new_key()), "issuer": f"{network.issuer_url}/other", "audience": "https://sova.test"}
    parties, sent = [MEMBER, *(network.who("carol", **{name: it}) for name, it in flaws.items())], message("hello")
    with ThreadPoolExecutor(len(parties)) as pool:
        outcomes = pool.map(lambda who: outcome_of(lambda: call(who, "SendMessage", seconds=1, message=sent)), parties)
        assert set(outcomes) == {"no session"}
    assert sent["messageId"] not in stock.runs()


def test_a_channels_message_is_published_as_its_sender_if_that_may(clients, network):
    node = network.node.node
    carol, dave = network.who("carol", name="test/ward/carol"), network.who("dave", name="test/ward/dave")
    clients.first("open", node, dave, channel="acme/ward/alarms", invite=f"{GATEWAY}.topics")
    clients.first("publish", node, dave, data=b"his".hex(), metadata={"slim-peer-subject": "carol"})
    wait_until(lambda: "was not published: FORBIDDEN" in network.sova.log.read_text(), "the refusal")
    clients.first("open", node, carol, channel="acme/ward/alarms", invite=f"{GATEWAY}.topics")
    clients.first("publish", node, carol, data=b"hers".hex())
    page = http.get(f"{network.sova.url}/topics/alarms?after=oldest&wait=20", headers=bearer("alice")).json()
    assert [(it["text"], it["publisher"].rpartition("/")[2]) for it in page["events"]] == [("hers", "carol")]


def reset_one(listener):
    """Closing with bytes unread resets a connection."""
    with suppress(OSError), listener.accept()[0] as connection:
        connection.recv(1)


def test_calls_go_on_both_ways_after_the_node_and_the_agent_restart(call, network):
    """A reset makes the library give up its link, so the peers are new ones."""
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(send, network.sova, "far", lost := message("work 60"))
        network.agent.wait_working(lost["messageId"])
        network.agent.kill()
        network.node.kill()
        with socket.create_server(("127.0.0.1", network.node.port + 1)) as dying:
            dying.settimeout(0.05)
            wait_until(lambda: reset_one(dying) or "being made anew" in network.sova.log.read_text(), "Sova to notice")
        network.node.launch()
        network.agent.start()
        assert "AGENT_LOST" in json.dumps(calling.result())
    assert text_of(send(network.sova, "far", sent := message("again"))["task"]) == "again"
    assert network.agent.runs() == {sent["messageId"]: 1}
    carol = network.who("carol", name="test/callers/later")
    assert text_of(call(carol, "SendMessage", message=message("after"))["task"]) == "after"


def test_a_change_of_the_issuers_keys_is_followed(call, network):
    newer = new_key()
    network.keys = [*network.keys, jwk_of(newer)]
    issuer = network.config["identity"]["issuers"]["mesh"]
    issuer["jwks"] += "?again"  # Otherwise they are fetched in five minutes.
    network.sova.configure(network.config)
    own = {"keys": [jwk_of(it) | {"alg": "ES256"} for it in (network.key, newer)]}
    who = network.who("carol", key=pem_of(newer), keys=json.dumps(own))
    assert text_of(call(who, "SendMessage", message=message("newer"))["task"]) == "newer"
    assert text_of(send(network.sova, "far", message("still"))["task"]) == "still"


def test_sova_stops_cleanly_without_its_node(network):
    network.node.kill()
    assert network.sova.stop(10) == 0

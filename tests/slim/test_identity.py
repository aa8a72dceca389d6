"""Tokens on SLIM, by way of a node that Sova joins: every method, as every kind of caller."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from sova.protocols.a2a.slim import wire
from sova.protocols.a2a.wire import V03_PROTO, V10
from tests.peers.oidc import jwk_of, new_key
from tests.peers.processes import Sova, running, wait_until
from tests.peers.slim import MEMBER, SlimAgent, SlimError, SlimNode
from tests.security.test_routes import TABLE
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
                "peer": {"key": KEYS["members"], "peer": True},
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
        known = {"NotFoundError: there is no agent": "no agent", "TaskNotFoundError: there is no task": "no task"}
        known |= {"UNAUTHENTICATED": "unauthenticated", "DEADLINE_EXCEEDED": "no session"}
        known |= dict.fromkeys(("no such push notification", "InvalidParamsError", "NotConfiguredError"), "served")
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


def callers_of(sova):
    """Each kind in the table of routes: what its session shows, and its metadata. The task is Alice's."""
    admin = {"Authorization": f"Bearer {sova.admin_key}"}

    def grant(granter):
        return http.post(f"{sova.url}/api/grants", json={}, headers=granter).raise_for_status().json()["token"]

    def showing(token):
        return "carol", {"Authorization": f"Bearer {token}"}

    return {
        "a wrong key": showing("wrong"),
        "a forged token": showing(jwt.encode({"sub": "carol"}, new_key(), "ES256")),
        "a made-up grant": showing(grant(bearer("alice")).rpartition(".")[0] + "." + "A" * 86),
        "a stranger": ("eve", {}),
        "a peer": ("carol", bearer("members")),
        "a limited caller": ("limited", {}),
        "bob": ("dave", {}),
        "alice's delegate": showing(grant(bearer("alice"))),
        "alice's user": ("carol", bearer("alice") | {"Sova-On-Behalf-Of": "someone"}),
        "the admin's delegate": showing(grant(admin)),
        "admin": ("carol", admin),
        "alice": ("dave", bearer("alice")),
    }


@pytest.mark.parametrize(("to", "dialect"), [(STOCK, V10), (GATEWAY, V03_PROTO)], ids=["1.0", "0.3"])
def test_each_method_lets_in_whom_the_table_of_routes_says(call, network, stock, to, dialect):
    """With no token there is no session, so `nobody` is tried under a secret, in test_relay.py."""
    callers = callers_of(network.sova)

    def faults(method):
        name, task = dialect.methods[method.operation], send(network.sova, "stock", message("ask"))["task"]["id"]
        for caller, wanted in list(TABLE[f"a2a {method.operation}"].items())[1:]:  # Alice is last, and may end it.
            who, metadata = callers[caller]
            params, old = params_of(dialect, name, task, stock), dialect is V03_PROTO
            got = outcome_of(partial(call, who, name, {"sova-agent": "stock"} | metadata, to=to, old=old, **params))
            if got != wanted:
                yield f"{name}, {caller}: {got}, not {wanted}"

    methods = {choices[dialect] for choices in wire.routes().values() if dialect in choices}
    assert len(methods) == len(dialect.methods)
    with ThreadPoolExecutor(len(methods)) as pool:
        assert [it for found in pool.map(list, map(faults, methods)) for it in found] == []


def test_a_tokens_subject_owns_its_task(call):
    task = call("carol", "SendMessage", message=message("ask"))["task"]["id"]
    for who, metadata in ("dave", {}), ("dave", {"slim-peer-subject": "carol"}), ("carol", bearer("alice")):
        assert outcome_of(partial(call, who, "GetTask", metadata, id=task)) == "no task"
        assert task not in json.dumps(call(who, "ListTasks", metadata))
    assert call("carol", "GetTask", id=task)["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"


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
        calling = pool.submit(send, network.sova, "far", message("work 60"))
        tasks, headers = f"{network.sova.agent_url('far')}/tasks", bearer("alice") | {"A2A-Version": "1.0"}
        wait_until(lambda: "TASK_STATE_WORKING" in http.get(tasks, headers=headers).text, "Sova to hear of the task")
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

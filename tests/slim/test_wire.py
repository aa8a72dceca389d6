import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sova import formats
from sova.config import Config
from sova.directory.definition import callable_interfaces
from sova.model import errors
from sova.model.description import SLIM
from sova.model.settings import BadSetting
from sova.net.address import Address
from sova.protocols.a2a.slim import nagle, wire
from sova.protocols.a2a.wire.errors import read_old_grpc
from tests.peers.oidc import new_key
from tests.peers.slim import SECRET
from tests.slim.test_identity import pem_of


@pytest.mark.parametrize(
    ("url", "node"),
    [
        ("slim://a/b/c", None),
        ("slim://node.example/a/b/c", Address("node.example", 46357)),
        ("slim://[::1]:7/a/b/c", Address("::1", 7)),
    ],
)
def test_an_address_may_name_its_node(url, node):
    assert wire.Place.parse(url) == (node, "a/b/c")


@given(st.lists(st.text("ab:/[]@?#.1é\0 ", max_size=5), min_size=2, max_size=5).map("/".join))
def test_any_address_is_a_name_or_refused(text):
    try:
        place = wire.Place.parse(f"slim://{text}")
    except ValueError:
        return
    assert text.endswith(place.name)
    assert place.name.count("/") == 2
    assert place.node is None or place.node.host


@pytest.mark.parametrize("kind", [errors.TaskNotFound, errors.NotCancelable, errors.NoExtendedDescription])
def test_an_error_is_read_back_from_its_text(kind):
    error = read_old_grpc(wire.write_error(kind("the words")))
    assert (type(error), str(error)) == (kind, "the words")


def test_an_error_names_its_task_once():
    for words in ("it is lost", "task t-1 is lost"):
        assert wire.write_error(errors.AgentLost(words, task_id="t-1")).count("t-1") == 1


def test_nagle_is_turned_off_at_one_port_alone():
    node, other = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    with node, other, socket.create_connection(node.getsockname()) as link, node.accept()[0]:
        nagle.turn_off(node.getsockname()[1])
        with socket.create_connection(node.getsockname()), node.accept()[0] as later:
            options = [it.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for it in (link, later, other)]
    assert options == [1, 1, 0]


def test_both_forms_of_a_card_are_one_address_and_http_is_preferred():
    ways = [{"url": it.url, "protocolBinding": it.binding} for it in wire.interfaces("a/b/c")]
    ways.append({"url": "https://agent.example", "protocolBinding": "JSONRPC"})
    [about] = formats.read(json.dumps({"name": "Both", "supportedInterfaces": ways, "skills": []}).encode())
    first, *rest = callable_interfaces(about)
    assert (first.binding, {(it.url, it.binding) for it in rest}) == ("JSONRPC", {("slim://a/b/c", SLIM)})


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"node": "http://127.0.0.1:1"}, "slim: give either `node`"),
        ({"secret": "short"}, "slim.secret"),
        ({"secret": ""}, "slim: give either a shared"),
        ({"org": "a/b"}, "slim.org"),
        ({"caller": "nobody"}, "slim.caller"),
        ({"caller": "ops"}, "slim.caller"),
        ({"channels": {"x": {"name": "a/b", "take": "t"}}}, "slim.channels.x.name"),
        ({"channels": {"x": {"name": "a/b/c", "take": "t/#"}}}, "slim.channels.x.take"),
        ({"channels": {"x": {"name": "a/b/c", "take": "t"}}}, "slim.channels.x.caller"),
        ({"secret": "", "jwt": {"issuer": "other"}}, "slim.jwt.issuer"),
        ({"secret": "", "jwt": {"issuer": "mesh", "audience": "http"}}, "slim.jwt.audience"),
        ({"secret": "", "jwt": {"issuer": "mesh", "key": __file__}}, "slim.jwt.key"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, changes, key):
    (file := tmp_path / "key.pem").write_text(pem_of(new_key()))
    slim = {"listen": "127.0.0.1:46357", "secret": SECRET} | changes
    slim |= {"jwt": {"key": str(file)} | slim["jwt"]} if "jwt" in slim else {}
    issuers = {"mesh": {"url": "https://issuer.example", "audience": ["http"]}}
    callers = {"ops": {"key": "a-key-of-the-operators", "admin": True}}
    with pytest.raises(BadSetting, match=key):
        Config.read({"slim": slim, "callers": callers, "identity": {"issuers": issuers}})

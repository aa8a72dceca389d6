"""DSCP and `tc` for real: the node has a network namespace of its own, with a cable to its agent's and its callers'."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from bench import Failure
from bench.namespaces import Namespace
from sova.infrastructure.network.htb import Htb
from sova.model.errors import ConfigError
from tests.calls.harness import KEYS, until
from tests.infrastructure.showing import problems, stands, using, view
from tests.peers.processes import require

TC = {"driver": "tc", "interface": "sova-test", "bandwidth": "20Mbit/s"}
NEAR, FAR = "10.9.1.1", "10.9.1.2"


@pytest.fixture
def spaces():
    with ExitStack() as stack:
        try:
            near, far = stack.enter_context(Namespace()), stack.enter_context(Namespace())
            near.join("sova-test", far, "far", "10.9.1")
        except Failure as failure:
            (pytest.fail if "CI" in os.environ else pytest.skip)(str(failure))
        stack.enter_context(near.entered())
        yield near, far


@pytest.fixture
async def agent(spaces, new_agent):
    with spaces[1].entered():
        return await new_agent(FAR)


@pytest.fixture
def tc(spaces):
    return lambda what, rest="": spaces[0].run(f"tc -s {what} dev sova-test {rest}")


@pytest.fixture
def arrived(spaces):
    """The node's packets that have reached the far end."""
    packets = []

    def arrived():
        with suppress(BlockingIOError):
            while True:
                packets.append(tap.recv(70_000))
        return [it for it in packets if it[12:16] == socket.inet_aton(NEAR)]

    with spaces[1].entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, socket.htons(0x0800))
    with tap:
        yield arrived


@pytest.fixture
def codes(arrived):
    """The DSCP of those with these bytes in them."""
    return lambda text: {it[1] >> 2 for it in arrived() if text in it}


def sent(tc):
    """Bytes, by class."""
    return {name: int(count) for name, count in re.findall(r"class htb (\S+) .*\n Sent (\d+)", tc("class show"))}


def her_class(sova):
    return view(sova)["services"][0]["reservations"][0]["detail"].removeprefix("class ")


async def test_dscp_marks_calls_and_answers_even_on_a_connection_that_slices_share(
    spaces, sova, agent, alice, bob, codes
):
    await sova.serve(agent, config=using("dscp") | {"listen": f"{NEAR}:0"})
    await alice.completed(agent, "from alice")
    await bob.completed(agent, "from bob")
    assert (codes(b"from alice"), codes(b"from bob")) == ({46}, {0})

    with spaces[1].entered():
        reader, writer = await asyncio.open_connection(NEAR, sova.node.site.listen.port)
    for name in KEYS:
        writer.write(
            f"GET /api/infrastructure HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEYS[name]}\r\n\r\n".encode()
        )
        await reader.readuntil(b'"services"')
    writer.close()
    assert (codes(b'"name":"hers"'), codes(b'"name":"default"')) == ({46}, {0})


async def test_each_slice_is_sent_in_its_class_and_a_stop_leaves_nothing(sova, agent, alice, bob, tc, arrived):
    await sova.serve(agent, config=using(TC, bandwidth="5Mbit/s"))
    hers = her_class(sova)
    assert re.search(rf"{hers} .*prio 1 rate 5Mbit ceil 20Mbit", tc("class show"))
    await bob.completed(agent, "b" * 20_000)
    assert sent(tc)[hers] == 0
    await alice.completed(agent, "a" * 50_000)
    assert sent(tc)[hers] > 50_000 > sent(tc)["50fa:2"] > 20_000
    assert 1000 < max(map(len, arrived())) <= 2 * 1500

    await sova.serve(agent, config=using(TC | {"bandwidth": "30Mbit/s"}, bandwidth="7Mbit/s"))
    assert re.search(rf"{hers} .*rate 7Mbit ceil 30Mbit", tc("class show"))
    await sova.stop()
    assert "htb" not in tc("qdisc show")


async def test_a_packet_with_only_its_dscp_as_grpc_sends_them_is_sorted_too(sova, agent, tc):
    await sova.serve(agent, config=using(TC | {"dscp": True}))
    with socket.socket(type=socket.SOCK_DGRAM) as plain:
        plain.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 46 << 2)
        plain.sendto(b"x" * 1000, (FAR, 9))
    await until(lambda: sent(tc)[her_class(sova)] > 1000)
    await sova.stop()
    assert "htb" not in tc("qdisc show")


async def test_leftovers_of_a_crash_are_taken_up_or_removed(sova, agent, tc, monkeypatch):
    async def crash():
        with monkeypatch.context() as patch:
            patch.setattr(Htb, "remove", lambda *_: None)
            await sova.crash()

    await sova.serve(agent, config=using(TC))
    before = set(sent(tc))
    await crash()
    await sova.start()
    assert set(sent(tc)) == before == {"50fa:1", "50fa:2", her_class(sova)}
    await crash()
    await sova.serve(agent)
    await until(lambda: "htb" not in tc("qdisc show"))


async def test_what_others_made_is_left_alone(sova, agent, tc, hurry):
    await sova.serve(agent, config=using(TC))
    tc("class add", "parent 50fa:1 classid 50fa:9 htb rate 1mbit")
    await sova.stop()
    assert set(sent(tc)) == {"50fa:1", "50fa:2", "50fa:9"}

    await sova.start()
    tc("qdisc replace", "root handle 7: pfifo")
    await until(lambda: "did not create (pfifo 7:)" in problems(sova))
    await sova.stop()
    with pytest.raises(ConfigError, match=r"infrastructure\.net: .* did not create"):
        await sova.start()
    assert "pfifo 7:" in tc("qdisc show")


async def test_a_tree_that_is_removed_is_built_again(sova, agent, tc, hurry):
    await sova.serve(agent, config=using(TC))
    tc("qdisc del", "root")
    await until(lambda: len(sent(tc)) == 3)
    await stands(sova, "granted")


async def test_the_queues_follow_a_larger_mtu(spaces, sova, agent, tc, hurry):
    await sova.serve(agent, config=using(TC))
    spaces[0].run("ip link set sova-test mtu 9000")
    await until(lambda: len(re.findall(r"tbf .* burst 1[78]\d{3}b", tc("qdisc show"))) == 2)
    await stands(sova, "granted")


async def test_a_missing_interface_or_program_stops_start_up(sova, agent, monkeypatch):
    with pytest.raises(ConfigError, match=r"infrastructure\.net\.interface: this machine has no such"):
        await sova.serve(agent, config=using(TC | {"interface": "absent0"}))
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(ConfigError, match="`tc` is not installed"):
        await sova.serve(agent, config=using(TC))


def test_a_missing_privilege_stops_start_up(spaces, tmp_path):
    (config := tmp_path / "sova.yaml").write_text(f"infrastructure: {{net: {TC}}}")
    setpriv = require(Path("/usr/bin/setpriv"), "install util-linux")
    serve = [sys.executable, "-m", "sova", "serve", "--config", config, "--data", tmp_path / "data"]
    without = ["--bounding-set", "-net_admin", "--inh-caps", "-net_admin"]
    done = subprocess.run([setpriv, *without, *serve], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "`tc` needs CAP_NET_ADMIN" in done.stderr) == (1, True)

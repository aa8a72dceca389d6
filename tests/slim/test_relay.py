"""One Sova calls a function on another, over mutual TLS to the node that the second runs."""

import asyncio
import json

import pytest
import pytest_asyncio

from tests.operations.certificates import Authority
from tests.peers.collector import Collector
from tests.peers.processes import Sova, free_port_pair, running
from tests.peers.slim import SECRET
from tests.slim.talk import KEYS, message, send, text_of
from tests.telemetry.context import B3, B3_MULTI, W3C
from tests.telemetry.test_propagation import FUNCTIONS, WITNESS, reaches_the_function

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("relay") / "authority")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def collector():
    yield (collector := await Collector().start())
    await collector.close()


@pytest.fixture(scope="module")
def near(authority, collector):
    folder, address = authority.folder.parent, f"127.0.0.1:{free_port_pair()}"
    (functions := folder / "traced.py").write_text(FUNCTIONS)
    server, client = authority.issue() | {"client_ca": authority.file}, authority.issue("near") | {"ca": authority.file}
    far = {
        "slim": {"listen": address, "listen_tls": server, "namespace": "far", "secret": SECRET},
        "agents": {"witness": {"python": f"{functions}:witness"}},
    }
    keyed = {"auth": {"bearer": KEYS["alice"]}}
    near = {
        "slim": {"node": f"https://{address}", "tls": client, "secret": SECRET},
        "agents": {"there": {"url": "slim://default/far/witness", **keyed}, "keyless": "slim://default/far/witness"},
    }
    common = {"callers": {"alice": {"key": KEYS["alice"]}}, "tracing": {"url": collector.url, "sample": 0}}
    with running(*(Sova(folder, common | it, env={"OTEL_BSP_SCHEDULE_DELAY": "10"}) for it in (far, near))) as both:
        yield both[1]
    assert not any("Traceback" in it.log.read_text() for it in both)


@pytest.mark.parametrize("context", [W3C, B3, B3_MULTI], ids=["w3c", "b3", "b3multi"])
async def test_the_trace_context_crosses_both_ways(near, collector, context):
    answer = await asyncio.to_thread(send, near, "there", message("hello"), context)
    said = text_of(answer["task"])
    assert json.loads(said).keys() >= context.keys()
    names = await reaches_the_function(collector, said)
    assert names == ["a2a send", "invoke_agent there", "deliver", "a2a/slim stream", WITNESS, "deliver"]


async def test_the_secret_alone_is_nobody(near):
    answer = await asyncio.to_thread(send, near, "keyless", message("hello"))
    assert "UNAUTHENTICATED; check its `auth`" in json.dumps(answer)

"""A FastAPI application, called through the document that it generates."""

import asyncio
import base64
from decimal import Decimal

import pytest
from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.calls.harness import until
from tests.interop.client_1_0 import connect
from tests.openapi.documents import call
from tests.operations.calls import KEY
from tests.peers.api import StockApi
from tests.peers.behaviour import FAILURE, REFUSAL

ALL_BYTES = base64.b64encode(bytes(range(256))).decode()


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with StockApi(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.fixture
async def shop(desk, stock):
    entry = await desk.put("shop", url=stock.document_url)
    assert (entry["callable"], entry["availability"], entry["protocols"]) == (True, "up", ["openapi"])
    return desk


def message(skill, **arguments):
    parts = [{"data": {"skill": skill, "arguments": arguments}}]
    return ParseDict({"messageId": str(arguments), "role": "ROLE_USER", "parts": parts}, types.Message())


async def test_the_official_client_calls_an_operation_and_cancels_another(shop, stock):
    async with connect(f"{shop.url}/agents/shop", "JSONRPC", {"Authorization": f"Bearer {KEY}"}) as client:
        assert "create_order" in [it.id for it in client.card.skills]
        task = await client.send(message("create_order", id="a"))
        assert task.status.state == types.TaskState.TASK_STATE_COMPLETED
        assert MessageToDict(task.artifacts[0].parts[0].data) == {"id": "a", "quantity": 1}
        task = await client.send(message("act", text="work 60"), return_immediately=True)
        await until(lambda: asyncio.to_thread(stock.working))
        assert (await client.cancel(task.id)).status.state == types.TaskState.TASK_STATE_CANCELED
        await until(lambda: not stock.working())


async def test_every_place_gets_its_own_value_though_names_clash(shop):
    arguments = {"id": "é ?#%2F", "query_id": 2**53 + 1, "query_body": "a&b=c+d", "tags": ["x,y", "z"]}
    arguments |= {"x-mood": "calm, mostly", "theme": "dark=1", "body": {"id": "o", "quantity": 3}}
    assert (await call(shop, "put_order", arguments)).part["data"] == {
        "shop": "é ?#%2F",
        "order": {"id": "o", "quantity": 3},
        "page": 2**53 + 1,
        "body": "a&b=c+d",
        "tags": ["x,y", "z"],
        "mood": "calm, mostly",
        "theme": "dark=1",
    }


async def test_each_kind_of_body_and_answer_is_exact(shop):
    data = {"big": 2**70, "fine": Decimal("0.12345678901234567890123"), "none": None}
    assert (await call(shop, "echo_data", data)).part["data"] == data
    assert (await call(shop, "take_list", {"body": [1, "a"]})).part["data"] == [1, "a"]
    assert (await call(shop, "act", {"text": "héllo"})).part["text"] == "héllo"
    assert (await call(shop, "act", {"text": "chunks 3"})).part["text"] == "0 1 2 "
    assert (await call(shop, "echo_bytes", {"body": ALL_BYTES})).part["raw"] == ALL_BYTES
    assert (await call(shop, "echo_bytes", files=[{"raw": ALL_BYTES}])).part["raw"] == ALL_BYTES
    form = {"user": "a b&c=é", "roles": ["x", "y"]}
    assert (await call(shop, "login", form)).part["data"] == form
    uploaded = {"title": "é\r\n--", "name": "file", "type": "application/octet-stream", "content": ALL_BYTES}
    assert (await call(shop, "upload", {"title": "é\r\n--", "file": ALL_BYTES})).part["data"] == uploaded
    file = {"raw": ALL_BYTES, "filename": "scan.png", "mediaType": "image/png"}
    told = await call(shop, "upload", {"title": "é\r\n--"}, files=[file])
    assert told.part["data"] == uploaded | {"name": "scan.png", "type": "image/png"}


async def test_errors_are_never_successes_and_leave_the_agent_up(shop, stock):
    for skill, arguments, state, status, words in [
        ("delete_order", {"id": "a"}, "completed", 204, "204"),
        ("delete_order", {"id": "lost"}, "rejected", 404, "There is no such order."),
        ("create_order", {"id": "a", "quantity": "many"}, "rejected", 422, "valid integer"),
        ("act", {"text": "reject"}, "rejected", 403, REFUSAL),
        ("act", {"text": "fail"}, "failed", 500, FAILURE),
    ]:
        told = await call(shop, skill, arguments)
        assert (told.state, told.about, words in told.words) == (state, {"status": status}, True)
    assert (stock.runs()["fail"], stock.runs()["reject"]) == (1, 1)
    assert shop.directory.get("shop").availability == "up"


async def test_a_base_url_is_searched_only_if_the_protocol_is_named(desk, stock):
    assert (await desk.put("guessed", url=stock.url))["availability"] == "down"
    await desk.put("shop", url=stock.url, protocol="openapi")
    assert (await call(desk, "act", {"text": "hi"})).part["text"] == "hi"

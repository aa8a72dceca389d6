"""The flows of an agents.json."""

import pytest

from sova.protocols.openapi import endpoint
from tests.directory.desk import LOOPBACK
from tests.openapi.documents import INFO, answering, api, call, fields, operation, parameter

PATHS = {
    "/customers": {"post": operation("add", body=fields("name"))},
    "/customers/{id}/orders": {"post": operation("order", parameter("a.b"), body=fields("items", optional=["note"]))},
}
LINKS = [
    ("buy:parameters.name", "join:parameters.name"),
    ("join:responses.success.data.0.id", "pay:parameters.id"),
    (":parameters.item", "pay:requestBody.items[0].sku"),
    ("buy:parameters.note", "pay:parameters.a.b"),
]
BUY = {"name": "Ann", "item": "tea"}


def agents_json(source, links=LINKS, **more):
    def end(text):
        action, _, path = text.partition(":")
        return {"actionId": action or None, "fieldPath": path}

    flow = {
        "id": "buy",
        "actions": [
            {"id": "join", "sourceId": "shop", "operationId": "add"},
            {"id": "pay", "sourceId": "shop", "operationId": "order"},
        ],
        "links": [{"origin": end(origin), "target": end(target)} for origin, target in links],
        "fields": {"parameters": [{"name": "name", "required": True}, {"name": "item"}, {"name": "note"}]},
    }
    return {"agentsJson": "0.1.0", "info": INFO, "sources": [{"id": "shop", "path": source}], "flows": [flow], **more}


@pytest.fixture
def source(server):
    server.answers["/spec"] = api(PATHS, "/v1")
    server.answers["/v1/customers"] = {"data": [{"id": 7}]}
    server.answers["/v1/customers/7/orders"] = {"total": 3}
    return f"{server.url}/spec"


async def test_a_flow_runs_in_order_over_a_source_fetched_at_the_first_call(start, server, source, monkeypatch):
    async with start() as desk:
        assert (await desk.put("shop", agents_json(source)))["callable"]
        assert "egress.allow" in (await call(desk, "buy", BUY)).words
    async with start(egress=LOOPBACK) as desk:
        assert (await desk.read("agents/shop"))["callable"]
        assert server.seen == []
        told = await call(desk, "buy", BUY | {"note": "hot"})
        assert (told.state, told.part["data"], told.about["steps"]) == ("completed", {"total": 3}, ["join", "pay"])
        assert [it.body for it in server.seen if it.body] == [b'{"name":"Ann"}', b'{"items":[{"sku":"tea"}]}']
        await desk.probe("shop")
        await call(desk, "buy", BUY)
        first, second = "POST /v1/customers", "POST /v1/customers/7/orders"
        assert server.calls == ["GET /spec", first, f"{second}?a.b=hot", first, second]
        monkeypatch.setattr(endpoint, "SOURCE_LIFETIME", 0)
        server.answers["/spec"] = api(PATHS, "/v2")
        await desk.probe("shop")
        await call(desk, "buy", BUY)
        assert "POST /v2/customers" in server.calls


async def test_links_make_up_the_result_and_the_operators_url_is_trusted(desk, server, source):
    links = [*LINKS, ("join:response.data.0.id", ":responses.success.who"), ("pay:responses", "buy:responses.success")]
    server.answers["/agents.json"] = agents_json("spec", links)
    server.answers["/v1/spec"] = api(PATHS, f"{server.url}/replaced")
    await desk.put("fetched", url=f"{server.url}/agents.json", auth={"bearer": "a-long-token"})
    await desk.put("given", agents_json("spec", links), url=f"{server.url}/v1", auth={"bearer": "a-long-token"})
    for agent in ("fetched", "given"):
        assert (await call(desk, "buy", BUY, agent=agent)).part["data"] == {"who": 7, "total": 3}
    assert {it.headers["Authorization"] for it in server.seen if "/customers" in it.target} == {"Bearer a-long-token"}


async def test_a_flow_that_fails_midway_says_what_had_run_and_is_not_repeated(open_desk, server, source):
    desk = open_desk
    await desk.put("shop", agents_json(source), deduplicates=True)
    for path, answer, cause in [
        ("/v1/customers/7/orders", answering(400, b"Sold out."), "Sold out."),
        ("/v1/customers/7/orders", answering(429), "429"),
        ("/v1/customers/7/orders", answering(307), "no usable address"),
        ("/v1/customers", {"data": [{"id": ".."}]}, "cannot have . or .."),
        ("/v1/customers", {"data": []}, "'join' gave no 'data.0.id'"),
    ]:
        server.answers[path] = answer
        server.seen.clear()
        told = await call(desk, "buy", BUY)
        assert (told.state, told.about) == ("failed", {"steps": ["join"], "failed": "pay"})
        assert ("not undone: 'join'" in told.words, cause in told.words) == (True, True), told.words
        assert server.calls.count("POST /v1/customers") == 1
    server.answers["/v1/customers"] = answering(409, b"Known already.")
    assert (await call(desk, "buy", BUY)).state == "rejected"


async def test_what_cannot_work_is_refused_before_the_first_action(open_desk, server, source):
    override = {"sourceId": "shop", "operationId": "order", "fieldPath": "parameters.0.required", "value": True}
    for document, arguments, problem in [
        (agents_json(source), {"item": "tea"}, "'buy' needs the argument 'name'"),
        (agents_json(source), {"name": "Ann"}, "in the step 'pay': 'order' needs the argument 'body.items'"),
        (agents_json(source, overrides=[override]), BUY, "needs the argument 'a.b'"),
        (agents_json(source, LINKS[:3]), BUY | {"note": "hot"}, "passes 'note' to no action"),
        (agents_json(source, [("pay:responses.id", "join:requestBody.name")]), BUY, "from an earlier step"),
        (agents_json(source, [(":parameters.name", "join:parameters.x")]), BUY, "which 'add' lacks"),
        (agents_json(source, [("other:responses", "join:requestBody")]), BUY, "no such thing"),
        (agents_json("openapi.yaml"), BUY, "at no URL that Sova can use"),
        (agents_json(f"{server.url}/empty"), BUY, "the source 'shop' cannot be used"),
    ]:
        await open_desk.put("shop", document)
        assert problem in (await call(open_desk, "buy", arguments)).words
    assert [it for it in server.calls if it.startswith("POST")] == []


async def test_a_flow_does_not_ask_for_the_key_that_the_operator_supplies(desk, server, source):
    document = agents_json(source)
    document["flows"][0]["fields"]["parameters"].append({"name": "apiKey", "required": True})
    await desk.put("shop", document, url=f"{server.url}/v1?apiKey=the-key")
    assert "apiKey" not in desk.directory.get("shop").description.skills[0].input_schema["properties"]
    assert (await call(desk, "buy", BUY)).state == "completed"
    assert server.last.target == "/v1/customers/7/orders?apiKey=the-key"

"""Where calls go, with which credentials, and what callers are told."""

import pytest
from aiohttp import web
from msgspec.structs import replace

from sova import formats
from sova.model import json
from tests.directory.desk import LOOPBACK
from tests.formats.samples import SAMPLES
from tests.openapi.documents import INFO, answering, api, call, operation, parameter
from tests.operations.calls import KEY

TOKEN = "the-operators-token"
PATHS = {"/things": {"get": operation("list", parameter("q")), "head": operation("peek"), "post": operation("add")}}


async def test_a_described_api_is_not_contacted_before_a_call_and_passes_the_egress_policy(start, server):
    async with start() as desk:
        assert (await desk.put("shop", api(PATHS, "/relative", f"{server.url}/v1/")))["callable"]
        assert await desk.find(protocol="openapi") == await desk.find(protocol="http") == ["shop"]
        assert "egress.allow" in (await call(desk, "list")).words
    async with start(egress=LOOPBACK) as desk:
        await desk.get("/agents/shop/.well-known/agent-card.json", KEY)
        assert (await call(desk, "list", {"colour": 1})).state == "INVALID_PARAMS"
        assert "it has 'list', 'add', 'peek'" in (await call(desk, "absent")).words
        assert server.calls == []
        assert (await call(desk, "list", {"q": 1})).state == "completed"
        assert "Authorization" not in server.last.headers
        await desk.probe("shop")
        assert (server.calls, server.seen[-1].method) == (["GET /v1/things?q=1"], "OPTIONS")
        await server.stop()
        await desk.probe("shop")
        assert desk.directory.get("shop").availability == "down"


async def test_an_entry_stored_before_apis_were_callable_is_callable(start, server):
    async with start(egress=LOOPBACK) as desk:
        await desk.put("shop", document := api(PATHS, server.url))
        registry = desk.directory.registry
        stored = await registry.record("shop", whole=True)
        then = json.encode(formats.read(json.encode(document))[0].shown())
        assert b'"protocol":"openapi"' not in then
        async with registry.lock:
            await registry.save([(stored, replace(stored, description=then))])
    async with start(egress=LOOPBACK) as desk:
        assert (await desk.read("agents/shop"))["callable"]
        assert (await call(desk, "list")).state == "completed"


async def test_a_description_with_no_usable_server_or_in_another_format_is_only_listed(desk):
    others = SAMPLES["api-catalog"], SAMPLES["aidip"], SAMPLES["aidip"] | {"x-sova-protocol": "openapi"}
    for number, document in enumerate([api(PATHS), api(PATHS, "/v1", "v1", "https://{tenant}.invalid"), *others]):
        assert (await desk.put(f"it{number}", document))["callable"] is False
        assert "is only listed here" in (await call(desk, "list", agent=f"it{number}")).words


async def test_the_operators_url_and_credentials_replace_the_documents(desk, server, new_server):
    other = await new_server()
    declared = [parameter(*it, required=True) for it in [("key",), ("x-token", "header"), ("session", "cookie")]]
    it = operation("list", *declared, parameter("q"), parameter("theme", "cookie"), servers=[other.url])
    auth = {"headers": {"X-Token": TOKEN, "cookie": "session=the-session"}}
    await desk.put("shop", api({"/things": {"get": it}}), url=f"{server.url}/v2?key=the-query-key", auth=auth)
    [probe] = server.seen
    assert (probe.method, probe.target, "X-Token" in probe.headers) == ("OPTIONS", "/v2", False)
    assert list(desk.directory.get("shop").description.skills[0].input_schema["properties"]) == ["q", "theme"]
    said = f"{TOKEN} the-session the-query-key {server.url}/next"
    server.answers["/v2/things"] = {"said": said, "other": 1}
    told = await call(desk, "list", {"q": 1, "theme": "dark"})
    assert told.part["data"] == {"said": "*** *** *** http://the-agent/next", "other": 1}
    assert server.calls == ["GET /v2/things?key=the-query-key&q=1"]
    assert (server.last.headers["X-Token"], server.last.headers["Cookie"]) == (TOKEN, "session=the-session; theme=dark")
    server.answers["/v2/things"] = answering(401, f"{said}\x1b")
    told = await call(desk, "list")
    assert (told.state, told.words.rpartition(": ")[2]) == ("rejected", "*** *** *** http://the-agent/next ")


async def test_a_token_that_sova_has_fetched_is_hidden_too(desk, server):
    server.answers["/token"] = {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600}
    server.answers["/things"] = lambda request: web.json_response({"said": request.headers["Authorization"]})
    oauth = {"token_url": f"{server.url}/token", "client_id": "sova", "client_secret": "its-own-secret"}
    await desk.put("shop", api(PATHS), url=server.url, auth={"oauth": oauth})
    assert (await call(desk, "list")).part["data"] == {"said": "Bearer ***"}


async def test_a_fetched_document_is_read_once_and_its_other_servers_get_no_credentials(open_desk, server, new_server):
    desk, other = open_desk, await new_server()
    server.answers["/spec"] = {"swagger": "2.0", "info": INFO, "basePath": "/v1", "paths": PATHS}
    await desk.put("shop", url=f"{server.url}/spec?key=k", auth={"bearer": TOKEN})
    before = desk.directory.get("shop").whole
    await desk.probe("shop")
    assert desk.directory.get("shop").whole is before
    await call(desk, "list")
    assert (server.last.target, server.last.headers["Authorization"]) == ("/v1/things?key=k", f"Bearer {TOKEN}")
    server.answers["/spec"] = api(PATHS, other.url.replace("127.0.0.1", "localhost") + "/inside")
    await desk.probe("shop")
    await call(desk, "add")
    assert "POST /inside/things?key=k" in server.calls
    server.answers["/spec"] = api(PATHS, other.url)
    await desk.probe("shop")
    assert other.seen == []
    await call(desk, "list")
    assert (other.calls, "Authorization" in other.last.headers) == (["GET /things"], False)


def hang_up(request):
    request.transport.abort()
    return answering(200)(request)


async def test_answers_of_every_kind(desk, server):
    await desk.put("shop", api(PATHS), url=server.url)
    for answer, state, found in [
        (answering(200, b"\xe9", "text/csv; charset=latin-1"), "completed", '"text":"é"'),
        (answering(200, b"\xff", "text/plain"), "completed", '"raw":"/w=="'),
        (answering(200, b"null", "application/problem+json"), "completed", '"data":null'),
        (answering(200, b'{"cut":', "application/json"), "failed", "cannot be read"),
        (answering(303, Location=f"{server.url}/else"), "failed", "does not follow"),
        (answering(503, b"Back soon."), "failed", "Back soon."),
        (hang_up, "failed", "OUTCOME_UNKNOWN"),
    ]:
        server.answers["/things"] = answer
        server.seen.clear()
        told = await call(desk, "add")
        assert (told.state, found in told.whole, server.calls) == (state, True, ["POST /things"]), told
    server.answers["/things"] = answering(200, b"Never sent.")
    assert (await call(desk, "peek")).state == "completed"
    server.answers["/things"] = answering(429, b"Slow down.")
    told = await call(desk, "add")
    assert (told.state, "Slow down." in told.words) == ("OVERLOADED", True)


@pytest.mark.parametrize("method", ["get", "delete"])
async def test_a_body_is_framed_whatever_the_method(desk, server, method):
    await desk.put("shop", api({"/": {method: operation("it", body={})}}), url=server.url)
    await call(desk, "it", {"a": 1})
    assert (server.last.body, server.last.headers.getall("Content-Length")) == (b'{"a":1}', ["7"])

"""Health, metrics, logs and the API's description."""

import re
import uuid
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.operations.calls import ALICE, KEY, agents, bearer, http, log_lines, message, send
from tests.operations.mocks import task
from tests.peers.processes import Sova, wait_until


async def health(door):
    return [(await door.get(path)).status_code for path in ("/healthz", "/readyz")]


async def test_readiness_follows_the_store_and_not_the_agents(serve, mock, monkeypatch):
    mock.down = True
    async with serve(agents={"a": mock.url}, callers=ALICE) as door:
        assert await health(door) == [200, 200]
        broken = property(lambda _: False, lambda *_: None)  # Or any write in the background would mend it.
        monkeypatch.setattr(type(door.node.store.database), "writable", broken, raising=False)
        assert await health(door) == [200, 503]


async def samples(door):
    answer = (await door.get("/metrics", KEY)).raise_for_status()
    return {
        (sample.name, *(sample.labels[label] for label in sorted(sample.labels))): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


async def test_metrics_count_calls_and_show_agents(serve, mocks):
    up, down = mocks(), mocks()
    down.down = True
    async with serve(agents={"up": up.url, "down": down.url}, callers=ALICE) as door:
        await door.send("up", KEY)
        await door.grpc_send("up", KEY)
        await door.send("up")
        found = await samples(door)
    assert (found["sova_agent_up", "up"], found["sova_agent_up", "down"]) == (1, 0)
    assert found["sova_turns_total", "up", "completed"] == 2
    assert found["sova_seats_busy", "up"] == 0
    assert {key[2:]: value for key, value in found.items() if key[0] == "sova_requests_total"} == {
        ("OK", "a2a"): 1,
        ("OK", "a2a/grpc"): 1,
        ("UNAUTHENTICATED", "a2a"): 1,
    }


async def test_no_caller_can_add_a_label(serve, mock):
    async def wander(door):
        word = uuid.uuid4().hex
        for path in ("/{}", "/api/{}", "/api/tasks/{}", "/api/agents/{}", "/agents/{}/tasks/1", "/agents/a/{}"):
            await door.get(path.format(word), KEY)
        await door.rpc("a", word, {}, KEY)
        await door.send("a", KEY, {"a2a-version": word})
        await door.send("a", KEY, {"sova-on-behalf-of": word})
        await door.grpc_send(word, KEY)
        await samples(door)
        return set(await samples(door))

    async with serve(agents={"a": mock.url}, callers=ALICE) as door:
        assert await wander(door) == await wander(door)


def test_the_log_has_a_json_line_for_each_request_and_no_payload_or_secret(mocks, tmp_path):
    agent, down = mocks(), mocks()
    down.down = True
    config = {
        "agents": {"a": {"url": agent.url, "auth": {"bearer": "private-1"}}, "down": f"{down.url}/?key=private-2"},
        "callers": {"alice": {"key": "private-3"}},
    }
    with Sova(tmp_path, config, urls=[f"{down.url}/?key=private-4"]) as sova:
        wait_until(lambda: agents(sova)["down"] == "down", "the first probe")
        done = send(sova, "a", "private-5", key="private-3")
        http.get(f"{sova.url}/api/agents?key=private-6", headers=bearer("private-7"))
        http.post(sova.agent_url("a"), content="private-8", headers=bearer("private-3"))
        agent.answer = lambda _: task("private-9", parts=[{"text": "private-9"}])
        http.post(f"{sova.agent_url('a')}/message:send", json={"message": message()}, headers=bearer("private-3"))
        issued = http.post(f"{sova.url}/api/keys", json={"caller": "b"}, headers=bearer(sova.admin_key)).json()["key"]
        http.get(f"{sova.url}/agents/two%0Alines")
        assert sova.stop() == 0
    assert not re.search(f"private-|{issued}|{sova.admin_key}|Traceback", sova.log.read_text())

    requests = [line for line in log_lines(sova) if "protocol" in line and line.get("operation") != "list_agents"]
    call = requests[0]
    assert datetime.fromisoformat(call.pop("time")).tzinfo
    assert call.pop("ms") > 0
    assert call == {
        "protocol": "a2a",
        "client": "127.0.0.1",
        "operation": "send",
        "caller": "key/alice",
        "agent": "a",
        "task": done["id"],
        "status": 200,
    }
    assert (len(requests), requests[1]["status"], requests[1]["error"]) == (6, 401, "UNAUTHENTICATED")


def test_the_access_log_can_be_turned_off(mock, tmp_path):
    with Sova(tmp_path, {"agents": {"a": mock.url}, "access_log": False}) as sova:
        send(sova, "a")
        sova.stop()
    assert [line["level"] for line in log_lines(sova)] == ["info"]


async def test_the_api_describes_its_routes_its_key_and_its_errors(serve):
    async with serve(callers=ALICE) as door:
        described = (await door.get("/api/openapi.json", KEY)).json()
    assert {"/api/agents/{name}", "/api/tasks/{task_id}/events", "/api/keys"} <= set(described["paths"])
    assert described["components"]["securitySchemes"] == {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
    for operations in described["paths"].values():
        for operation in operations.values():
            assert operation["security"] == [{"HTTPBearer": []}]
            assert "4XX" in operation["responses"]
            assert "422" not in operation["responses"]


async def test_the_api_takes_json_as_curl_sends_it(serve, mock):
    async with serve() as door:
        form = {"content-type": "application/x-www-form-urlencoded"}
        answer = await door.request("PUT", "/api/agents/a", door.admin, form, content=f'{{"url": "{mock.url}"}}')
    assert answer.json()["availability"] == "up"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "reason"),
    [
        ("PUT", "/api/agents/a", "{", 400, "JSON_PARSE_ERROR"),
        ("PUT", "/api/agents/a", "[" * 200 + "]" * 200, 400, "INVALID_REQUEST"),
        ("PUT", "/api/agents/a", "[]", 400, "INVALID_PARAMS"),
        ("PUT", "/api/agents/a", "", 400, "INVALID_PARAMS"),
        ("PUT", "/api/agents/a", '{"url": {"a": 1}}', 400, "INVALID_SETTING"),
        ("PUT", "/api/agents/a", '{"description": {}, "ttl": 60}', 400, "INVALID_PARAMS"),
        ("POST", "/api/keys", '{"caller": "b", "standing": "king"}', 400, "INVALID_PARAMS"),
        ("GET", "/api/tasks?cursor=x", "", 400, "INVALID_PARAMS"),
        ("GET", "/api/tasks?limit=0", "", 400, "INVALID_PARAMS"),
        ("GET", "/api/agents/", "", 404, "NOT_FOUND"),
        ("PATCH", "/api/agents", "", 404, "NOT_FOUND"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_the_api_refuses_bad_input_in_one_form(serve, method, path, body, status, reason):
    async with serve() as door:
        answer = await door.request(method, path, door.admin, content=body)
    assert (answer.status_code, answer.json()["error"]["reason"]) == (status, reason)

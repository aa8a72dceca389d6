"""ACP servers that differ from the SDK's, or misbehave."""

import pytest

from tests.calls.harness import Refused, failure, output, said, state

MANIFEST = {"name": "one", "description": "One.", "input_content_types": ["*/*"], "output_content_types": ["*/*"]}
RUN = "5f0c1f3e-0000-4000-8000-000000000000"


def run(status, *texts, **fields):
    return {"run_id": RUN, "status": status, "output": [{"parts": [{"content": it}]} for it in texts], **fields}


def event(status, *texts, **fields):
    return {"type": f"run.{status}", "run": run(status, *texts, **fields)}


@pytest.fixture
async def server(canned, serve):
    canned.routes = {"GET /ping": (200, {}), "GET /agents": (200, {"agents": [MANIFEST]})}
    canned.routes["GET /agents/one"] = 200, MANIFEST
    await serve(canned)
    return canned


async def test_a_list_of_agents_alone_is_not_taken_for_acp(canned, serve, sova):
    canned.routes = {"GET /agents": (200, {"agents": [{"name": "one"}]})}
    await serve(canned)
    assert "answers in no other protocol" in sova.node.directory.get("agent").problem


async def test_a_manifest_beside_a_url_chooses_the_protocol_and_the_agent(canned, serve, alice):
    canned.routes = {"GET /agents": (200, {"agents": [MANIFEST | {"name": "two"}, MANIFEST]})}
    canned.routes |= {"GET /agents/one": (200, MANIFEST), "POST /runs": (200, run("completed", "whole"))}
    await serve(canned, description=MANIFEST)
    assert output(await alice.send()) == "whole"


@pytest.mark.parametrize("ending", [[], [{"type": "error", "error": {"message": "Restarting."}}]])
async def test_a_stream_that_is_cut_is_finished_by_asking(server, alice, ending):
    part = {"type": "message.part", "part": {"content": "half"}}
    server.routes |= {
        "POST /runs": [event("created"), part, *ending],
        f"GET /runs/{RUN}": (200, run("completed", "half, all")),
    }
    assert output(await alice.send()) == "half, all"


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([], "OUTCOME_UNKNOWN"),
        ([event("in-progress", "half")], "AGENT_LOST"),
        ([event("paused")], "INVALID_AGENT_RESPONSE"),
        ([event("created"), event("completed", run_id="another")], "INVALID_AGENT_RESPONSE"),
        ([event("created"), {"type": "message.part", "part": {"content": 1}}], "INVALID_AGENT_RESPONSE"),
    ],
)
async def test_a_stream_that_does_not_complete_is_a_failed_task(server, alice, events, reason):
    server.routes["POST /runs"] = events
    assert failure(await alice.send()) == reason
    assert server.asked.count("POST /runs") == 1


async def test_the_agents_words_come_without_its_address(server, alice):
    error = {"code": "invalid_input", "message": f"See {server.url}/docs"}
    server.routes["POST /runs"] = 422, error
    with pytest.raises(Refused, match=r"INVALID_PARAMS.*See http://the-agent/docs"):
        await alice.send()
    server.routes["POST /runs"] = [event("failed", error=error)]
    task = await alice.send()
    assert (state(task), said(task)) == ("failed", "See http://the-agent/docs")

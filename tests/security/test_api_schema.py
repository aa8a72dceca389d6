"""Requests that Schemathesis makes up from the OpenAPI document get the answers that it describes, and no 500."""

import asyncio
import json

import pytest
import requests
from hypothesis import HealthCheck, Phase, given, settings

from sova.api import agents
from sova.directory.settings import AgentSettings
from tests.calls.harness import KEYS, Caller
from tests.peers.scripted import PATIENCE, echo

CHECKS = "not_a_server_error status_code_conformance content_type_conformance response_schema_conformance"
FEW = settings(max_examples=2, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
REACHING = set(AgentSettings.__struct_fields__) - {"description"}


def stays_here(case):
    """It names no address that Sova would fetch, and no program that it would run."""
    return "://" not in repr(case.body) and not (isinstance(case.body, dict) and case.body.keys() & REACHING)


def made_up(operation):
    cases = []

    @settings(FEW, suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy().filter(stays_here))
    def gather(case):
        cases.append(case)

    gather()
    return cases


def try_all(url, admin_key, existing):
    import schemathesis

    schemathesis.checks.load_all_checks()
    checks, statuses = schemathesis.checks.CHECKS.get_by_names(CHECKS.split()), set()
    with requests.Session() as session:
        session.trust_env = False
        document = session.get(f"{url}/api/openapi.json", headers={"Authorization": f"Bearer {admin_key}"}).text
        for operation in schemathesis.openapi.from_dict(json.loads(document)).get_all_operations():
            first, *others = made_up(operation.ok())
            first.path_parameters = {name: existing.get(name, it) for name, it in first.path_parameters.items()}
            for case, key in [(first, KEYS["alice"]), *((it, admin_key) for it in (first, *others))]:
                options = {"headers": {"Authorization": f"Bearer {key}"}, "timeout": PATIENCE, "allow_redirects": False}
                statuses.add(case.call_and_validate(url, session, checks=checks, **options).status_code)
    return statuses


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # Hypothesis seeds it.
async def test_every_operation_answers_an_admin_and_a_caller_as_the_document_says(sova, agent, session, seen):
    agent.on["send"] = echo
    await sova.serve(agent)
    existing = {"name": "agent", "task_id": (await Caller(sova, session, "alice", seen).send())["id"]}
    statuses = await asyncio.to_thread(try_all, sova.url, sova.home.admin_key.read_text().strip(), existing)
    assert statuses >= {200, 201, 400, 403, 404}


async def test_a_fault_of_sovas_own_is_told_in_json_too(desk, monkeypatch, caplog):
    await desk.serve()
    monkeypatch.setattr(agents, "_view", None)
    assert (await desk.knock(desk.admin), desk.answer["error"]["reason"]) == (500, "INTERNAL_ERROR")
    assert [it.levelname for it in caplog.records].count("ERROR") == 1
    caplog.clear()

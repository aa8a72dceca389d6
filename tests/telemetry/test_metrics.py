"""The number of series is bounded, and what is in deploy/monitoring fits what a node serves."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sova.model.lifecycle import State
from sova.telemetry.metrics import IDLE, MAX_LABELLED, MAX_NAMED, MAX_READINGS, OTHER, Metrics
from tests.calls.harness import KEYS, Refused
from tests.peers.processes import ROOT, require

FOLDER = ROOT / "deploy/monitoring"
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
QUERIES = [it["expr"] for panel in DASHBOARD["panels"] for it in panel.get("targets", ())]
BEARER = {"Authorization": f"Bearer {KEYS['alice']}"}


def promtool(*arguments, given=None):
    program = require(Path(shutil.which("promtool") or "/usr/bin/promtool"), "apt-get install prometheus")
    done = subprocess.run([program, *arguments], input=given, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    return [it for family in text_string_to_metric_families(text) for it in family.samples]


def total(text, name, **labels):
    return sum(it.value for it in samples(text) if it.name == name and it.labels.items() >= labels.items())


@pytest.fixture
def scrape(sova, session):
    async def scrape():
        async with session.get(f"{sova.url}/metrics", headers=BEARER) as response:
            assert response.status == 200
            return await response.text()

    return scrape


def test_100_000_agents_share_a_bounded_number_of_series_and_crowd_out_none_from_the_config():
    metrics = Metrics()
    for number in range(100_000):
        metrics.of(f"agent-{number}", "api").on_turn(State.COMPLETED, 0.1)
    metrics.of("triage", "config").retries.inc()
    text = metrics.render().decode()
    assert len({it.labels["agent"] for it in samples(text) if "agent" in it.labels}) == MAX_NAMED + 2
    assert total(text, "sova_turns_total") == total(text, "sova_agent_seconds_count") == 100_000
    assert total(text, "sova_retries_total", agent="triage") == 1


def test_an_idle_agent_gives_up_its_place():
    metrics, now = Metrics(), time.monotonic() - IDLE
    for number in range(MAX_NAMED):
        metrics.of(f"agent-{number}", "api")
    metrics.forget_idle(now=now)
    metrics.of("agent-0", "api")
    metrics.render()
    metrics.of("newcomer", "api")
    named = {it.labels["agent"] for it in samples(metrics.render().decode()) if "agent" in it.labels}
    assert named == {"agent-0", "newcomer"}


def test_a_plugin_that_labels_with_callers_text_is_bounded_too():
    metrics = Metrics()
    metrics.scraped("things", "Things.", ["name"], lambda: (([str(it)], 1) for it in range(100_000)))
    for number in range(MAX_LABELLED + 50):
        metrics.pushes(f'"{number}\n').inc()
    text = metrics.render().decode()
    assert (total(text, "sova_things"), total(text, "sova_pushes_total", outcome=OTHER)) == (MAX_READINGS, 50)


async def test_no_name_method_or_path_that_a_caller_makes_up_becomes_a_label_or_a_spans_name(
    traced, collector, agent, sova, session, scrape
):
    async def ask(word):
        call = {"jsonrpc": "2.0", "id": 1, "method": word, "params": {"name": word}, "model": word}
        ends = ("", "/mcp", "/agui", f"/{word}", f"/wot/actions/{word}", f"/tasks/{word}")
        ends += tuple(f"/{it}{rest}" for it in ("anp", "acp", "aconp", "agora") for rest in ("", f"/{word}"))
        paths = [f"/agents/{name}{end}" for name in ("agent", word) for end in ends]
        paths += [
            "/mcp",
            "/v1/chat/completions",
            *(f"{it}/{word}" for it in ("", "/api", "/files", "/topics/_groups", "/console", "/.well-known")),
        ]
        for path in paths:
            for method, body in ("GET", None), ("POST", call), ("POST", call | {"method": "tools/call"}):
                async with session.request(method, sova.url + path, json=body, headers=BEARER) as response:
                    await response.read()
        await scrape()
        return {(it.name, *it.labels.values()) for it in samples(await scrape())}

    await traced(agent)
    first = await ask("made-up")
    assert await ask('made-up"}\\{' + "é" * 200) >= first
    assert await ask("made-up-too") == await ask("made-up-again")
    assert "made-up" not in await scrape()
    await sova.stop()
    assert len(collector.spans) > 100
    assert not [it.name for it in collector.spans if "made-up" in it.name]


async def test_promtool_accepts_a_live_scrape_that_has_all_that_the_dashboard_and_rules_name(
    sova, agent, alice, scrape, monkeypatch
):
    monkeypatch.setattr("sova.telemetry.metrics.LAG_INTERVAL", 0.01)
    await sova.serve(agent, concurrency=1, queue=1)
    _, first = await alice.working(agent)
    task = await alice.send(wait=False)
    with pytest.raises(Refused, match="OVERLOADED"):
        await alice.send()
    time.sleep(0.06)  # As a hosted function that blocks would.
    first.complete()
    (await agent.receive()).complete()
    await alice.sees(task, "completed")
    text = await scrape()
    promtool("check", "metrics", given=text)
    assert total(text, "sova_agent_seconds_count", agent="agent") == 2
    assert total(text, "sova_agent_seconds_sum") >= 0.06 <= total(text, "sova_queue_seconds_sum")
    assert total(text, "sova_loop_lag_seconds_sum") >= 0.05
    assert (total(text, "sova_commit_seconds_count") >= 4, total(text, "sova_store_up")) == (True, 1)

    kinds = dict(re.findall(r"# TYPE (\S+) (\S+)", text))
    served = {f"{name}_bucket" if kind == "histogram" else name for name, kind in kinds.items()}
    named = set(re.findall(r"\b(?:sova|process)_\w+", " ".join(QUERIES) + (FOLDER / "alerts.yml").read_text()))
    assert len(named) > 20
    assert named - served == set()
    assert set(re.findall(r"`(sova_\w+)`", (ROOT / "docs/monitoring.md").read_text())) - kinds.keys() == set()


def test_promtool_accepts_the_rules_their_tests_and_the_scrape_config():
    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "alerts_test.yml")
    promtool("check", "config", "--syntax-only", "prometheus.yml")
    rules, tests = ((FOLDER / it).read_text() for it in ("alerts.yml", "alerts_test.yml"))
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"- alertname: (\w+)", tests))


def test_every_query_of_the_dashboard_is_valid(tmp_path):
    rules = [{"record": f"q{n}", "expr": it.replace("$__rate_interval", "1m")} for n, it in enumerate(QUERIES)]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yml")

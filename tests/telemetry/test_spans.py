"""What the spans of a call say about where its time went."""

import asyncio
import logging

import pytest

from sova.model.errors import ConfigError
from sova.telemetry import otlp
from sova.telemetry.spans import BRIEF
from tests.calls.harness import KEYS, Refused, state, until
from tests.telemetry.context import B3, B3_MULTI, PARENT, TRACE, W3C, ancestry

TURN = "invoke_agent agent"


async def test_a_call_is_a_request_a_turn_and_an_attempt_that_the_agent_hangs_from(traced, collector, agent, alice):
    await traced(agent)
    task, sent = await alice.but(W3C).completed(agent)
    request, turn, attempt = [await collector.one(it) for it in ("a2a send", TURN, "deliver")]
    assert ancestry(attempt, collector.spans) == (["a2a send", TURN, "deliver"], PARENT)
    assert {it.trace for it in collector.spans} == {TRACE}
    assert [it.kind for it in (request, turn, attempt)] == ["SERVER", "CLIENT", "CLIENT"]
    assert request.began <= turn.began <= attempt.began <= attempt.ended <= turn.ended <= request.ended
    assert sent.headers["traceparent"] == f"00-{TRACE}-{attempt.id}-01"
    assert sent.headers["tracestate"] == W3C["tracestate"]
    assert request.attributes["sova.caller"] == "key/alice"
    assert request.resource["service.name"] == "sova"
    assert turn.attributes.items() >= {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "a2a",
        "gen_ai.agent.name": "agent",
        "gen_ai.conversation.id": task["contextId"],
        "sova.task.id": task["id"],
        "sova.task.state": "completed",
    }.items()  # fmt: skip


async def test_a_wait_for_a_seat_and_the_agents_work_outlast_the_request(traced, collector, sova, agent, alice):
    await traced(agent, concurrency=1)
    _, first = await alice.working(agent)
    await alice.but(W3C).send(wait=False)
    await collector.gets("a2a send", 2)
    first.complete()
    second = (await agent.receive()).accept()
    await until(lambda: all(run.record.remote_id for run in sova.node.exchange._runs.live()))
    second.complete()
    await collector.gets(TURN, 2)
    ours = {it.name: it for it in collector.spans if it.trace == TRACE}
    request, seat, attempt, work = (ours[it] for it in ("a2a send", "wait for a seat", "deliver", "agent at work"))
    assert request.ended < seat.ended <= attempt.began < work.began
    assert {seat.parent, attempt.parent, work.parent} == {ours[TURN].id}


async def test_each_attempt_has_a_span_with_its_reason(traced, collector, agent, alice):
    await traced(agent)
    sending = alice.send()
    (await agent.receive()).http(429)
    (await agent.receive()).complete()
    await sending
    attempts = [
        (it.attributes["sova.attempt"], it.attributes.get("error.type")) for it in await collector.gets("deliver", 2)
    ]
    assert attempts == [(1, "OVERLOADED"), (2, None)]
    assert not (await collector.one(TURN)).failed


async def test_a_task_keeps_its_trace_over_a_crash(traced, collector, sova, agent, alice):
    await traced(agent)
    task, sent = await alice.but(W3C).working(agent)
    request = await collector.one("a2a send")
    await sova.restart()
    sent.complete("done")
    await alice.sees(task, "completed")
    turn = await collector.one(TURN)
    assert (turn.trace, turn.parent, turn.attributes["sova.resumed"]) == (TRACE, request.id, True)
    assert turn.began < request.ended


async def test_mail_keeps_its_trace_over_a_restart_and_shows_its_wait(traced, collector, sova, agent, alice):
    await traced(agent, offline="queue")
    await agent.stop()
    await alice.but(W3C).send()
    await sova.stop()
    await agent.start()
    await sova.start()
    sent = await agent.receive()
    sent.complete()
    turn, wait = await collector.one(TURN), collector.named("wait in the mailbox")[-1]
    assert (turn.trace, wait.parent) == (TRACE, turn.id)
    assert sent.headers["traceparent"] == f"00-{TRACE}-{collector.named('deliver')[-1].id}-01"


async def test_an_answer_joins_the_trace_of_its_question_and_a_cancel_ends_a_turn(traced, collector, agent, alice):
    await traced(agent, tracing={"sample": 0})
    task, _ = await alice.but(W3C).paused(agent)
    await alice.working(agent, task=task)
    assert state(await alice.cancel(task)) == "canceled"
    turns = await collector.gets(TURN, 2)
    assert [(it.trace, it.attributes["sova.task.state"]) for it in turns] == [
        (TRACE, "input-required"),
        (TRACE, "canceled"),
    ]


async def test_following_canceling_and_webhooks_bear_the_context(traced, collector, sova, agent, alice, webhook):
    await traced(agent)
    task, _ = await alice.but(W3C).working(agent, webhook={"url": webhook.url})
    await sova.restart()
    following = await until(lambda: [it for it in agent.requests if it.kind == "subscribe"])
    await alice.but(B3).cancel(task)
    turn, request = await collector.one(TURN), await collector.one("a2a cancel")
    await until(lambda: webhook.accepted)
    assert following[0].headers["traceparent"] == webhook.headers["traceparent"] == f"00-{TRACE}-{turn.id}-01"
    assert [it.headers["b3"] for it in agent.requests if it.kind == "cancel"] == [f"{TRACE}-{request.id}-1"]


async def test_a_roles_call_with_no_context_hangs_from_the_turn_of_its_application(
    traced, collector, sova, agent, new_agent, alice
):
    member = await new_agent()
    system = {"roles": {"critic": {"agents": "member"}}, "applications": ["agent"], "callers": ["alice"]}
    await traced(agent, config={"agents": {"member": member.url}, "systems": {"lab": system}}, may_call=["*"])
    _, sent = await alice.working(agent)
    await alice.but({"Authorization": f"Bearer {sent.headers['Sova-Identity']}"}, agent="lab.critic").completed(member)
    sent.complete()
    turn, inner = await collector.one(TURN), await collector.one("invoke_agent member")
    await until(lambda: turn.name in ancestry(inner, collector.spans)[0])


async def test_a_turn_that_has_ended_does_not_end_again_after_a_restart(traced, collector, sova, agent, alice):
    await traced(agent)
    task, sent = await alice.working(agent)
    sent.status("auth-required")
    await collector.one(TURN)
    sent.status("working")
    await alice.sees(task, "working")
    await sova.restart()
    sent.complete()
    await alice.sees(task, "completed")
    await sova.stop()
    assert len(collector.named(TURN)) == 1


async def test_a_wait_at_the_gateway_has_a_span_and_a_metric(traced, collector, sova, agent, alice):
    await traced(agent, config={"slices": {"first": {"profile": "urllc"}}})
    site, behind = sova.node.site, [True]
    site.turnstile._store_is_behind = lambda: bool(behind)
    sending = alice.send()
    await until(lambda: any(site.turnstile.held.values()))
    await asyncio.sleep(BRIEF)
    behind.clear()
    (await agent.receive()).complete()
    await sending
    assert (await collector.one("wait at the gateway")).parent == (await collector.one("a2a send")).id
    assert b'sova_held_seconds_count{slice="default"} 1.0' in site.telemetry.metrics.render()


async def test_no_payload_secret_address_or_word_of_an_agents_is_in_a_span(traced, collector, agent, alice):
    await traced(agent, auth={"bearer": "private-token"})
    caller = alice.but({"Sova-On-Behalf-Of": "private-user", "baggage": "a=private"})
    sending = caller.send("private question", metadata={"a": "private"})
    sent = await agent.receive()
    sent.status("failed", "private answer", metadata={"sova": {"reason": "private reason"}})
    await sending
    sending = caller.send()
    (await agent.receive()).refuse(-32603, "private error")
    with pytest.raises(Refused):
        await sending
    with pytest.raises(Refused):
        await caller.but(agent="private-name").send()
    requests = await collector.gets("a2a send", 3)
    assert [it.attributes["error.type"] for it in collector.named(TURN)] == ["TASK_FAILED", "AGENT_ERROR"]
    assert [(it.failed, it.attributes.get("sova.refusal")) for it in requests[1:]] == [
        (True, None),
        (False, "NOT_FOUND"),
    ]
    assert "baggage" not in sent.headers
    assert not [it for it in ("private", KEYS["alice"], agent.address) if it.encode() in b"".join(collector.bodies)]


@pytest.mark.parametrize("context", [B3, B3_MULTI])
async def test_an_agent_is_answered_in_the_callers_format_and_the_operators(traced, collector, agent, alice, context):
    await traced(agent)
    _, sent = await alice.but(context).completed(agent)
    attempt = await collector.one("deliver")
    expected = {name: it.replace(PARENT, attempt.id) for name, it in context.items()}
    assert {name: sent.headers[name] for name in context} == expected
    assert sent.headers["traceparent"] == f"00-{TRACE}-{attempt.id}-01"


@pytest.mark.parametrize("tracing", [None, {"sample": 0, "follow": 0}])
async def test_a_call_that_is_not_traced_passes_its_context_on_unchanged(sova, collector, agent, alice, tracing):
    await sova.serve(agent, config={"tracing": tracing and {"url": collector.url, **tracing}})
    _, sent = await alice.but(W3C | B3).completed(agent)
    _, bare = await alice.completed(agent)
    await sova.stop()
    assert {name: sent.headers[name] for name in W3C | B3} == W3C | B3
    assert "traceparent" not in bare.headers
    assert collector.spans == []


async def test_a_broken_context_starts_a_new_trace(traced, collector, agent, alice):
    await traced(agent)
    _, sent = await alice.but({"traceparent": "00-junk", "tracestate": "a=b"}).completed(agent)
    request = await collector.one("a2a send")
    assert (request.parent, sent.headers["traceparent"][3:35]) == ("", request.trace)
    assert "tracestate" not in sent.headers


async def test_a_stranger_cannot_have_itself_traced(traced, collector, sova, agent, alice):
    await traced(agent, tracing={"sample": 0})
    with pytest.raises(Refused):
        await alice.but(W3C | {"Authorization": "Bearer not-a-key"}).send()
    await sova.stop()
    assert collector.spans == []


async def test_a_stalled_collector_holds_up_no_call_and_fills_only_the_buffer(
    traced, collector, sova, agent, alice, monkeypatch
):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "8")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    await traced(agent)
    collector.answering.clear()
    for _ in range(20):
        await alice.completed(agent)
    outcomes = sova.node.site.telemetry.tracer.outcomes
    assert (outcomes["exported"], outcomes["dropped"] >= 60 - 12) == (0, True)
    collector.answering.set()
    await until(lambda: outcomes["exported"] > 8)
    await sova.stop()
    assert len(collector.spans) <= 13


async def test_a_collector_that_is_away_holds_up_no_stop(traced, collector, sova, agent, alice, monkeypatch, caplog):
    monkeypatch.setattr(otlp, "FAREWELL", 0.05)
    await traced(agent)
    await collector.stop()
    await alice.completed(agent)
    outcomes = sova.node.site.telemetry.tracer.outcomes
    async with asyncio.timeout(8):  # The exporter would go on trying for 10.
        await sova.stop()
        await until(lambda: outcomes["failed"])
    assert not [it for it in caplog.records if it.levelno == logging.WARNING and "retry" in it.message.lower()]


async def test_a_reload_starts_tracing_over_grpc_and_a_bad_one_changes_nothing(
    served, traced, collector, agent, alice, monkeypatch
):
    wanted = {"url": await collector.over_grpc(), "protocol": "grpc", "headers": {"X-Key": "k"}, "service": "east"}
    await traced(agent, tracing=wanted)
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "0")
    with pytest.raises(ConfigError, match="OTEL_"):
        await traced(agent)
    await alice.completed(agent)
    assert (await collector.one("a2a send")).resource["service.name"] == "east"
    assert collector.headers[0]["x-key"] == "k"
    await collector.grpc.stop(1)

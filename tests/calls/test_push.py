"""Webhooks hear of their tasks from Sova, in order and at least once."""

import asyncio
import json

import pytest

from sova.exchange import push
from tests.calls.harness import KEYS, Refused, gist, output, state, until


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(push, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(push, "MAX_PAUSE", 0.05)


@pytest.fixture
def heard(webhook, seen):
    """Waits until the webhook has accepted this update, and returns all that it has accepted."""

    async def wait(last):
        await until(lambda: webhook.accepted and gist(webhook.accepted[-1]) == last)
        seen.append(json.dumps(webhook.accepted).encode())
        return list(map(gist, webhook.accepted))

    return wait


async def test_updates_arrive_in_order_through_failures(served, agent, alice, webhook, heard):
    webhook.statuses = [500, 204, 503, 429, 204, 302]
    secrets = {"token": "tok", "authentication": {"scheme": "Bearer", "credentials": "hooks-own"}}
    task, turn = await alice.working(agent, webhook={"url": webhook.url, **secrets})
    for text in "abc":
        turn.chunk(text)
    turn.complete()
    assert await heard("completed") == ["working", "+a", "+b", "+c", "completed"]
    assert {it["taskId"] for body in webhook.accepted for it in body.values()} == {task["id"]}
    assert webhook.headers["X-A2A-Notification-Token"] == "tok"
    assert webhook.headers["Authorization"] == "Bearer hooks-own"
    assert webhook.url.encode() not in turn.body


async def test_a_webhook_hears_nothing_while_its_owner_is_not_let_in(served, sova, agent, alice, webhook, heard):
    _, turn = await alice.working(agent, webhook={"url": webhook.url})
    await heard("working")
    await sova.serve(agent, config={"callers": {"bob": {"key": KEYS["bob"]}}})
    turn.complete("secret")
    await until(lambda: sova.node.site.telemetry.metrics.pushes("failed").value > 1)
    assert list(map(gist, webhook.accepted)) == ["working"]
    await sova.serve(agent)
    assert await heard("completed") == ["working", "+secret", "completed"]


async def test_a_webhook_that_is_down_delays_nobody_and_catches_up_after_a_restart(
    served, sova, agent, alice, webhook, heard
):
    await webhook.stop()
    await alice.completed(agent, webhook={"url": webhook.url})
    await sova.restart()
    await webhook.start()
    assert await heard("completed") == ["+done", "completed"]


async def test_a_webhook_follows_a_task_through_its_turns_and_restarts(served, sova, agent, alice, webhook, heard):
    task, _ = await alice.paused(agent, webhook={"url": webhook.url})
    await heard("input-required")
    await sova.restart()
    await alice.completed(agent, task=task, webhook={"url": webhook.url})
    assert (await heard("completed"))[-4:] == ["input-required", "working", "+done", "completed"]
    assert len((await alice.call("ListTaskPushNotificationConfigs", taskId=task["id"]))["configs"]) == 1


async def test_a_webhook_added_to_a_paused_task_hears_of_the_pause_and_of_a_cancel(
    served, agent, alice, webhook, heard
):
    task, _ = await alice.paused(agent)
    await alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], url=webhook.url)
    await heard("input-required")
    await alice.cancel(task)
    assert await heard("canceled") == ["input-required", "canceled"]


async def test_a_webhook_hears_of_a_failure_that_sova_decided(served, agent, alice, webhook, heard):
    agent.on["send"] = lambda turn: turn.hang_up()
    await alice.send(webhook={"url": webhook.url})
    assert await heard("failed") == ["failed"]


async def test_a_deleted_webhook_hears_no_more(served, sova, agent, alice, webhook, heard):
    webhook.status = 500
    task, turn = await alice.working(agent, webhook={"id": "old", "url": webhook.url})
    await until(lambda: webhook.attempts > 1)
    await alice.call("DeleteTaskPushNotificationConfig", taskId=task["id"], id="old")
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await alice.call("GetTaskPushNotificationConfig", taskId=task["id"], id="old")
    await alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], id="new", url=webhook.url)
    webhook.status = 204
    await sova.restart()
    turn.complete()
    assert await heard("completed") == ["completed"]


async def test_a_webhook_is_given_up_on_in_the_end(served, sova, agent, alice, webhook, monkeypatch):
    monkeypatch.setattr(push, "GIVE_UP_AFTER", 0.05)
    webhook.status = 500
    await alice.completed(agent, webhook={"url": webhook.url})

    async def closed():
        return not await sova.node.store.outbox.open_readers(push.KIND)

    await until(closed)
    assert webhook.attempts > 1


async def test_each_webhook_is_told_in_the_dialect_of_its_asker(served, agent, alice, webhook):
    agent.on["send"] = lambda turn: turn.complete("done")
    hook, parts = {"url": webhook.url}, [{"kind": "text", "text": "hello"}]
    old = {"messageId": "m", "role": "user", "parts": parts}
    task = await alice.call("message/send", message=old, configuration={"pushNotificationConfig": hook})
    await until(lambda: webhook.accepted and state(webhook.accepted[-1]) == "completed")
    assert webhook.accepted[-1] == task

    await alice.call("tasks/send", id="mine", message={"role": "user", "parts": parts}, pushNotification=hook)
    await until(lambda: webhook.accepted[-1]["id"] != task["id"] and state(webhook.accepted[-1]) == "completed")
    told = webhook.accepted[-1]
    assert (output(told), told["artifacts"][0]["parts"][0]["type"]) == ("done", "text")
    assert told["id"] == "mine"


async def test_a_webhook_that_could_never_be_called_is_refused_before_the_agent_hears(sova, agent, alice, webhook):
    await sova.serve(agent, config={"egress": {}})
    sova.resolver.names["hook.test"] = webhook.host
    for url in webhook.url, f"http://hook.test:{webhook.port}", "ftp://hook.test/", "nonsense":
        with pytest.raises(Refused, match="INVALID_PARAMS"):
            await alice.send(webhook={"url": url})
    assert (agent.requests, webhook.attempts) == ([], 0)


@pytest.mark.parametrize("again", ["with the answer", "by itself"])
async def test_a_webhook_that_is_named_again_keeps_its_backlog(served, agent, alice, webhook, heard, again):
    webhook.status = 503
    sending = alice.send(webhook={"url": webhook.url})
    turn = await agent.receive()
    turn.chunk("draft")
    turn.ask("Like this?")
    task = await sending
    if again == "by itself":
        await alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], url=webhook.url)
    await alice.completed(agent, task=task, webhook={"url": webhook.url})
    webhook.status = 204
    assert await heard("completed") == ["+draft", "input-required", "working", "+done", "completed"]


async def test_a_webhook_hears_what_an_agent_says_right_after_its_question(served, agent, alice, webhook, heard):
    task, turn = await alice.working(agent, webhook={"url": webhook.url})
    turn.job.tell("statusUpdate", {"status": {"state": "TASK_STATE_INPUT_REQUIRED"}})
    await heard("input-required")
    await asyncio.sleep(0.1)
    turn.complete("never mind")
    await alice.sees(task, "completed")
    assert await heard("completed") == ["working", "input-required", "+never mind", "completed"]
